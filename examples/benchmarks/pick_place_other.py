"""Pick-Place in four other colours, with all 16 pairings demonstrated: data for a base that combines skills."""

from itertools import product

from lerobot_craft.sim.benchmarks.pick_place import PickPlace
from lerobot_craft.sim.scene import cube, plate

COLOURS = {"purple": (0.6, 0.15, 0.75), "orange": (1.0, 0.5, 0.0), "cyan": (0.1, 0.8, 0.85), "black": (0.1, 0.1, 0.1)}
CUBES = [cube(name, rgb) for name, rgb in COLOURS.items()]
PLATES = [plate(name, rgb) for name, rgb in COLOURS.items()]


class PickPlaceOther(PickPlace):
    name = "pick-place-other"
    props = (*CUBES, *PLATES)
    entities = {"pick": tuple(c.name for c in CUBES), "place": tuple(p.name for p in PLATES)}
    demonstrated = tuple(product(*entities.values()))


BENCHMARK = PickPlaceOther()
