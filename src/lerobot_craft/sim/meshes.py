"""What the cameras draw: triangles and textures, simple or in full."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.ndimage import gaussian_filter

from lerobot_craft.sim.scene import DRAWN_GROUP

TEXELS = 512
"""Along a metre, after which a texture repeats."""
_ROOM_GROUP = 2
_ARM_ROOT = 1  # The first body after the world.
_PACKED_UNIT_M = 1e-5
_TEXTURED = ("table", "floor", "wall")


class Meshes(NamedTuple):
    frames: np.ndarray  # (part,) a geom's id, or the number of geoms plus a body's id.
    starts: np.ndarray  # (part + 1, 2) where each part's vertices and triangles start.
    vertices: np.ndarray  # (vertex, xyz) in the part's frame.
    faces: np.ndarray  # (triangle, 3) of the part's vertices, anticlockwise from outside.
    normals: np.ndarray  # (triangle, xyz)
    colours: np.ndarray  # (part, rgb) from 0 to 255.
    textures: np.ndarray  # (part,) counted from 1, or 0 for none.


@cache
def meshes(model: mujoco.MjModel, full: bool, arm_file: Path | None) -> Meshes:
    """Simple: the arm as convex shapes, and flat colours. Full: its visual meshes, a room, and textures.

    `arm_file` replaces the arm that the model draws. It has each part's body, colour, faces, and points in that body's
    frame; the scripts in `tools` write it.
    """
    drawn = model.geom_group == DRAWN_GROUP
    if arm_file:
        drawn &= model.body_rootid[model.geom_bodyid] != _ARM_ROOT
    if full:
        drawn |= model.geom_group == _ROOM_GROUP
    parts = []
    for geom, mesh in zip(np.flatnonzero(drawn), model.geom_dataid[drawn], strict=True):
        faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
        name = model.mesh(mesh).name
        texture = _TEXTURED.index(name) + 1 if full and name in _TEXTURED else 0
        points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        parts.append((geom, points, faces, model.geom_rgba[geom, :3], texture))
    if arm_file:
        with np.load(arm_file) as arm:
            for n, (body, colour) in enumerate(zip(arm["bodies"], arm["colours"], strict=True)):
                frame = model.ngeom + model.body(str(body)).id
                parts.append((frame, arm[f"points_{n}"] * _PACKED_UNIT_M, arm[f"faces_{n}"], colour, 0))
    frames, vertices, triangles, colours, numbers = zip(*parts, strict=True)
    corners = np.concatenate([v[t] for v, t in zip(vertices, triangles, strict=True)], dtype=np.float64)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-20)
    return Meshes(
        np.array(frames),
        np.cumsum([(0, 0), *zip(map(len, vertices), map(len, triangles), strict=True)], axis=0),
        np.concatenate(vertices, dtype=np.float64),
        np.concatenate(triangles).astype(np.uint32),
        normals,
        np.array(colours, np.float32) * 255,
        np.array(numbers),
    )


@cache
def textures() -> np.ndarray:
    """(texture, texel, texel) brightness from 0 to 256: wood, tiles and plaster."""
    white = np.random.default_rng(0).normal(size=(TEXELS, TEXELS))

    def noise(*blur: float) -> np.ndarray:
        blurred = gaussian_filter(white, blur, mode="wrap")
        return blurred / blurred.std()

    across = np.arange(TEXELS)
    rings = np.sin(2 * np.pi * 24 * across[:, None] / TEXELS + 2.5 * noise(14, 60))
    wood = 0.89 + 0.04 * rings + 0.03 * noise(0.8, 20)
    joint = across % (TEXELS // 2) < 4
    tiles = np.where(joint | joint[:, None], 0.6, 0.92 + 0.02 * noise(6, 6))
    return (np.clip([wood, tiles, 0.94 + 0.015 * noise(2, 2)], 0, 1) * 256).astype(np.int32)
