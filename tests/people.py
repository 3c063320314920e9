"""Made-up recordings of a person who carries one thing to one place, on an arm with any units and rate."""

from dataclasses import dataclass

import numpy as np

from lerobot_craft.data.writer import DatasetWriter, Take

CAMERA = "observation.images.top"
HOME = (0.0, 0.0, 0.3)
SIDES = {"red": -0.15, "blue": 0.15}
HOLDING = 0.6
LAG_S = 0.1


@dataclass(frozen=True)
class Person:
    """The leader moves in straight lines, and the follower does the same `LAG_S` later."""

    fps: int = 20
    scale: float = 1.0
    joints: bool = False
    wait_s: float = 0.0
    pause_s: float = 0.0
    goes_home: bool = False
    misses: bool = False

    def waypoints(self, y, home=HOME):
        """(name, seconds taken, x, y, z, gripper)"""
        over, cube, plate = (0.1, y, 0.1), (0.1, y, 0), (0.3, y, 0)
        yield "start", 0, *home, 0
        yield "set out", self.wait_s, *home, 0
        yield "over", 1, *over, 0
        if self.misses:
            yield "miss", 0.4, 0.13, y, 0.01, 0
            yield "shut", 0.3, 0.13, y, 0.01, 1
            yield "lifted nothing", 0.3, 0.13, y, 0.06, 1
            yield "open again", 0.3, *over, 0
        yield "at the cube", 0.5, *cube, 0
        yield "hesitated", self.pause_s, *cube, 0
        yield "grasped", 0.3, *cube, HOLDING
        yield "up", 0.5, *over, HOLDING
        yield "across", 0.8, 0.3, y, 0.1, HOLDING
        yield "at the plate", 0.5, *plate, HOLDING
        yield "released", 0.3, *plate, 0
        yield "clear", 0.5, 0.3, y, 0.12, 0
        if self.goes_home:
            yield "home", 1.5, *home, 0
        yield "end", self.wait_s + 0.2, *(home if self.goes_home else (0.3, y, 0.12)), 0

    def frame(self, name):
        """In which the leader reaches a waypoint."""
        points = list(self.waypoints(0))
        seconds = np.cumsum([point[1] for point in points])
        return round(seconds[[point[0] for point in points].index(name)] * self.fps)

    def to_units(self, xyz):
        mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 3)))[0].T if self.joints else np.eye(3)
        return xyz @ mixing * self.scale

    def episode(self, colour, rng, home=HOME):
        points = list(self.waypoints(SIDES[colour] + rng.uniform(-0.01, 0.01), home))
        seconds = np.cumsum([point[1] + 1e-9 for point in points])
        times = np.arange(round(seconds[-1] * self.fps)) / self.fps

        def at(when):
            values = np.column_stack(
                [np.interp(when, seconds, column) for column in np.array([p[2:] for p in points]).T]
            )
            arm = self.to_units(values[:, :3] + rng.normal(0, 1e-4, (len(when), 3)))
            return np.column_stack([arm, values[:, 3] * abs(self.scale)])

        pictures = {CAMERA: [np.zeros((16, 16, 3), np.uint8)] * len(times)}
        return Take(f"put the {colour} cube on the {colour} plate", at(times - LAG_S), at(times), pictures)

    def record(self, root, episodes=4, homes=None):
        rng = np.random.default_rng(0)
        takes = [self.episode(colour, rng, (homes or {}).get(colour, HOME)) for colour in [*SIDES] * episodes]
        names = [*(f"motor_{n}" for n in range(5)), "gripper"] if self.joints else [*"xyz", "gripper"]
        writer = DatasetWriter(root, self.fps, "test", {CAMERA: (16, 16)}, names, names)
        writer.finish([writer.write_videos(0, takes)])
        return root


ARMS = [{}, {"fps": 30, "scale": 200.0, "joints": True}, {"fps": 10, "scale": 1000.0}, {"fps": 50, "joints": True}]
