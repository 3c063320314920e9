"""Pick-Place-Press (paper, C.2): a red and a blue cube, plate and button. Only all-red and all-blue are shown."""

import numpy as np

from lerobot_craft.sim import moves
from lerobot_craft.sim.interface import Benchmark, Combination
from lerobot_craft.sim.scene import TABLE_Z_M, button, cube, plate
from lerobot_craft.sim.world import Layout, World

SIDES = {"red": -1, "blue": 1}
_KINDS = {"pick": cube, "place": plate, "press": button}
_PRESSED_ACROSS_M, _PRESSED_ABOVE_M = 0.025, 0.025


class PickPlacePress(Benchmark):
    name = "pick-place-press"
    max_steps = 500
    props = tuple(kind(colour) for kind in _KINDS.values() for colour in SIDES)
    entities = {operation: tuple(kind(c).name for c in SIDES) for operation, kind in _KINDS.items()}
    moves = {"pick": moves.pick, "place": moves.place, "press": moves.press}
    demonstrated = tuple(zip(*entities.values(), strict=True))

    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        """Each cube lies on the robot's side of its plate, and each button on the far side."""
        layout = {}
        for colour, side in SIDES.items():
            layout[f"{colour} plate"] = (-0.14, 0.18 * side)
            for kind, nearest_x in (("cube", -0.3), ("button", -0.03)):
                layout[f"{colour} {kind}"] = (nearest_x + rng.uniform(0, 0.055), rng.uniform(0.1, 0.2) * side)
        return layout

    def instruction(self, combination: Combination) -> str:
        return "pick the {}, place it on the {} and press the {}".format(*combination)

    def achieved(self, world: World) -> list[Combination]:
        grip = world.grip_m
        return [
            (thing, support, name)
            for name in self.entities["press"]
            if grip[2] < TABLE_Z_M + world.props[name].height_m + _PRESSED_ABOVE_M
            and np.hypot(*(grip - world.position_m(name))[:2]) < _PRESSED_ACROSS_M
            for thing, support in world.stacked(tolerance_m=0.05)
            if support in self.entities["place"]
        ]


BENCHMARK = PickPlacePress()
