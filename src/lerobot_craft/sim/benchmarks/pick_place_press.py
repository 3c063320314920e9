"""Pick-Place-Press (paper, C.2): a red and a blue cube, plate and button. Only all-red and all-blue are shown."""

from itertools import product

import numpy as np

from lerobot_craft.sim import moves
from lerobot_craft.sim.interface import Benchmark, Combination
from lerobot_craft.sim.scene import TABLE_Z_M, button, cube, plate
from lerobot_craft.sim.world import Layout, World

SIDES = {"red": -1, "blue": 1}
CUBES = tuple(map(cube, SIDES))
PLATES = tuple(map(plate, SIDES))
BUTTONS = tuple(map(button, SIDES))

# Along y, these are distances to the colour's own side.
_PLATE_X_M = -0.14
_PLATE_Y_M = 0.18
_NEAREST_X_M = {"cube": -0.3, "button": -0.03}
_SPREAD_X_M = 0.055
_RANGE_Y_M = (0.1, 0.2)

_ON_PLATE_WITHIN_M = 0.05
_PRESSED_ACROSS_M = 0.025
_PRESSED_ABOVE_M = 0.025


class PickPlacePress(Benchmark):
    name = "pick-place-press"
    max_steps = 500
    props = CUBES + PLATES + BUTTONS
    entities = {
        "pick": tuple(prop.name for prop in CUBES),
        "place": tuple(prop.name for prop in PLATES),
        "press": tuple(prop.name for prop in BUTTONS),
    }
    moves = {"pick": moves.pick, "place": moves.place, "press": moves.press}
    demonstrated = tuple((f"{colour} cube", f"{colour} plate", f"{colour} button") for colour in SIDES)

    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        """Each cube lies on the robot's side of its plate, and each button on the far side."""
        layout = {}
        for colour, side in SIDES.items():
            layout[f"{colour} plate"] = (_PLATE_X_M, _PLATE_Y_M * side)
            for kind, nearest_x_m in _NEAREST_X_M.items():
                x = nearest_x_m + rng.uniform(0, _SPREAD_X_M)
                y = rng.uniform(*_RANGE_Y_M) * side
                layout[f"{colour} {kind}"] = (x, y)
        return layout

    def instruction(self, combination: Combination) -> str:
        return "pick the {}, place it on the {} and press the {}".format(*combination)

    def achieved(self, world: World) -> list[Combination]:
        pressed = [name for name in self.entities["press"] if _is_pressed(world, name)]
        if not pressed:
            return []
        placed = [(top, below) for top, below in world.stacked(_ON_PLATE_WITHIN_M) if below in self.entities["place"]]
        return [(top, below, name) for name, (top, below) in product(pressed, placed)]


def _is_pressed(world: World, name: str) -> bool:
    grip_m = world.grip_m
    top_m = TABLE_Z_M + world.props[name].height_m
    if grip_m[2] >= top_m + _PRESSED_ABOVE_M:
        return False
    x, y, _ = grip_m - world.position_m(name)
    return bool(np.hypot(x, y) < _PRESSED_ACROSS_M)


BENCHMARK = PickPlacePress()
