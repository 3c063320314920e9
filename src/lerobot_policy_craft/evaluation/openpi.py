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
_ANSWER_S = 600  # A JAX server compiles its model on the first request.


class OpenpiPlayer:
    name = "openpi"
    image_size = 256
    remembers = False

    def __init__(self, address: str, robot: type[World]) -> None:
        self._action_dim = len(robot.action_names)
        self._cameras = dict(zip(_CAMERA_KEYS, robot.cameras, strict=True))
        self._address, key = address, os.environ.get("CRAFT_OPENPI_KEY")
        headers = {"Authorization": f"Api-Key {key}"} if key else None
        self._stack = ExitStack()
        with self._talking():
            self._socket = self._stack.enter_context(
                connect(address, compression=None, max_size=None, ping_interval=None, additional_headers=headers)
            )
            self._socket.recv(_ANSWER_S)  # Its description of itself.

    def reset(self) -> None:
        """The protocol has no episodes."""

    def close(self) -> None:
        self._stack.close()

    def act(self, seen: Mapping[str, np.ndarray], instructions: Sequence[str], seeds: Sequence[int]) -> np.ndarray:
        """The server takes one observation at a time, and draws its own noise."""
        return np.stack([self._ask({key: seen[key][row] for key in seen}, t) for row, t in enumerate(instructions)])

    def _ask(self, seen: Mapping[str, np.ndarray], instruction: str) -> np.ndarray:
        request: dict[str, Any] = {"prompt": instruction, "observation/state": _packed(seen["state"])}
        for key, camera in self._cameras.items():
            image = ImageOps.pad(Image.fromarray(seen[camera]), (_SENT_SIZE, _SENT_SIZE), Image.Resampling.BILINEAR)
            request[key] = _packed(np.asarray(image))
        with self._talking():
            self._socket.send(msgpack.packb(request))
            if isinstance(reply := self._socket.recv(_ANSWER_S), str):
                raise ValueError(reply.strip().rpartition("\n")[2])  # Text is its traceback.
            array = msgpack.unpackb(reply)["actions"]
            actions = np.frombuffer(array[b"data"], array[b"dtype"]).reshape(array[b"shape"]).astype(np.float32)
            if actions.ndim != 2 or not len(actions) or actions.shape[1] != self._action_dim:
                raise ValueError(f"its actions have the shape {actions.shape}, not (steps, {self._action_dim})")
        return actions[:_EXECUTED_STEPS]

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (OSError, WebSocketException, ValueError, LookupError, TypeError) as error:
            raise CraftError(
                f"{self._address} gave no actions: {error!r}. Check the address, CRAFT_OPENPI_KEY, "
                "and that the server holds a model with LIBERO's inputs and actions."
            ) from error


def _packed(array: np.ndarray) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"dtype": array.dtype.str, b"shape": array.shape, b"data": array.tobytes()}
