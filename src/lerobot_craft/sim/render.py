"""Cameras without OpenGL: a small rasteriser over MuJoCo's meshes and poses.

One renderer on every machine means that a policy sees the same pixels wherever it is trained or run.
"""

from functools import cache
from typing import Literal

import mujoco
import numpy as np

from lerobot_craft.sim.meshes import meshes, textures
from lerobot_craft.sim.rasteriser import apply_textures, average_samples, rasterise
from lerobot_craft.sim.world import World

RENDERER_VERSION = 1
"""Recorded with datasets and results. Raise it when the pixels change."""

VIEW_SIZE = 320
_FULL_FROM_PX = 128

type Detail = Literal["simple", "full"]


def meshes_at(size: int) -> Detail:
    """Which meshes a picture of this width shows. The width alone decides, so a policy sees what it learned from."""
    return "full" if size >= _FULL_FROM_PX else "simple"


def render(world: World, camera: str, size: int, detail: Detail | None = None) -> np.ndarray:
    """(height, size, 3) uint8, in the shape and orientation of the robot's own cameras."""
    height, width = world.image_shape(size)
    image = _mirrored_image(world, camera, height, width, detail or meshes_at(size))
    return image if world.mirrored else _flipped(image)


def view(world: World, camera: str | None = None) -> np.ndarray:
    """The scene for a person to watch: large, square and not mirrored. (size, size, 3) uint8."""
    return _flipped(_mirrored_image(world, camera or world.viewer, VIEW_SIZE, VIEW_SIZE, "full"))


def _flipped(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.fliplr(image))


def _mirrored_image(world: World, camera: str, height: int, width: int, detail: Detail) -> np.ndarray:
    data = world.data
    camera_id, intrinsics = _lens(world.model, camera, height, width)
    eye = data.cam_xpos[camera_id]
    projection = intrinsics @ data.cam_xmat[camera_id].reshape(3, 3).T
    full = detail == "full"
    arm_file = world.full_meshes if full else world.simple_meshes
    drawn = meshes(world.model, full, arm_file)
    positions = np.concatenate([data.geom_xpos, data.xpos])  # Geoms and then bodies, as `Meshes.frames` counts them.
    rotations = np.concatenate([data.geom_xmat, data.xmat])
    samples, nearness = rasterise(*drawn, positions, rotations, eye, projection, (2 * height, 2 * width))
    if full:
        apply_textures(samples, nearness, eye, np.linalg.inv(projection), textures())
    return average_samples(samples)


@cache
def _lens(model: mujoco.MjModel, camera: str, height: int, width: int) -> tuple[int, np.ndarray]:
    """The camera's id, and the (3, 3) map from its frame to (column * depth, row * depth, depth).

    Rows and columns count samples, of which there are twice as many as pixels each way. The camera looks along its -z.
    """
    camera_id = model.camera(camera).id
    focal_length = height / np.tan(np.radians(model.cam_fovy[camera_id]) / 2)
    centre_column = width - 0.5
    centre_row = height - 0.5
    intrinsics = np.array([[-focal_length, 0, -centre_column], [0, -focal_length, -centre_row], [0, 0, -1]])
    return camera_id, intrinsics
