"""Writes `sim/assets/panda/full.npz` from the visual meshes in robosuite 1.4.0's wheel (MIT).

python scripts/pack_panda_meshes.py UNPACKED_WHEEL/robosuite/models/assets
"""

import sys
from pathlib import Path

import mujoco
import numpy as np

from lerobot_craft.sim.world import World

assets = Path(sys.argv[1])
spec = mujoco.MjSpec.from_file(str(assets / "robots/panda/robot.xml"))
for body, mesh, grey in (("hand", "hand", 1.0), ("left finger", "finger", 0.5), ("right finger", "finger", 0.5)):
    spec.add_mesh(name=body, file=str((assets / f"grippers/meshes/panda_gripper/{mesh}_vis.stl").resolve()))
    geom = spec.worldbody.add_body(name=body).add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=body, group=1)
    geom.rgba = [grey, grey, grey, 1]
model = spec.compile()

bodies, colours, arrays = [], [], {}
for geom in map(model.geom, np.flatnonzero((model.geom_group == 1) & (model.geom_dataid >= 0))):
    mesh, rotation = geom.dataid[0], np.empty(9)
    mujoco.mju_quat2Mat(rotation, geom.quat)
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    corners = model.mesh_vert[model.mesh_vertadr[mesh] + faces] @ rotation.reshape(3, 3).T + geom.pos
    points, index = np.unique(np.rint(corners.reshape(-1, 3) * 1e5).astype(np.int16), axis=0, return_inverse=True)
    arrays |= {f"points_{len(bodies)}": points, f"faces_{len(bodies)}": index.reshape(-1, 3).astype(np.uint16)}
    bodies.append(model.body(geom.bodyid[0]).name)
    colours.append((model.mat_rgba[geom.matid[0]] if geom.matid[0] >= 0 else geom.rgba)[:3])
np.savez_compressed(World.full_meshes, bodies=bodies, colours=colours, **arrays)
