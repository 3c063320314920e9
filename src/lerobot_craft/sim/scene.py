"""The objects that a benchmark puts on the table, and the MuJoCo model that holds them."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Literal

import mujoco
import numpy as np

TABLE_Z_M = 0.9
DRAWN_GROUP = 1
COLOURS = {
    "red": (0.9, 0.1, 0.1),
    "green": (0.1, 0.7, 0.1),
    "blue": (0.1, 0.2, 0.9),
    "yellow": (0.9, 0.8, 0.1),
    "purple": (0.6, 0.15, 0.75),
}

type Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Prop:
    """An object, named as instructions name it. A prop that is not `loose` stays where the layout puts it."""

    name: str
    shape: Literal["box", "cylinder"]
    radius_m: float
    height_m: float
    rgb: Colour
    loose: bool

    def corners(self) -> np.ndarray:
        """Points whose convex hull is the prop."""
        if self.shape == "box":
            outline = np.array(list(product((-1, 1), repeat=2)))
        else:
            angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
            outline = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return np.array([(*xy, z * self.height_m / 2) for xy in outline * self.radius_m for z in (-1, 1)])


def cube(colour: str, rgb: Colour | None = None) -> Prop:
    return Prop(f"{colour} cube", "box", 0.02, 0.04, rgb or COLOURS[colour], loose=True)


def plate(colour: str, rgb: Colour | None = None) -> Prop:
    return Prop(f"{colour} plate", "cylinder", 0.06, 0.01, rgb or COLOURS[colour], loose=False)


def button(colour: str) -> Prop:
    return Prop(f"{colour} button", "cylinder", 0.025, 0.02, COLOURS[colour], loose=False)


@cache
def build_model(props: tuple[Prop, ...]) -> mujoco.MjModel:
    """Fixed props are mocap bodies, so every scene of a benchmark shares this one model."""
    spec = mujoco.MjSpec.from_file(str(Path(__file__).parent / "assets" / "tabletop.xml"))
    for prop in props:
        body = spec.worldbody.add_body(name=prop.name, mocap=not prop.loose)
        if prop.loose:
            body.add_freejoint()
        r, h = prop.radius_m, prop.height_m / 2
        if prop.shape == "box":
            body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[r, r, h], group=3)
        else:
            body.add_geom(type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=[r, h, 0], group=3)
        spec.add_mesh(name=prop.name, uservert=prop.corners().ravel())
        body.add_geom(spec.find_default("drawn"), meshname=prop.name, rgba=[*prop.rgb, 1])
    return spec.compile()
