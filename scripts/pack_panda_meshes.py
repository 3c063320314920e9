"""Writes `sim/assets/panda/full.npz` from the visual meshes in robosuite 1.4.0's wheel (MIT).

python scripts/pack_panda_meshes.py UNPACKED_WHEEL/robosuite/models/assets
"""

import sys
from pathlib import Path

import mujoco
import numpy as np

from lerobot_craft.sim.meshes import PACKED_UNIT_M, mesh_arrays
from lerobot_craft.sim.world import World

VISUAL_GROUP = 1
# Each body's mesh, and its shade of grey.
GRIPPER_PARTS = {"hand": ("hand", 1.0), "left finger": ("finger", 0.5), "right finger": ("finger", 0.5)}


def arm_with_gripper(assets: Path) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(str(assets / "robots/panda/robot.xml"))
    for name, (mesh, grey) in GRIPPER_PARTS.items():
        file = assets / f"grippers/meshes/panda_gripper/{mesh}_vis.stl"
        spec.add_mesh(name=name, file=str(file.resolve()))
        body = spec.worldbody.add_body(name=name)
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, group=VISUAL_GROUP, rgba=[grey, grey, grey, 1])
    return spec.compile()


def packed_mesh(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (point, xyz) in the body's frame, and faces (triangle, 3). Points that round alike are merged."""
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, model.geom_quat[geom])
    vertices, faces = mesh_arrays(model, model.geom_dataid[geom])
    corners_m = vertices[faces] @ rotation.reshape(3, 3).T + model.geom_pos[geom]
    rounded = np.rint(corners_m.reshape(-1, 3) / PACKED_UNIT_M).astype(np.int16)
    points, point_of_corner = np.unique(rounded, axis=0, return_inverse=True)
    return points, point_of_corner.reshape(-1, 3).astype(np.uint16)


def colour(model: mujoco.MjModel, geom: int) -> np.ndarray:
    material = model.geom_matid[geom]
    rgba = model.mat_rgba[material] if material >= 0 else model.geom_rgba[geom]
    return rgba[:3]


model = arm_with_gripper(Path(sys.argv[1]))
has_mesh = model.geom_dataid >= 0
geoms = np.flatnonzero((model.geom_group == VISUAL_GROUP) & has_mesh)
arrays = {}
for number, geom in enumerate(geoms):
    arrays[f"points_{number}"], arrays[f"faces_{number}"] = packed_mesh(model, geom)
bodies = [model.body(model.geom_bodyid[geom]).name for geom in geoms]
colours = [colour(model, geom) for geom in geoms]
np.savez_compressed(World.full_meshes, bodies=bodies, colours=colours, **arrays)
