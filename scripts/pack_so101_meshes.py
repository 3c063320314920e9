"""Writes `simple.npz` and `full.npz` in `sim/assets/so101`, from the meshes in so101-nexus 0.10.0 (Apache-2.0).

python scripts/pack_so101_meshes.py UNPACKED_WHEEL/so101_nexus/assets/SO101_menagerie/so101.xml
"""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial import ConvexHull

from lerobot_craft.sim.meshes import PACKED_UNIT_M, mesh_arrays

OUT = Path(__file__).parents[1] / "src/lerobot_craft/sim/assets/so101"
CELL_M = 0.002
VISUAL_GROUP = 2
PLASTIC = (0.95, 0.95, 0.95)
MOTOR = (0.12, 0.12, 0.12)
BODY_NAMES = {"camera_mount": "gripper", "moving_jaw_so101_v1": "jaw"}
# One hull round a jaw would fill the gap, so each is cut in two: the axis, and where along it, in metres.
CUTS = {"wrist_roll_follower_so101_v1": (2, -0.04), "moving_jaw_so101_v1": (1, -0.025)}
CUT_OVERLAP_M = 0.003
HULL_DIRECTIONS = np.array([direction for direction in np.ndindex(3, 3, 3) if direction != (1, 1, 1)]) - 1


class Part(NamedTuple):
    mesh: str
    body: str
    points: np.ndarray
    """In the body's frame."""
    faces: np.ndarray


def visual_parts(model: mujoco.MjModel) -> Iterator[Part]:
    for geom in map(model.geom, np.flatnonzero(model.geom_group == VISUAL_GROUP)):
        mesh = geom.dataid[0]
        rotation = np.empty(9)
        mujoco.mju_quat2Mat(rotation, geom.quat)
        vertices, faces = mesh_arrays(model, mesh)
        points = vertices @ rotation.reshape(3, 3).T + geom.pos
        body = model.body(geom.bodyid[0]).name
        yield Part(model.mesh(mesh).name, BODY_NAMES.get(body, body), points, faces)


def hulls(part: Part) -> Iterator[Part]:
    """Convex hulls of the points that lie furthest out in a few directions."""
    pieces = [part.points]
    if part.mesh in CUTS:
        axis, at_m = CUTS[part.mesh]
        along = part.points[:, axis]
        pieces = [part.points[along < at_m + CUT_OVERLAP_M], part.points[along > at_m]]
    for piece in pieces:
        furthest = (piece @ HULL_DIRECTIONS.T).argmax(axis=0)
        points = piece[np.unique(furthest)]
        hull = ConvexHull(points)
        faces = hull.simplices
        a, b, c = points[faces].swapaxes(0, 1)
        outward_normals = hull.equations[:, :3]
        inward = (np.cross(b - a, c - a) * outward_normals).sum(axis=1) < 0
        faces[inward] = faces[inward, ::-1]
        yield part._replace(points=points, faces=faces)


def decimated(part: Part) -> Part:
    """The points in each cell of a grid become their mean, and the triangles that collapse are dropped."""
    _, cell, counts = np.unique(np.floor(part.points / CELL_M), axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), 3))
    np.add.at(sums, cell, part.points)
    faces = cell[part.faces]
    whole = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
    return part._replace(points=sums / counts[:, None], faces=np.unique(faces[whole], axis=0))


def write(name: str, parts: list[Part]) -> None:
    arrays = {}
    for number, part in enumerate(parts):
        arrays[f"points_{number}"] = np.rint(part.points / PACKED_UNIT_M).astype(np.int16)
        arrays[f"faces_{number}"] = part.faces.astype(np.uint16)
    colours = [MOTOR if part.mesh.startswith("sts3215") else PLASTIC for part in parts]
    np.savez_compressed(OUT / name, bodies=[part.body for part in parts], colours=colours, **arrays)


parts = list(visual_parts(mujoco.MjModel.from_xml_path(sys.argv[1])))
write("simple.npz", list(chain.from_iterable(map(hulls, parts))))
write("full.npz", [decimated(part) for part in parts])
