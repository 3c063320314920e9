"""Cameras without OpenGL: a small rasteriser over MuJoCo's meshes and poses.

One renderer on every machine means that a policy sees the same pixels wherever it is trained or run.
"""

from functools import cache
from typing import Literal

import mujoco
import numpy as np
from numba import njit

from lerobot_craft.sim.meshes import TEXELS, meshes, textures
from lerobot_craft.sim.world import World

RENDERER_VERSION = 1
"""Recorded with datasets and results. Raise it when the pixels change."""

VIEW_SIZE = 320
_FULL_FROM_PX = 128
_LIGHT = np.array([0.36, 0.17, 0.917])
_BACKGROUND = (40, 44, 52)


type Detail = Literal["simple", "full"]


def meshes_at(size: int) -> Detail:
    """The size alone decides, so that no policy can be shown other pictures than those that it learned from."""
    return "full" if size >= _FULL_FROM_PX else "simple"


def render(world: World, camera: str, size: int, detail: Detail | None = None) -> np.ndarray:
    """(height, size, 3) uint8, in the shape and orientation of the robot's own cameras."""
    image = _mirrored_image(world, camera, *world.image_shape(size), detail or meshes_at(size))
    return image if world.mirrored else _flipped(image)


def view(world: World, camera: str | None = None) -> np.ndarray:
    """The scene for a person to watch: large, square and not mirrored."""
    return _flipped(_mirrored_image(world, camera or world.viewer, VIEW_SIZE, VIEW_SIZE, "full"))


def _flipped(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(image[:, ::-1])


def _mirrored_image(world: World, camera: str, height: int, width: int, detail: Detail) -> np.ndarray:
    model, data = world.model, world.data
    index, intrinsics = _lens(model, camera, height, width)
    projection = intrinsics @ data.cam_xmat[index].reshape(3, 3).T
    eye = data.cam_xpos[index]
    full = detail == "full"
    drawn = meshes(model, full, world.full_meshes if full else world.simple_meshes)
    poses = np.concatenate([data.geom_xpos, data.xpos]), np.concatenate([data.geom_xmat, data.xmat])
    samples, nearness = _rasterise(*drawn, *poses, eye, projection, (2 * height, 2 * width))
    if full:
        _texture(samples, nearness, eye, np.linalg.inv(projection), textures())
    return _average(samples)


@cache
def _lens(model: mujoco.MjModel, camera: str, height: int, width: int) -> tuple[int, np.ndarray]:
    """The camera's id, and the map from its frame to (column * depth, row * depth, depth). It looks along its -z."""
    index = model.camera(camera).id
    focal_px = height / np.tan(np.radians(model.cam_fovy[index]) / 2)  # At twice the size: four samples a pixel.
    return index, np.array([[-focal_px, 0, 0.5 - width], [0, -focal_px, 0.5 - height], [0, 0, -1]])


@njit(cache=True, nogil=True, error_model="numpy")
def _rasterise(
    frames: np.ndarray,
    starts: np.ndarray,
    vertices: np.ndarray,
    faces: np.ndarray,
    normals: np.ndarray,
    colours: np.ndarray,
    texture_numbers: np.ndarray,
    positions: np.ndarray,
    rotations: np.ndarray,
    eye: np.ndarray,
    projection: np.ndarray,
    shape: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Flat-shaded triangles. For each sample, its texture's number and colour in four bytes, and 1 / depth."""
    image = np.full(shape, _BACKGROUND[0] << 16 | _BACKGROUND[1] << 8 | _BACKGROUND[2], np.int32)
    nearness = np.zeros(shape, np.float32)
    matrix, shift, light = np.empty((3, 3)), np.empty(3), np.empty(3)
    points, edges = np.empty((3, 3)), np.empty((3, 3))
    most = (starts[1:, 0] - starts[:-1, 0]).max()
    projected, boxes = np.empty((most, 3)), np.empty((most, 4), np.int16)
    for g in range(len(frames)):
        rotation, position = rotations[frames[g]], positions[frames[g]]
        matrix[:], shift[:], light[:] = 0, 0, 0
        for i in range(3):
            for k in range(3):
                shift[i] += projection[i, k] * (position[k] - eye[k])
                light[i] += rotation[3 * k + i] * _LIGHT[k]
                for j in range(3):
                    matrix[i, j] += projection[i, k] * rotation[3 * k + j]
        if not _project(vertices[starts[g, 0] : starts[g + 1, 0]], matrix, shift, shape, projected, boxes):
            continue
        for t in range(starts[g, 1], starts[g + 1, 1]):
            a, b, c = faces[t, 0], faces[t, 1], faces[t, 2]
            top, bottom = min(boxes[a, 0], boxes[b, 0], boxes[c, 0]), max(boxes[a, 1], boxes[b, 1], boxes[c, 1])
            left, right = min(boxes[a, 2], boxes[b, 2], boxes[c, 2]), max(boxes[a, 3], boxes[b, 3], boxes[c, 3])
            if (top > bottom) | (left > right):
                continue  # Out of sight, or between the samples, as most small triangles are.
            for i in range(3):
                points[0, i], points[1, i], points[2, i] = projected[a, i], projected[b, i], projected[c, i]
            facing = normals[t, 0] * light[0] + normals[t, 1] * light[1] + normals[t, 2] * light[2]
            shade = 0.7 + 0.3 * facing
            colour = int(colours[g, 0] * shade) << 16 | int(colours[g, 1] * shade) << 8 | int(colours[g, 2] * shade)
            _fill(image, nearness, points, edges, top, bottom, texture_numbers[g] << 24 | colour)
    return image, nearness


@njit(cache=True, error_model="numpy", inline="always")
def _project(
    vertices: np.ndarray,
    matrix: np.ndarray,
    shift: np.ndarray,
    shape: tuple[int, int],
    projected: np.ndarray,
    boxes: np.ndarray,
) -> bool:
    """Fill `projected`, and `boxes` with the rows and columns next to each vertex. Says whether any is in front.

    A vertex behind the camera may stretch its triangles anywhere, so its box is the whole image.
    """
    in_front = False
    for v in range(len(vertices)):
        x, y, z = vertices[v, 0], vertices[v, 1], vertices[v, 2]
        for i in range(3):
            projected[v, i] = matrix[i, 0] * x + matrix[i, 1] * y + matrix[i, 2] * z + shift[i]
        ahead = projected[v, 2] > 0
        in_front |= ahead
        for i in range(2):
            at = min(max(projected[v, 1 - i] / projected[v, 2], -1.0), shape[i])
            boxes[v, 2 * i] = max(np.ceil(at), 0) if ahead else 0
            boxes[v, 2 * i + 1] = min(np.floor(at), shape[i] - 1) if ahead else shape[i] - 1
    return in_front


@njit(cache=True, nogil=True, error_model="numpy")
def _texture(image: np.ndarray, nearness: np.ndarray, eye: np.ndarray, rays: np.ndarray, texels: np.ndarray) -> None:
    """Darken each textured sample by where it lies in the world. Only fixed, level or upright surfaces have one."""
    for row in range(len(image)):
        for column in range(image.shape[1]):
            packed = image[row, column]
            number = packed >> 24
            if number > 0:
                depth = 1 / nearness[row, column]
                x = eye[0] + depth * (rays[0, 0] * column + rays[0, 1] * row + rays[0, 2])
                y = eye[1] + depth * (rays[1, 0] * column + rays[1, 1] * row + rays[1, 2])
                z = eye[2] + depth * (rays[2, 0] * column + rays[2, 1] * row + rays[2, 2])
                light = texels[number - 1, int((x + z + 16) * TEXELS) % TEXELS, int((y + 16) * TEXELS) % TEXELS]
                red_and_blue, green = (packed & 0xFF00FF) * light >> 8, (packed & 0xFF00) * light >> 8
                image[row, column] = red_and_blue & 0xFF00FF | green & 0xFF00


@njit(cache=True, error_model="numpy", inline="always")
def _fill(
    image: np.ndarray, nearness: np.ndarray, points: np.ndarray, edges: np.ndarray, top: int, bottom: int, colour: int
) -> None:
    """Draw one triangle. In homogeneous coordinates a triangle that passes behind the camera needs no clipping.

    Each row of `edges` is linear in (column, row, 1) and positive inside; together they sum to `volume / depth`.
    """
    for v in range(3):
        a, b = (v + 1) % 3, (v + 2) % 3
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            edges[v, i] = points[a, j] * points[b, k] - points[a, k] * points[b, j]
    volume = edges[0, 0] * points[0, 0] + edges[0, 1] * points[0, 1] + edges[0, 2] * points[0, 2]
    if volume <= 1e-12 or max(points[0, 2], points[1, 2], points[2, 2]) <= 0:
        return  # Seen from the back, or wholly behind the camera.
    last = image.shape[1] - 1.0
    slope = np.float32((edges[0, 0] + edges[1, 0] + edges[2, 0]) / volume)
    for row in range(top, bottom + 1):
        left, right, total = 0.0, last, 0.0
        for v in range(3):
            value = edges[v, 1] * row + edges[v, 2]
            total += value
            if edges[v, 0] > 0:
                left = max(left, -value / edges[v, 0])
            elif edges[v, 0] < 0:
                right = min(right, -value / edges[v, 0])
            elif value < 0:
                right = -1.0
        if left > right:
            continue
        start = np.float32(total / volume)
        for column in range(np.uint32(np.ceil(left)), np.uint32(right + 1)):
            near = start + slope * np.float32(column)
            if near > nearness[row, column]:
                nearness[row, column] = near
                image[row, column] = colour


@njit(cache=True, nogil=True)
def _average(samples: np.ndarray) -> np.ndarray:
    image = np.empty((samples.shape[0] // 2, samples.shape[1] // 2, 3), np.uint8)
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            a, b = samples[2 * row, 2 * column], samples[2 * row, 2 * column + 1]
            c, d = samples[2 * row + 1, 2 * column], samples[2 * row + 1, 2 * column + 1]
            for channel in range(3):
                s = 16 - 8 * channel
                image[row, column, channel] = ((a >> s & 255) + (b >> s & 255) + (c >> s & 255) + (d >> s & 255)) >> 2
    return image
