"""An SO-101 on a desk: three objects and three containers, recorded as an owner would with `lerobot-record`."""

import numpy as np

from lerobot_craft import defaults
from lerobot_craft.sim.interface import Benchmark, Combination
from lerobot_craft.sim.moves import Moves
from lerobot_craft.sim.scene import COLOURS, Container, Prop
from lerobot_craft.sim.so101 import moves
from lerobot_craft.sim.so101.world import SO101World
from lerobot_craft.sim.world import Layout, World

# Each with the centre of its patch of the table, in metres from the arm's base.
OBJECTS = {
    Prop("red cube", "box", 0.014, 0.028, COLOURS["red"], loose=True): (0.19, -0.14),
    Prop("green ball", "sphere", 0.015, 0.03, COLOURS["green"], loose=True): (0.245, 0.0),
    Prop("blue cylinder", "cylinder", 0.013, 0.03, COLOURS["blue"], loose=True): (0.19, 0.14),
}
CONTAINERS = {
    Container("basket", "hexagon", 0.046, 0.035, (0.15, 0.15, 0.17), loose=False): (0.325, -0.145),
    Container("bowl", "cylinder", 0.05, 0.03, COLOURS["yellow"], loose=False): (0.37, 0.0),
    Container("box", "box", 0.045, 0.035, COLOURS["purple"], loose=False): (0.325, 0.145),
}
OBJECT_PATCH_M = 0.06
CONTAINER_PATCH_M = 0.04
WORDINGS = {
    "red cube": "Grab the {} and put it in the {}",
    "green ball": "put the {} into the {}.",
    "blue cylinder": "Pick up the {} and drop it in the {}",
}
_ALLOWED_S = 20


class SO101(Benchmark):
    name = "so101"
    robot = SO101World
    max_steps = _ALLOWED_S * SO101World.fps
    props = (*OBJECTS, *CONTAINERS)
    entities = {"pick": tuple(prop.name for prop in OBJECTS), "place": tuple(prop.name for prop in CONTAINERS)}
    moves = {"pick": moves.pick, "place": moves.place}
    demonstrated = (("red cube", "bowl"), ("green ball", "box"), ("blue cylinder", "basket"))
    scenes = defaults.SO101_SCENES
    dataset_per_task = True
    rewordings = (
        "move the {0} to the {1}",
        "Please place the {0} in the {1}.",
        "Could you put the {0} inside the {1}?",
        "take the {0} and set it down in the {1}",
        "In the {1}, place the {0}",
        "{0} in the {1}",
        "lift the {0}, then leave it in the {1}",
        "The {0} goes in the {1}.",
    )

    def layout(self, rng: np.random.Generator, recording: Combination | None) -> Layout:
        layout = {}
        for centres, side_m in ((OBJECTS, OBJECT_PATCH_M), (CONTAINERS, CONTAINER_PATCH_M)):
            for prop, centre_m in centres.items():
                x, y = centre_m + rng.uniform(-side_m / 2, side_m / 2, 2)
                layout[prop.name] = (x, y)
        return layout

    def instruction(self, combination: Combination) -> str:
        return WORDINGS[combination[0]].format(*combination)

    def achieved(self, world: World) -> list[Combination]:
        return list(world.contained())

    def go_home(self, world: World) -> Moves:
        return moves.go_home(world)


BENCHMARK = SO101()
