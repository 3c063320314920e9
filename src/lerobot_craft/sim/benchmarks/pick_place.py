"""Pick-Place (paper, C.1): four cubes and four plates, of which only the same-colour pairs are demonstrated."""

import numpy as np

from lerobot_craft.sim import moves
from lerobot_craft.sim.interface import Benchmark, Combination
from lerobot_craft.sim.scene import cube, plate
from lerobot_craft.sim.world import Layout, World

CENTRE_M = np.array([-0.14, 0.0])
QUADRANTS = np.array([[-1, -1], [1, -1], [-1, 1], [1, 1]])
CUBE_REGION_M = ([0.035, 0.05], [0.09, 0.125])
"""From the centre. It keeps every cube off the plates, and leaves the open fingers room beside it."""
_PLATE_M = np.array([0.15, 0.2])
COLOURS = ("red", "green", "blue", "yellow")
CUBES = tuple(map(cube, COLOURS))
PLATES = tuple(map(plate, COLOURS))


class PickPlace(Benchmark):
    name = "pick-place"
    max_steps = 300
    props = CUBES + PLATES
    entities = {"pick": tuple(c.name for c in CUBES), "place": tuple(p.name for p in PLATES)}
    moves = {"pick": moves.pick, "place": moves.place}
    demonstrated = tuple((c.name, p.name) for c, p in zip(CUBES, PLATES, strict=True))
    tolerance_m = 0.05
    """How far from a plate's centre the cube may lie."""

    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        cubes = CENTRE_M + QUADRANTS * rng.uniform(*CUBE_REGION_M, QUADRANTS.shape)
        plates = CENTRE_M + QUADRANTS * _PLATE_M
        return {prop.name: (x, y) for prop, (x, y) in zip(self.props, [*cubes, *plates], strict=True)}

    def instruction(self, combination: Combination) -> str:
        return "pick the {} and place it on the {}".format(*combination)

    def achieved(self, world: World) -> list[Combination]:
        return [(top, below) for top, below in world.stacked(self.tolerance_m) if below in self.entities["place"]]


BENCHMARK = PickPlace()
