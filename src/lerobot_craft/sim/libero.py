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


class Scene:
    """Cameras are drawn only when someone looks, which is most of LIBERO's cost."""

    def __init__(self, goal_file: Path) -> None:
        options = {"use_camera_obs": False, "ignore_done": True, "hard_reset": False}
        self.env = OffScreenRenderEnv(bddl_file_name=str(goal_file), **options)
        self.sensed: dict[str, Any] = {}
        # LIBERO's cameras fire a moment before a step ends, with its other sensors. This one notes what they would see.
        poses = sensor(modality="poses")(lambda _: self._poses())
        self.env.env.add_observable(Observable("poses", poses, sampling_rate=self.env.env.control_freq))

    def _poses(self, new: np.ndarray | None = None) -> np.ndarray:
        """Where all that is drawn stands, or stood before it was moved to `new`."""
        arrays = [getattr(self.env.sim.data, name).reshape(-1) for name in _POSES]
        old, start = np.concatenate(arrays), 0
        if new is not None:
            for array in arrays:
                array[:], start = new[start : start + len(array)], start + len(array)
        return old

    def step(self, action: np.ndarray) -> None:
        self.sensed = self.env.step(action)[0]

    def lifted(self) -> list[str]:
        """Appendix A does not ask."""
        return []

    def picture(self, camera: str, size: int) -> np.ndarray:
        """Upside down, as OpenGL leaves it."""
        self.env.sim._render_context_offscreen.gl_ctx.make_current()  # robosuite draws in whichever was made last.
        now = self._poses(self.sensed["poses"])
        picture = self.env.sim.render(camera_name=camera, width=size, height=size)
        self._poses(now)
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
            model = next(shown for shown in DEMONSTRATED if shown[0] == combination[0])
            self._starts[combination] = self._starts[model]
            self.goal_files[combination] = self._write_goal(combination, self.goal_files[model], goals)
        self._goals = {c: robosuite_parse_problem(str(file))["goal_state"] for c, file in self.goal_files.items()}
        self._scene = Scene(self.goal_files[NEW[0]])

    def _write_goal(self, combination: Combination, model: Path, folder: Path) -> Path:
        instruction, names = self.instruction(combination), " ".join(NAMES[entity] for entity in combination)
        text = re.sub(r"\(:language [^)]*", f"(:language {instruction}", model.read_text())
        text = re.sub(r"\(:obj_of_interest[^)]*", f"(:obj_of_interest {names}", text)
        text = re.sub(r"\(And \(On [^)]*", f"(And (On {names}", text)
        with atomic(file := folder / f"{instruction.replace(' ', '_')}.bddl") as scratch:
            scratch.write_text(text)
        return file

    @property
    def combinations(self) -> list[Combination]:
        return [*DEMONSTRATED, *OTHER, *NEW]

    def instruction(self, combination: Combination) -> str:
        return "put the {} {}".format(*combination) if combination[1:] else combination[0]

    def achieved(self, world: Scene) -> list[Combination]:
        return [c for c, goal in self._goals.items() if all(map(world.env.env._eval_predicate, goal))]

    def start(self, split: str, seed: int, index: int, combination: Combination) -> Scene:
        """LIBERO's stored starts, in order. The seed places the furniture, to within a centimetre."""
        scene, starts = self._scene, self._starts[combination]
        scene.env.seed(seed * len(starts) + index)
        scene.env.reset()
        # All that a soft reset forgets. With it the state is a hard reset's to the last bit.
        scene.env.robots[0].gripper.current_action = np.zeros(1)
        scene.env.set_init_state(starts[index])
        for _ in range(_SETTLING_STEPS):
            scene.step(np.array(get_libero_dummy_action()))
        return scene

    def observe(self, world: Scene, image_size: int) -> dict[str, np.ndarray]:
        hand = {"pos": world.sensed["robot0_eef_pos"], "quat": world.sensed["robot0_eef_quat"]}
        robot = {"eef": hand, "gripper": {"qpos": world.sensed["robot0_gripper_qpos"]}}
        pixels = {ours: world.picture(theirs, image_size) for ours, theirs in _CAMERAS.items()}
        seen = to_lerobot({"pixels": pixels, "robot_state": robot})
        return {"state": seen[STATE]} | {camera: seen[f"observation.images.{camera}"] for camera in _CAMERAS}

    def view(self, world: Scene) -> np.ndarray:
        return np.ascontiguousarray(world.picture("agentview", VIEW_SIZE)[::-1])
