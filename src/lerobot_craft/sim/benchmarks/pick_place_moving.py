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
        """(colour, xy): the signs of the quadrant that holds each colour's cube and plate."""
        return QUADRANTS

    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        plates = rng.uniform(*PLATE_REGION_M, QUADRANTS.shape)
        cubes = rng.uniform(*CUBE_REGION_M, QUADRANTS.shape)
        while (too_close := np.linalg.norm(plates - cubes, axis=1) < _APART_M).any():
            cubes[too_close] = rng.uniform(*CUBE_REGION_M, cubes[too_close].shape)
        quadrants = self.quadrants(rng)
        places = CENTRE_M + np.concatenate([quadrants * cubes, quadrants * plates])
        return {prop.name: (x, y) for prop, (x, y) in zip(self.props, places, strict=True)}


BENCHMARK = PickPlaceMoving()
