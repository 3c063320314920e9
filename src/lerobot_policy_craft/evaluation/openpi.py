"""A policy behind openpi's protocol: MessagePack over a WebSocket, with the names of its LIBERO models.

openpi's own client package needs NumPy 1, which LeRobot rules out.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import msgpack
import numpy as np
from PIL import Image, ImageOps
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from lerobot_craft.errors import CraftError
from lerobot_craft.sim.world import World

_CAMERA_KEYS = ("observation/image", "observation/wrist_image")
_SENT_SIZE = 224
_EXECUTED_STEPS = 5
_TIMEOUT_S = 600  # A JAX server compiles its model on the first request.


class OpenpiPlayer:
    """A `Player` that asks a server for each chunk."""

    name = "openpi"
    image_size = 256
    remembers = False

    def __init__(self, address: str, robot: type[World]) -> None:
        self._address = address
        self._action_width = len(robot.action_names)
        self._cameras = dict(zip(_CAMERA_KEYS, robot.cameras, strict=True))
        api_key = os.environ.get("CRAFT_OPENPI_KEY")
        headers = {"Authorization": f"Api-Key {api_key}"} if api_key else None
        self._stack = ExitStack()
        with self._explaining_errors():
            self._socket = self._stack.enter_context(
                connect(address, compression=None, max_size=None, ping_interval=None, additional_headers=headers)
            )
            self._socket.recv(_TIMEOUT_S)  # The server first sends its metadata, which we do not need.

    def reset(self) -> None:
        """The protocol has no episodes."""

    def close(self) -> None:
        self._stack.close()

    def act(
        self, observation: Mapping[str, np.ndarray], instructions: Sequence[str], seeds: Sequence[int]
    ) -> np.ndarray:
        """(batch, step, action). The server takes one observation at a time, and draws its own noise."""
        chunks = []
        for row, instruction in enumerate(instructions):
            sample = {key: values[row] for key, values in observation.items()}
            chunks.append(self._request_chunk(sample, instruction))
        return np.stack(chunks)

    def _request_chunk(self, sample: Mapping[str, np.ndarray], instruction: str) -> np.ndarray:
        """(step, action) for one observation."""
        request: dict[str, Any] = {"prompt": instruction, "observation/state": _packed(sample["state"])}
        for key, camera in self._cameras.items():
            image = ImageOps.pad(Image.fromarray(sample[camera]), (_SENT_SIZE, _SENT_SIZE), Image.Resampling.BILINEAR)
            request[key] = _packed(np.asarray(image))
        with self._explaining_errors():
            self._socket.send(msgpack.packb(request))
            reply = self._socket.recv(_TIMEOUT_S)
            if isinstance(reply, str):  # The server failed, and sent its traceback.
                last_line = reply.strip().rpartition("\n")[2]
                raise ValueError(last_line)
            actions = _unpacked(msgpack.unpackb(reply)["actions"]).astype(np.float32)
            if actions.ndim != 2 or not len(actions) or actions.shape[1] != self._action_width:
                raise ValueError(f"its actions have the shape {actions.shape}, not (steps, {self._action_width})")
        return actions[:_EXECUTED_STEPS]

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, WebSocketException, ValueError, LookupError, TypeError) as error:
            raise CraftError(
                f"{self._address} gave no actions: {error!r}. Check the address, CRAFT_OPENPI_KEY, "
                "and that the server holds a model with LIBERO's inputs and actions."
            ) from error


def _packed(array: np.ndarray) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"dtype": array.dtype.str, b"shape": array.shape, b"data": array.tobytes()}


def _unpacked(packed: Mapping[bytes, Any]) -> np.ndarray:
    return np.frombuffer(packed[b"data"], packed[b"dtype"]).reshape(packed[b"shape"])
