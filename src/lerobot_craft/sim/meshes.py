"""What the cameras draw: triangles and textures, simple or in full."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.ndimage import gaussian_filter

from lerobot_craft.sim.scene import DRAWN_GROUP

TEXELS = 512
"""Along a metre, after which a texture repeats."""
PACKED_UNIT_M = 1e-5
"""The unit of the points in an arm's file, which are 16-bit integers."""
_ROOM_GROUP = 2
_ARM_ROOT = 1  # The first body after the world.
_TEXTURED = ("table", "floor", "wall")
_NO_TEXTURE = 0
_SHORTEST_NORMAL = 1e-20  # A triangle with no area has none.
_FULL_BRIGHTNESS = 256
_WOOD_RINGS_PER_M = 24
_TILE_TEXELS = TEXELS // 2
_GROUT_TEXELS = 4


class Meshes(NamedTuple):
    """Every part of a scene, in the flat arrays that the rasteriser takes."""

    frames: np.ndarray  # (part,) a geom's id, or the number of geoms plus a body's id.
    starts: np.ndarray  # (part + 1, 2) where each part's vertices and triangles start.
    vertices: np.ndarray  # (vertex, xyz) in the part's frame.
    faces: np.ndarray  # (triangle, 3) of the part's vertices, anticlockwise from outside.
    normals: np.ndarray  # (triangle, xyz)
    colours: np.ndarray  # (part, rgb) from 0 to 255.
    textures: np.ndarray  # (part,) counted from 1, or 0 for none.


class _Part(NamedTuple):
    """A rigid piece in one colour. The fields mean what they do in `Meshes`, but `rgb` is from 0 to 1."""

    frame: int
    vertices: np.ndarray
    faces: np.ndarray
    rgb: np.ndarray
    texture: int


@cache
def meshes(model: mujoco.MjModel, full: bool, arm_file: Path | None) -> Meshes:
    """Simple: the arm as convex shapes, and flat colours. Full: its visual meshes, a room, and textures.

    `arm_file` replaces the arm that the model draws. It has each part's body, colour, faces, and points in that body's
    frame; `scripts/pack_*_meshes.py` write it.
    """
    parts = list(_model_parts(model, full, with_arm=arm_file is None))
    if arm_file is not None:
        parts.extend(_arm_parts(model, arm_file))
    sizes = [(len(part.vertices), len(part.faces)) for part in parts]
    corners = np.concatenate([part.vertices[part.faces] for part in parts], dtype=np.float64)
    return Meshes(
        frames=np.array([part.frame for part in parts]),
        starts=np.cumsum([(0, 0), *sizes], axis=0),
        vertices=np.concatenate([part.vertices for part in parts], dtype=np.float64),
        faces=np.concatenate([part.faces for part in parts]).astype(np.uint32),
        normals=_unit_normals(corners),
        colours=np.array([part.rgb for part in parts], np.float32) * 255,
        textures=np.array([part.texture for part in parts]),
    )


def mesh_arrays(model: mujoco.MjModel, mesh: int) -> tuple[np.ndarray, np.ndarray]:
    """The vertices (vertex, xyz) and the faces (triangle, 3) of one of the model's meshes."""
    first_vertex = model.mesh_vertadr[mesh]
    first_face = model.mesh_faceadr[mesh]
    vertices = model.mesh_vert[first_vertex : first_vertex + model.mesh_vertnum[mesh]]
    faces = model.mesh_face[first_face : first_face + model.mesh_facenum[mesh]]
    return vertices, faces


def _model_parts(model: mujoco.MjModel, full: bool, with_arm: bool) -> Iterator[_Part]:
    drawn = model.geom_group == DRAWN_GROUP
    if not with_arm:
        drawn &= model.body_rootid[model.geom_bodyid] != _ARM_ROOT
    if full:
        drawn |= model.geom_group == _ROOM_GROUP
    for geom in np.flatnonzero(drawn).tolist():
        mesh = model.geom_dataid[geom]
        name = model.mesh(mesh).name
        texture = _TEXTURED.index(name) + 1 if full and name in _TEXTURED else _NO_TEXTURE
        vertices, faces = mesh_arrays(model, mesh)
        yield _Part(geom, vertices, faces, model.geom_rgba[geom, :3], texture)


def _arm_parts(model: mujoco.MjModel, file: Path) -> Iterator[_Part]:
    with np.load(file) as arm:
        for number, (body, rgb) in enumerate(zip(arm["bodies"], arm["colours"], strict=True)):
            frame = model.ngeom + model.body(str(body)).id
            vertices = arm[f"points_{number}"] * PACKED_UNIT_M
            yield _Part(frame, vertices, arm[f"faces_{number}"], rgb, _NO_TEXTURE)


def _unit_normals(corners: np.ndarray) -> np.ndarray:
    """(triangle, xyz), from corners of (triangle, 3, xyz)."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(_SHORTEST_NORMAL)


@cache
def textures() -> np.ndarray:
    """(texture, texel, texel) brightness from 0 to 256: wood, tiles and plaster, in the order of `_TEXTURED`.

    Each is a mean brightness plus some noise. The numbers were chosen by eye.
    """
    white_noise = np.random.default_rng(0).normal(size=(TEXELS, TEXELS))

    def noise(blur_texels: tuple[float, float]) -> np.ndarray:
        blurred = gaussian_filter(white_noise, blur_texels, mode="wrap")
        return blurred / blurred.std()

    across = np.arange(TEXELS)
    ring_phase = 2 * np.pi * _WOOD_RINGS_PER_M * across[:, None] / TEXELS
    rings = np.sin(ring_phase + 2.5 * noise(blur_texels=(14, 60)))
    grain = noise(blur_texels=(0.8, 20))
    wood = 0.89 + 0.04 * rings + 0.03 * grain

    between_tiles = across % _TILE_TEXELS < _GROUT_TEXELS
    is_grout = between_tiles | between_tiles[:, None]
    tiles = np.where(is_grout, 0.6, 0.92 + 0.02 * noise(blur_texels=(6, 6)))

    plaster = 0.94 + 0.015 * noise(blur_texels=(2, 2))
    return (np.clip([wood, tiles, plaster], 0, 1) * _FULL_BRIGHTNESS).astype(np.int32)
