"""Filling an image with flat-shaded triangles, in loops that Numba compiles.

The image has 2 x 2 samples for each pixel. A sample is one int32, whose bytes from the highest down are the number of
its texture, red, green and blue. Beside it is kept its nearness, which is 1 / depth.

A projected point is (column * depth, row * depth, depth). In these homogeneous coordinates, a triangle that passes
behind the camera needs no clipping.

The small matrix products are written as loops over arrays that are allocated once. NumPy calls would cost more than the
arithmetic, and any other order of the sums would change the pixels.
"""

import numpy as np
from numba import njit

from lerobot_craft.sim.meshes import TEXELS

_LIGHT = np.array([0.36, 0.17, 0.917])  # The direction to it, in the world frame.
_AMBIENT = 0.7
_DIRECT = 0.3
_BACKGROUND_RGB = (40, 44, 52)

_TEXTURE_SHIFT = 24
_RED_SHIFT = 16
_GREEN_SHIFT = 8
_BYTE = 0xFF
_RED_AND_BLUE = 0xFF00FF
_GREEN = 0x00FF00
_BRIGHTNESS_BITS = 8  # A texel of 256 leaves a colour as it is.
_TEXTURE_OFFSET_M = 16  # Makes every coordinate in the room positive, so that `int` rounds them all downward.
_EDGE_ON_VOLUME = 1e-12

# The columns of `Meshes.starts`.
_VERTEX = 0
_TRIANGLE = 1
# The last coordinate of a projected point.
_DEPTH = 2
# The columns of `boxes`.
_TOP = 0
_BOTTOM = 1
_LEFT = 2
_RIGHT = 3

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_inlined = njit(cache=True, error_model="numpy", inline="always")


@_compiled
def rasterise(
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
    """The samples and their nearness, each of `shape` (row, column).

    The first seven arguments are the fields of `Meshes`. `positions` (frame, 3) and `rotations` (frame, 9) place the
    parts in the world. `projection` (3, 3) takes an offset from `eye` (3,) to a projected point.
    """
    red, green, blue = _BACKGROUND_RGB
    samples = np.full(shape, _packed(0, red, green, blue), np.int32)
    nearness = np.zeros(shape, np.float32)

    matrix = np.empty((3, 3))
    shift = np.empty(3)
    light = np.empty(3)
    corners = np.empty((3, 3))
    edges = np.empty((3, 3))
    most_vertices = (starts[1:, _VERTEX] - starts[:-1, _VERTEX]).max()
    projected = np.empty((most_vertices, 3))
    boxes = np.empty((most_vertices, 4), np.int16)

    for part in range(len(frames)):
        frame = frames[part]
        _into_part_frame(positions[frame], rotations[frame], eye, projection, matrix, shift, light)
        part_vertices = vertices[starts[part, _VERTEX] : starts[part + 1, _VERTEX]]
        any_in_front = _project(part_vertices, matrix, shift, shape, projected, boxes)
        if not any_in_front:
            continue
        for triangle in range(starts[part, _TRIANGLE], starts[part + 1, _TRIANGLE]):
            a = faces[triangle, 0]
            b = faces[triangle, 1]
            c = faces[triangle, 2]
            top = min(boxes[a, _TOP], boxes[b, _TOP], boxes[c, _TOP])
            bottom = max(boxes[a, _BOTTOM], boxes[b, _BOTTOM], boxes[c, _BOTTOM])
            left = min(boxes[a, _LEFT], boxes[b, _LEFT], boxes[c, _LEFT])
            right = max(boxes[a, _RIGHT], boxes[b, _RIGHT], boxes[c, _RIGHT])
            if (top > bottom) | (left > right):
                continue  # Out of sight, or between the samples, as most small triangles are.
            for i in range(3):
                corners[0, i] = projected[a, i]
                corners[1, i] = projected[b, i]
                corners[2, i] = projected[c, i]
            facing = normals[triangle, 0] * light[0] + normals[triangle, 1] * light[1] + normals[triangle, 2] * light[2]
            shade = _AMBIENT + _DIRECT * facing
            colour = _packed(
                texture_numbers[part], colours[part, 0] * shade, colours[part, 1] * shade, colours[part, 2] * shade
            )
            _fill(samples, nearness, corners, edges, top, bottom, colour)
    return samples, nearness


@_inlined
def _packed(texture: int, red: float, green: float, blue: float) -> int:
    return texture << _TEXTURE_SHIFT | int(red) << _RED_SHIFT | int(green) << _GREEN_SHIFT | int(blue)


@_inlined
def _into_part_frame(
    position: np.ndarray,
    rotation: np.ndarray,
    eye: np.ndarray,
    projection: np.ndarray,
    matrix: np.ndarray,
    shift: np.ndarray,
    light: np.ndarray,
) -> None:
    """Fill the last three arguments, so that a vertex of the part projects to `matrix @ vertex + shift`.

    matrix = projection @ rotation
    shift = projection @ (position - eye)
    light = rotation.T @ _LIGHT
    """
    matrix[:] = 0
    shift[:] = 0
    light[:] = 0
    for i in range(3):
        for k in range(3):
            shift[i] += projection[i, k] * (position[k] - eye[k])
            light[i] += rotation[3 * k + i] * _LIGHT[k]
            for j in range(3):
                matrix[i, j] += projection[i, k] * rotation[3 * k + j]


@_inlined
def _project(
    vertices: np.ndarray,
    matrix: np.ndarray,
    shift: np.ndarray,
    shape: tuple[int, int],
    projected: np.ndarray,
    boxes: np.ndarray,
) -> bool:
    """Fill `projected` (vertex, 3) and `boxes` (vertex, 4), and say whether any vertex is in front of the camera.

    A vertex's box holds the first row and column at or after it, and the last at or before it. A triangle covers no
    sample outside the union of its vertices' boxes.
    """
    rows, columns = shape
    any_in_front = False
    for vertex in range(len(vertices)):
        x = vertices[vertex, 0]
        y = vertices[vertex, 1]
        z = vertices[vertex, 2]
        for i in range(3):
            projected[vertex, i] = matrix[i, 0] * x + matrix[i, 1] * y + matrix[i, 2] * z + shift[i]
        depth = projected[vertex, _DEPTH]
        in_front = depth > 0
        any_in_front |= in_front
        column = min(max(projected[vertex, 0] / depth, -1.0), columns)
        row = min(max(projected[vertex, 1] / depth, -1.0), rows)
        # A vertex behind the camera may stretch its triangles anywhere, so its box is the whole image.
        boxes[vertex, _TOP] = max(np.ceil(row), 0) if in_front else 0
        boxes[vertex, _BOTTOM] = min(np.floor(row), rows - 1) if in_front else rows - 1
        boxes[vertex, _LEFT] = max(np.ceil(column), 0) if in_front else 0
        boxes[vertex, _RIGHT] = min(np.floor(column), columns - 1) if in_front else columns - 1
    return any_in_front


@_inlined
def _fill(
    samples: np.ndarray,
    nearness: np.ndarray,
    corners: np.ndarray,
    edges: np.ndarray,
    top: int,
    bottom: int,
    colour: int,
) -> None:
    """Draw the triangle whose projected `corners` are (corner, 3), in the rows from `top` to `bottom`.

    Each row of `edges` (corner, 3) becomes the cross product of the other two corners. Its dot product with
    (column, row, 1) is positive inside the triangle, and the three such products sum to `volume / depth`.
    """
    for corner in range(3):
        a = (corner + 1) % 3
        b = (corner + 2) % 3
        for i in range(3):
            j = (i + 1) % 3
            k = (i + 2) % 3
            edges[corner, i] = corners[a, j] * corners[b, k] - corners[a, k] * corners[b, j]
    volume = edges[0, 0] * corners[0, 0] + edges[0, 1] * corners[0, 1] + edges[0, 2] * corners[0, 2]
    if volume <= _EDGE_ON_VOLUME or max(corners[0, _DEPTH], corners[1, _DEPTH], corners[2, _DEPTH]) <= 0:
        return  # Seen from the back, or wholly behind the camera.

    last_column = samples.shape[1] - 1.0
    nearness_per_column = np.float32((edges[0, 0] + edges[1, 0] + edges[2, 0]) / volume)
    for row in range(top, bottom + 1):
        left = 0.0
        right = last_column
        total = 0.0
        for edge in range(3):
            per_column = edges[edge, 0]
            at_column_zero = edges[edge, 1] * row + edges[edge, 2]
            total += at_column_zero
            if per_column > 0:
                left = max(left, -at_column_zero / per_column)
            elif per_column < 0:
                right = min(right, -at_column_zero / per_column)
            elif at_column_zero < 0:
                right = -1.0  # The edge is level, and this row is outside it.
        if left > right:
            continue
        nearness_at_column_zero = np.float32(total / volume)
        for column in range(np.uint32(np.ceil(left)), np.uint32(right + 1)):
            near = nearness_at_column_zero + nearness_per_column * np.float32(column)
            if near > nearness[row, column]:
                nearness[row, column] = near
                samples[row, column] = colour


@_compiled
def apply_textures(
    samples: np.ndarray, nearness: np.ndarray, eye: np.ndarray, rays: np.ndarray, texels: np.ndarray
) -> None:
    """Darken each textured sample by where it lies in the world. Only fixed, level or upright surfaces have a texture.

    `rays` (3, 3) is the inverse of the projection, and `texels` is (texture, texel, texel).
    """
    for row in range(samples.shape[0]):
        for column in range(samples.shape[1]):
            sample = samples[row, column]
            texture = sample >> _TEXTURE_SHIFT
            if texture > 0:
                depth = 1 / nearness[row, column]
                x = eye[0] + depth * (rays[0, 0] * column + rays[0, 1] * row + rays[0, 2])
                y = eye[1] + depth * (rays[1, 0] * column + rays[1, 1] * row + rays[1, 2])
                z = eye[2] + depth * (rays[2, 0] * column + rays[2, 1] * row + rays[2, 2])
                u = int((x + z + _TEXTURE_OFFSET_M) * TEXELS) % TEXELS
                v = int((y + _TEXTURE_OFFSET_M) * TEXELS) % TEXELS
                brightness = texels[texture - 1, u, v]
                # Red and blue are two bytes apart, so one product scales both.
                red_and_blue = ((sample & _RED_AND_BLUE) * brightness) >> _BRIGHTNESS_BITS
                green = ((sample & _GREEN) * brightness) >> _BRIGHTNESS_BITS
                samples[row, column] = (red_and_blue & _RED_AND_BLUE) | (green & _GREEN)


@_compiled
def average_samples(samples: np.ndarray) -> np.ndarray:
    """(height, width, 3) uint8, from samples of (2 * height, 2 * width)."""
    height = samples.shape[0] // 2
    width = samples.shape[1] // 2
    image = np.empty((height, width, 3), np.uint8)
    for row in range(height):
        for column in range(width):
            a = samples[2 * row, 2 * column]
            b = samples[2 * row, 2 * column + 1]
            c = samples[2 * row + 1, 2 * column]
            d = samples[2 * row + 1, 2 * column + 1]
            image[row, column, 0] = _mean_byte(a, b, c, d, _RED_SHIFT)
            image[row, column, 1] = _mean_byte(a, b, c, d, _GREEN_SHIFT)
            image[row, column, 2] = _mean_byte(a, b, c, d, 0)
    return image


@_inlined
def _mean_byte(a: int, b: int, c: int, d: int, shift: int) -> int:
    return ((a >> shift & _BYTE) + (b >> shift & _BYTE) + (c >> shift & _BYTE) + (d >> shift & _BYTE)) // 4
