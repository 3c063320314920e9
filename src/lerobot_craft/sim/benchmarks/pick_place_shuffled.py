"""Moving plates, with the colours dealt to the quadrants anew in each scene, so that a word cannot mean a place."""

import numpy as np

from lerobot_craft.sim.benchmarks.pick_place import QUADRANTS
from lerobot_craft.sim.benchmarks.pick_place_moving import PickPlaceMoving


class PickPlaceShuffled(PickPlaceMoving):
    name = "pick-place-shuffled"

    def quadrants(self, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(QUADRANTS)


BENCHMARK = PickPlaceShuffled()
