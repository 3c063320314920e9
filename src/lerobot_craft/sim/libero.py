"""LIBERO-Goal's ten tasks in LIBERO itself, and the five new combinations of the paper's appendix A.

Import this after LeRobot's policies: Triton crashes the process if it loads after an OpenGL context has.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.sim.integrations.libero import TASK_SUITE_MAX_STEPS, get_libero_dummy_action, get_task_init_states
from lerobot.sim.integrations.libero import canonical_observation as to_lerobot
from libero.libero import benchmark, get_libero_path
from libero.libero.envs import OffScreenRenderEnv
from libero.libero.envs.bddl_utils import robosuite_parse_problem
from robosuite.utils.observables import Observable, sensor

from lerobot_craft.data.dataset import STATE
from lerobot_craft.sim.interface import Combination, Suite
from lerobot_craft.sim.render import VIEW_SIZE
from lerobot_craft.sim.world import World
from lerobot_craft.support.files import atomic

_SUITE = "libero_goal"
_SETTLING_STEPS = 10
_POSES = ("geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir")
_CAMERAS = dict(zip(World.cameras, ("agentview", "robot0_eye_in_hand"), strict=True))
# Each entity's name in a goal file. A target is written with its preposition.
NAMES = {
    "wine bottle": "wine_bottle_1",
    "bowl": "akita_black_bowl_1",
    "cream cheese": "cream_cheese_1",
    "on top of the cabinet": "wooden_cabinet_1_top_side",
    "on the plate": "plate_1",
    "on the stove": "flat_stove_1_cook_region",
}
DEMONSTRATED = (
    ("wine bottle", "on top of the cabinet"),
    ("bowl", "on top of the cabinet"),
    ("bowl", "on the plate"),
    ("wine bottle", "on the rack"),
    ("cream cheese", "in the bowl"),
    ("bowl", "on the stove"),
)
# The suite's tasks that are not pick-and-place. The one entity of each is its whole instruction.
OTHER = (
    ("open the top drawer and put the bowl inside",),
    ("turn on the stove",),
    ("open the middle drawer of the cabinet",),
    ("push the plate to the front of the stove",),
)
NEW = (
    ("wine bottle", "on the plate"),
    ("wine bottle", "on the stove"),
    ("cream cheese", "on top of the cabinet"),
    ("cream cheese", "on the plate"),
    ("cream cheese", "on the stove"),
)


class LiberoWorld:
    """One running LIBERO simulator. Cameras are drawn only when someone looks, as they are most of LIBERO's cost."""

    def __init__(self, goal_file: Path) -> None:
        self.env = OffScreenRenderEnv(
            bddl_file_name=str(goal_file), use_camera_obs=False, ignore_done=True, hard_reset=False
        )
        self.sensed: dict[str, Any] = {}
        # LIBERO's cameras fire a moment before a step ends, with its other sensors. This one notes what they would see.
        pose_sensor = sensor(modality="poses")(lambda _: self._poses())
        self.env.env.add_observable(Observable("poses", pose_sensor, sampling_rate=self.env.env.control_freq))

    def _pose_arrays(self) -> list[np.ndarray]:
        """Flat views of MuJoCo's own arrays, so that writing to one moves what is drawn."""
        return [getattr(self.env.sim.data, name).reshape(-1) for name in _POSES]

    def _poses(self) -> np.ndarray:
        """A copy of the pose of all that is drawn, as one vector."""
        return np.concatenate(self._pose_arrays())

    def _set_poses(self, poses: np.ndarray) -> None:
        start = 0
        for array in self._pose_arrays():
            array[:] = poses[start : start + len(array)]
            start += len(array)

    def step(self, action: np.ndarray) -> None:
        self.sensed, *_ = self.env.step(action)

    def lifted(self) -> list[str]:
        """Always empty: the paper's appendix A does not measure which object is lifted first."""
        return []

    def picture(self, camera: str, size: int) -> np.ndarray:
        """(size, size, 3). It is upside down, as OpenGL leaves it."""
        self.env.sim._render_context_offscreen.gl_ctx.make_current()  # robosuite draws in whichever was made last.
        current = self._poses()
        self._set_poses(self.sensed["poses"])
        picture = self.env.sim.render(camera_name=camera, width=size, height=size)
        self._set_poses(current)
        return picture


class LiberoGoal(Suite):
    """All its tasks share one scene, so one simulator serves them and every goal is checked at every step."""

    name = "libero-goal"
    max_steps = TASK_SUITE_MAX_STEPS[_SUITE]
    demonstrated = DEMONSTRATED
    at_once = 1

    def __init__(self, goals: Path) -> None:
        """The new combinations' goal files are written into `goals`."""
        suite = benchmark.get_benchmark_dict()[_SUITE]()
        numbers = {task.language: number for number, task in enumerate(suite.tasks)}
        self.goal_files: dict[Combination, Path] = {}
        self._starts: dict[Combination, np.ndarray] = {}
        for combination in (*DEMONSTRATED, *OTHER):
            number = numbers[self.instruction(combination)]
            self.goal_files[combination] = Path(get_libero_path("bddl_files"), _SUITE, suite.tasks[number].bddl_file)
            self._starts[combination] = get_task_init_states(suite, number)
        for combination in NEW:
            same_object = next(shown for shown in DEMONSTRATED if shown[0] == combination[0])
            self._starts[combination] = self._starts[same_object]
            self.goal_files[combination] = self._write_goal(combination, self.goal_files[same_object], goals)
        self._goals = {
            combination: robosuite_parse_problem(str(file))["goal_state"]
            for combination, file in self.goal_files.items()
        }
        self._world = LiberoWorld(self.goal_files[NEW[0]])

    def _write_goal(self, combination: Combination, template: Path, folder: Path) -> Path:
        """A copy of the goal file `template`, with the combination's instruction, objects and goal."""
        instruction = self.instruction(combination)
        names = " ".join(NAMES[entity] for entity in combination)
        text = template.read_text()
        text = re.sub(r"\(:language [^)]*", f"(:language {instruction}", text)
        text = re.sub(r"\(:obj_of_interest[^)]*", f"(:obj_of_interest {names}", text)
        text = re.sub(r"\(And \(On [^)]*", f"(And (On {names}", text)
        file = folder / f"{instruction.replace(' ', '_')}.bddl"
        with atomic(file) as scratch:
            scratch.write_text(text)
        return file

    @property
    def combinations(self) -> list[Combination]:
        return [*DEMONSTRATED, *OTHER, *NEW]

    def instruction(self, combination: Combination) -> str:
        if combination in OTHER:
            return combination[0]
        return "put the {} {}".format(*combination)

    def achieved(self, world: LiberoWorld) -> list[Combination]:
        holds = world.env.env._eval_predicate
        return [combination for combination, goal in self._goals.items() if all(map(holds, goal))]

    def start(self, split: str, seed: int, index: int, combination: Combination) -> LiberoWorld:
        """LIBERO's stored starts, in order. The seed places the furniture, to within a centimetre."""
        world = self._world
        starts = self._starts[combination]
        world.env.seed(seed * len(starts) + index)
        world.env.reset()
        # A soft reset misses only this. With it, the state equals a hard reset's to the last bit.
        world.env.robots[0].gripper.current_action = np.zeros(1)
        world.env.set_init_state(starts[index])
        for _ in range(_SETTLING_STEPS):
            world.step(np.array(get_libero_dummy_action()))
        return world

    def observe(self, world: LiberoWorld, image_size: int) -> dict[str, np.ndarray]:
        hand = {"pos": world.sensed["robot0_eef_pos"], "quat": world.sensed["robot0_eef_quat"]}
        robot = {"eef": hand, "gripper": {"qpos": world.sensed["robot0_gripper_qpos"]}}
        pixels = {ours: world.picture(theirs, image_size) for ours, theirs in _CAMERAS.items()}
        seen = to_lerobot({"pixels": pixels, "robot_state": robot})
        pictures = {camera: seen[f"observation.images.{camera}"] for camera in _CAMERAS}
        return {"state": seen[STATE], **pictures}

    def view(self, world: LiberoWorld) -> np.ndarray:
        return np.ascontiguousarray(np.flipud(world.picture("agentview", VIEW_SIZE)))
