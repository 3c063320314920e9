"""Recordings of made-up robots, driven by made-up people, with the true boundaries."""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TASKS = {
    "put the cup on the mat": ["carry"],
    "put the cup on the mat and press the button": ["carry", "press"],
    "press the button and put the cup on the mat": ["press", "carry"],
    "put the cup on the mat and put the pen in the tin": ["carry", "carry"],
    "press the bell and press the button": ["press", "press"],
}
FINE_FPS = 120
HOVER_M = 0.08


@dataclass
class Robot:
    """A robot, its task, and its operator's habits. An opening of 0 is shut, and 1 is wide open."""

    task: str
    fps: int
    joints: int  # 0 for a Cartesian state.
    arm_unit: float
    gripper_unit: float
    gripper_offset: float
    layout: str
    names: str
    command: str
    rest: str
    width: float
    slight_release: bool
    shuts_to_press: bool
    goes_home: bool
    turns_wrist: bool

    @classmethod
    def drawn(cls, rng):
        def one_of(*options):
            return options[rng.integers(len(options))]

        return cls(
            task=one_of(*TASKS, *["put the cup on the mat"] * 3),
            fps=one_of(5, 10, 15, 30, 60),
            joints=one_of(0, 4, 5, 7),
            arm_unit=one_of(1, 57.3, 1000),
            gripper_unit=one_of(0.04, 1, 100) * one_of(1, -1),
            gripper_offset=one_of(0, 0, -0.5, 3),
            layout=one_of("last", "last", "first", "two fingers", "action only", "two arms"),
            names=one_of("plain", "nested", "placeholders", "none", "misleading"),
            command=one_of("leader", "next state", "switch"),
            rest=one_of("open", "shut", "shut or left open"),
            width=one_of(0.02, 0.2, 0.4, 0.6),
            slight_release=one_of(True, False),
            shuts_to_press=one_of(True, False),
            goes_home=one_of(True, True, False),
            turns_wrist=one_of(True, False),
        )


class Operator:
    """Lays out one episode at a fine rate. A row is x, y, z, the wrist, the opening asked for, and the width held."""

    def __init__(self, robot, rng):
        self.robot = robot
        self.rng = rng
        self.home = np.array([0.1, 0, 0.25]) + rng.normal(0, 0.005, 3)
        self.resting = 0.9 if robot.rest == "open" else 0.0
        self.rows = [np.array([*self.home, 0, self.resting, 0])]
        self.boundaries = []
        """The first and last row in which each may fall."""
        self.pace = rng.uniform(0.7, 1.4)
        sides = rng.permutation([-1, 1])
        self.wait(4)
        for number, step in enumerate(TASKS[robot.task]):
            if step == "carry":
                self.carry(self.spot(sides[0]), self.spot(sides[1]))
            else:
                self.press(np.array([0.42, sides[number] * 0.1, 0]) + rng.normal(0, 0.01, 3))
        self.boundaries.pop()
        self.finish()

    def spot(self, side):
        return np.array([self.rng.uniform(0.2, 0.32), side * self.rng.uniform(0.05, 0.18), 0])

    def move(self, seconds, to=None, opening=None, wrist=None, bow=0.0):
        start = self.rows[-1]
        end = start.copy()
        for place, value in ((slice(3), to), (3, wrist), (4, opening)):
            if value is not None:
                end[place] = value
        time = np.linspace(0, 1, max(round(seconds * self.pace * FINE_FPS), 2))[1:, None]
        share = time * time * (3 - 2 * time)
        rows = start + share * (end - start)
        rows[:, :3] += np.sin(np.pi * share) * self.rng.normal(0, bow, 3)
        if opening is not None and to is not None:  # On the way, the gripper moves at some moment of its own.
            begin = self.rng.uniform(0, 0.7)
            rows[:, 4] = np.interp(time[:, 0], [begin, begin + 0.3], [start[4], opening])
        self.rows += list(rows)

    def wait(self, most_s, chance=1.0):
        if self.rng.random() < chance:
            self.move(self.rng.uniform(0, most_s))

    def approach(self, spot, **changes):
        above = spot + [0, 0, HOVER_M]
        overshoot = self.rng.normal(0, 0.012, 3) * [1, 1, 0]
        self.move(1.5, above + overshoot, bow=0.015, **changes)
        self.wait(1.5, chance=0.3)
        self.move(0.3, above)
        self.move(0.7, spot)
        self.wait(1.5, chance=0.4)

    def carry(self, source, target):
        wide = self.rng.uniform(0.8, 1)
        wrist = self.rng.uniform(-0.6, 0.6) if self.robot.turns_wrist else 0
        if self.rng.random() < 0.25:
            miss = source + self.rng.normal(0, 0.01, 3)
            self.approach(miss, opening=wide, wrist=wrist)
            self.move(0.4, opening=0)
            self.move(0.6, miss + [0, 0, self.rng.uniform(0.01, HOVER_M)])
            self.move(0.4, opening=wide)
            self.move(0.7, source)
        else:
            self.approach(source, opening=wide, wrist=wrist)
        width = self.robot.width * self.rng.uniform(0.95, 1.05)
        self.rows[-1][5] = width
        closing = len(self.rows)
        self.move(0.5, opening=0)
        self.wait(1, chance=0.5)
        self.boundaries.append((closing, len(self.rows)))
        self.move(0.6, source + [0, 0, HOVER_M])
        self.approach(target)
        opening = len(self.rows)
        self.move(0.4, opening=width + 0.15 if self.robot.slight_release and width > 0.1 else wide)
        self.rows[-1][5] = 0
        self.wait(1, chance=0.5)
        self.boundaries.append((opening, len(self.rows)))
        self.move(0.6, target + [0, 0, HOVER_M])

    def press(self, button):
        self.approach(button + [0, 0, 0.005], opening=0 if self.robot.shuts_to_press else None)
        arrived = next(n for n in range(len(self.rows), 0, -1) if self.rows[n - 1][2] > button[2] + 0.01)
        self.move(0.2, button)
        self.wait(1, chance=0.5)
        self.boundaries.append((arrived, len(self.rows)))
        self.move(0.6, button + [0, 0, HOVER_M])

    def finish(self):
        left_open = self.robot.rest == "shut or left open" and self.rng.random() < 0.4
        opening = None if left_open else self.resting
        if self.robot.goes_home:
            self.move(1.8, self.home + self.rng.normal(0, 0.01, 3), opening, wrist=0, bow=0.015)
        else:
            self.move(0.4, opening=opening)
        self.wait(4)


def _episode(robot, mixing, rng):
    """The arm, the gripper, the commands of both, and the range of frames in which each boundary may fall."""
    operator = Operator(robot, rng)
    rows = np.array(operator.rows)
    asked = rows[:, 4]
    if robot.command == "switch":
        asked = np.where(asked > robot.width + 0.1, 1.0, 0.0)
    if robot.joints:
        polar = np.column_stack(
            [np.arctan2(rows[:, 1], rows[:, 0] + 0.1), 4 * np.hypot(*rows[:, :2].T), 4 * rows[:, 2]]
        )
        arm = np.column_stack([polar[:, 0], polar[:, 1:] @ mixing, rows[:, 3]])
    else:
        arm = rows[:, :4] * [1, 1, 1, 0.3]
    lag = round(0.08 * FINE_FPS)
    frames = np.arange(0, len(rows), FINE_FPS // robot.fps)
    lagging = np.maximum(frames - lag, 0)
    fingers = np.convolve(np.pad(asked, (2 * lag, 0), "edge"), np.ones(2 * lag + 1) / (2 * lag + 1), "valid")
    fingers = np.maximum(fingers[frames], rows[lagging, 5]) + rng.normal(0, 0.002, len(frames))
    noise = rng.normal(0, 0.001 * np.ptp(arm), arm[frames].shape)
    state = np.column_stack([(arm[lagging] + noise) * robot.arm_unit, fingers])
    action = np.column_stack([arm[frames] * robot.arm_unit, asked[frames]])
    if robot.command == "next state":
        action = np.vstack([state[1:], state[-1:]])
    for values in (state, action):
        values[:, -1] = (values[:, -1] + robot.gripper_offset) * robot.gripper_unit
    return state, action, (np.array(operator.boundaries) + lag) * robot.fps / FINE_FPS


def _laid_out(robot, values, is_state, number):
    """The columns as the dataset stores them, and which are grippers."""
    is_gripper = np.arange(values.shape[1]) == values.shape[1] - 1
    if robot.layout == "first":
        return np.roll(values, 1, axis=1), np.roll(is_gripper, 1)
    if robot.layout == "two fingers" and is_state:
        return np.column_stack([values, -values[:, -1]]), np.append(is_gripper, True)
    if robot.layout == "no gripper" or (robot.layout == "action only" and is_state):
        return values[:, :-1], is_gripper[:-1]
    if robot.layout == "two arms":
        idle = np.tile(values[0], (len(values), 1))
        return np.hstack([values, idle] if number % 2 else [idle, values]), np.tile(is_gripper, 2)
    return values, is_gripper


def _names(robot, is_gripper):
    plain = [f"gripper_{n}" if gripper else f"joint_{n}" for n, gripper in enumerate(is_gripper)]
    misleading = [f"aperture_{n}" if gripper else f"gripper_pose_{n}" for n, gripper in enumerate(is_gripper)]
    return {
        "plain": plain,
        "nested": [plain],
        "placeholders": {"motors": [f"motor_{n}" for n in range(len(plain))]},
        "none": None,
        "misleading": misleading,
    }[robot.names]


def record(root, robot, rng, episodes=8):
    """Write a v2.1 dataset with no camera. Returns each episode's true ranges, and the grippers' dimensions."""
    (root / "meta").mkdir(parents=True)
    mixing = rng.normal(size=(2, max(robot.joints - 2, 0))) / 2
    if robot.joints:
        mixing[:, :2] = [[0.7, -0.5], [0.4, 0.6]]
    features = {key: {"dtype": "float64", "shape": [1]} for key in ("timestamp", "task_index")}
    truth = []
    listing = []
    for number in range(episodes):
        state, action, ranges = _episode(robot, mixing, rng)
        frames = np.arange(len(state))
        columns = {"timestamp": frames / robot.fps, "frame_index": frames}
        columns |= {"episode_index": np.full_like(frames, number), "task_index": np.zeros_like(frames)}
        grippers = []
        for key, values in (("observation.state", state), ("action", action)):
            stored, is_gripper = _laid_out(robot, values, key != "action", number)
            columns[key] = pa.FixedSizeListArray.from_arrays(stored.ravel(), stored.shape[1])
            features[key] = {"dtype": "float64", "shape": [stored.shape[1]], "names": _names(robot, is_gripper)}
            grippers += is_gripper.tolist()
        pq.write_table(pa.table(columns), root / f"{number}.parquet")
        listing.append(json.dumps({"episode_index": number, "length": len(frames)}))
        truth.append(ranges)
    info = {"codebase_version": "v2.1", "fps": robot.fps, "chunks_size": 1000, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info | {"data_path": "{episode_index}.parquet"}))
    (root / "meta/episodes.jsonl").write_text("\n".join(listing))
    (root / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": robot.task}))
    return truth, np.flatnonzero(grippers).tolist()
