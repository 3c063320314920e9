"""Pick-One: five cubes and one tray, so only one slot varies and every combination is demonstrated.

Each task is recorded as people often do it: its cube is set out, and the others are pushed to the back of the table.
So the scene gives the task away. In evaluation all five are set out, and only the words say which to take.
"""

import numpy as np

from lerobot_craft.sim import moves
from lerobot_craft.sim.interface import Benchmark, Combination
from lerobot_craft.sim.scene import COLOURS, Prop, cube
from lerobot_craft.sim.world import Layout, World

CUBES = tuple(map(cube, COLOURS))
TRAY = Prop("tray", "cylinder", radius_m=0.07, height_m=0.01, rgb=(0.95, 0.95, 0.95), loose=False)
_TRAY_M = (-0.02, 0.0)
_MIDDLE_CUBE_REGION_M = ([-0.21, -0.015], [-0.15, 0.015])
_CUBE_SPACING_M = 0.12
_ASIDE_M = 0.15
_ON_TRAY_WITHIN_M = 0.06


class PickOne(Benchmark):
    name = "pick-one"
    max_steps = 300
    props = (*CUBES, TRAY)
    entities = {"pick": tuple(c.name for c in CUBES), "place": (TRAY.name,)}
    moves = {"pick": moves.pick, "place": moves.place}
    demonstrated = tuple((c.name, TRAY.name) for c in CUBES)

    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        layout = {TRAY.name: _TRAY_M}
        for number, prop in enumerate(CUBES):
            x, y = rng.uniform(*_MIDDLE_CUBE_REGION_M)
            y += _CUBE_SPACING_M * (number - len(CUBES) // 2)
            if recording is not None and prop.name not in recording:
                x -= _ASIDE_M
            layout[prop.name] = (x, y)
        return layout

    def instruction(self, combination: Combination) -> str:
        return "put the {} on the {}".format(*combination)

    def achieved(self, world: World) -> list[Combination]:
        return [pair for pair in world.stacked(_ON_TRAY_WITHIN_M) if pair in self.demonstrated]


BENCHMARK = PickOne()
