"""The objects that a benchmark puts on the table, and the MuJoCo model that holds them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Literal

import mujoco
import numpy as np

ASSETS = Path(__file__).parent / "assets"
TABLE_Z_M = 0.9
DRAWN_GROUP = 1
"""The group of the geoms that the cameras draw."""
COLOURS = {
    "red": (0.9, 0.1, 0.1),
    "green": (0.1, 0.7, 0.1),
    "blue": (0.1, 0.2, 0.9),
    "yellow": (0.9, 0.8, 0.1),
    "purple": (0.6, 0.15, 0.75),
}

_SOLID_GROUP = 3  # Of the geoms that collide.
_BOX = mujoco.mjtGeom.mjGEOM_BOX
_BOX_CORNERS = np.array(list(product((-1, 1), repeat=3)))
_CYLINDER = mujoco.mjtGeom.mjGEOM_CYLINDER
_SQUARE_CORNERS = np.array(list(product((-1, 1), repeat=2)))
_CYLINDER_SIDES = 24
_SPHERE_MERIDIANS = 12
_SPHERE_RINGS = 7
_WITH_ROLLING_FRICTION = 6  # MuJoCo's `condim`.
_SOFT_BALL_FRICTION = [1, 0.005, 0.003]  # Sliding, spinning and rolling. Like foam, it does not roll away.
_CONTAINER_SIDES = {"box": 4, "hexagon": 6, "cylinder": 12}
_WALL_M = 0.004
_FLOOR_M = 0.001
_FLOOR_SHADE = 0.8  # The renderer has no shadows to set a container's floor apart from its rim.

type Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Prop:
    """An object, named as instructions name it. A prop that is not `loose` stays where the layout puts it."""

    name: str
    shape: Literal["box", "cylinder", "sphere", "hexagon"]
    """Only a container can be a hexagon."""
    radius_m: float
    height_m: float
    rgb: Colour
    loose: bool

    def corners(self) -> np.ndarray:
        """(point, xyz), whose convex hull is the prop."""
        if self.shape == "sphere":
            return _unit_sphere() * self.radius_m
        outline = _SQUARE_CORNERS if self.shape == "box" else _circle(_CYLINDER_SIDES)
        return _prism(outline * self.radius_m, -self.height_m / 2, self.height_m / 2)

    def add_to(self, spec: mujoco.MjSpec, body: mujoco.MjsBody) -> None:
        """Give the body the shapes that collide and those that are drawn."""
        radius_m = self.radius_m
        if self.shape == "box":
            body.add_geom(type=_BOX, size=[radius_m, radius_m, self.height_m / 2], group=_SOLID_GROUP)
        elif self.shape == "sphere":
            body.add_geom(
                size=[radius_m, 0, 0], group=_SOLID_GROUP, condim=_WITH_ROLLING_FRICTION, friction=_SOFT_BALL_FRICTION
            )
        else:
            body.add_geom(type=_CYLINDER, size=[radius_m, self.height_m / 2, 0], group=_SOLID_GROUP)
        _draw(spec, body, self.name, self.corners(), self.rgb)


@dataclass(frozen=True)
class Container(Prop):
    """Upright walls, `radius_m` from the centre to the outside of each, round a floor that is level with the table."""

    def holds(self, offset_m: np.ndarray) -> bool:
        """Whether a point, measured from the container's centre, is within the walls and below the rim."""
        if offset_m[2] > self.height_m / 2:
            return False
        toward_each_wall_m = _circle(_CONTAINER_SIDES[self.shape]) @ offset_m[:2]
        return bool(toward_each_wall_m.max() < self.radius_m - _WALL_M)

    def add_to(self, spec: mujoco.MjSpec, body: mujoco.MjsBody) -> None:
        sides = _CONTAINER_SIDES[self.shape]
        half_m = np.array([_WALL_M / 2, self.radius_m * np.tan(np.pi / sides), self.height_m / 2])
        mid_wall_m = self.radius_m - _WALL_M / 2
        for number, outward in enumerate(_circle(sides)):
            angle = 2 * np.pi * number / sides
            pose = {
                "pos": [*outward * mid_wall_m, 0],
                "quat": [np.cos(angle / 2), 0, 0, np.sin(angle / 2)],
            }
            body.add_geom(type=_BOX, size=half_m, group=_SOLID_GROUP, **pose)
            _draw(spec, body, f"{self.name} wall {number}", _BOX_CORNERS * half_m, self.rgb, **pose)
        between_walls = _circle(2 * sides)[1::2]  # The even directions point at the walls, and the odd at the corners.
        corners = between_walls * mid_wall_m / np.cos(np.pi / sides)
        floor = _prism(corners, -self.height_m / 2, -self.height_m / 2 + _FLOOR_M)
        _draw(spec, body, self.name, floor, np.multiply(self.rgb, _FLOOR_SHADE))


@dataclass(frozen=True)
class Obstacle(Prop):
    """A prop that neither the arm nor what it holds may touch."""


@dataclass(frozen=True)
class Wall(Obstacle):
    """A box that reaches `radius_m` each way along x, and `half_width_m` along y."""

    half_width_m: float

    def add_to(self, spec: mujoco.MjSpec, body: mujoco.MjsBody) -> None:
        half_m = np.array([self.radius_m, self.half_width_m, self.height_m / 2])
        body.add_geom(type=_BOX, size=half_m, group=_SOLID_GROUP)
        _draw(spec, body, self.name, _BOX_CORNERS * half_m, self.rgb)


def cube(colour: str, rgb: Colour | None = None) -> Prop:
    return Prop(f"{colour} cube", "box", radius_m=0.02, height_m=0.04, rgb=rgb or COLOURS[colour], loose=True)


def plate(colour: str, rgb: Colour | None = None) -> Prop:
    return Prop(f"{colour} plate", "cylinder", radius_m=0.06, height_m=0.01, rgb=rgb or COLOURS[colour], loose=False)


def button(colour: str) -> Prop:
    return Prop(f"{colour} button", "cylinder", radius_m=0.025, height_m=0.02, rgb=COLOURS[colour], loose=False)


@cache
def build_model(file: Path, props: tuple[Prop, ...]) -> mujoco.MjModel:
    """Fixed props are mocap bodies, so every scene of a benchmark shares this one model."""
    spec = mujoco.MjSpec.from_file(str(file))
    for prop in props:
        body = spec.worldbody.add_body(name=prop.name, mocap=not prop.loose)
        if prop.loose:
            body.add_freejoint()
        prop.add_to(spec, body)
    return spec.compile()


def _draw(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, corners: np.ndarray, rgb: Iterable[float], **pose: list
) -> None:
    """Add the convex hull of `corners`, (point, xyz), as a geom that is drawn and does not collide."""
    spec.add_mesh(name=name, uservert=corners.ravel())
    body.add_geom(spec.find_default("drawn"), meshname=name, rgba=[*rgb, 1], **pose)


@cache
def _circle(count: int) -> np.ndarray:
    """(count, xy), evenly spaced on the unit circle."""
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def _unit_sphere() -> np.ndarray:
    """(point, xyz): rings of latitude, and the two poles."""
    _, *latitudes, _ = np.linspace(-np.pi / 2, np.pi / 2, _SPHERE_RINGS + 2)
    points = []
    for latitude in latitudes:
        for x, y in _circle(_SPHERE_MERIDIANS) * np.cos(latitude):
            points.append((x, y, np.sin(latitude)))
    return np.array([*points, (0, 0, -1), (0, 0, 1)])


def _prism(outline: np.ndarray, bottom_m: float, top_m: float) -> np.ndarray:
    """(2 * corner, xyz), from an outline of (corner, xy)."""
    return np.array([(x, y, z) for (x, y), z in product(outline, (bottom_m, top_m))])
