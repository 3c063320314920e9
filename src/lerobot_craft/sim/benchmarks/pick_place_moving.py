"""Pick-Place where remembering positions is not enough: the plates move, and the cube must land near a centre."""

import numpy as np

from lerobot_craft.sim.benchmarks.pick_place import CENTRE_M, CUBE_REGION_M, QUADRANTS, PickPlace
from lerobot_craft.sim.interface import Combination
from lerobot_craft.sim.world import Layout

PLATE_REGION_M = ([0.10, 0.14], [0.20, 0.26])
_APART_M = 0.1  # Keeps a cube off its plate, with room for the open fingers.


class PickPlaceMoving(PickPlace):
    name = "pick-place-moving"
    tolerance_m = 0.03

    def quadrants(self, rng: np.random.Generator) -> np.ndarray:
        """Each colour's."""
        return QUADRANTS

    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        plates, cubes = rng.uniform(*PLATE_REGION_M, (4, 2)), rng.uniform(*CUBE_REGION_M, (4, 2))
        while (close := np.linalg.norm(plates - cubes, axis=1) < _APART_M).any():
            cubes[close] = rng.uniform(*CUBE_REGION_M, (close.sum(), 2))
        places = (CENTRE_M + self.quadrants(rng) * [cubes, plates]).reshape(-1, 2)
        return {prop.name: (x, y) for prop, (x, y) in zip(self.props, places, strict=True)}


BENCHMARK = PickPlaceMoving()
