"""Finding a base checkpoint and loading all of it, or none."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors import SafetensorError, safe_open
from torch import Tensor

from lerobot_craft.errors import CraftError

OUTPUT_LAYER = "lm_head.weight"
"""How the name of a language model's output layer ends. No backbone writes text, so none keeps that layer."""
_WEIGHT_FILES = "model*.safetensors"


@contextmanager
def fetching(what: str, name: str) -> Iterator[None]:
    """Turn a failure to download or read `what` from the folder or Hub id `name` into advice."""
    try:
        yield
    except CraftError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).splitlines()[0]
        raise CraftError(
            f"Cannot load {what} from {name}: {reason}\nGive a folder or a Hub id. For a gated "
            "model, accept its licence on the Hub and run `hf auth login`. To try the pipeline offline, use --tiny."
        ) from error


def read_json(base: str, name: str = "config.json") -> dict[str, Any]:
    with fetching(name, base):
        path = Path(base, name) if Path(base).is_dir() else Path(hf_hub_download(base, name))
        return json.loads(path.read_bytes())


def load_strictly(
    base: str,
    wanted: Mapping[str, Tensor],
    our_names: Callable[[list[str]], Mapping[str, str]],
    index_of: Callable[[str], int | None] = lambda _: None,
) -> None:
    """Fill every tensor of `wanted`. LeRobot's own loaders can report an error and return random weights.

    `our_names` maps the checkpoint's keys to those of `wanted`, and leaves out only keys that are known to be unused.
    Where only one slice along a stored tensor's first axis is wanted, `index_of` gives its index from our name.
    """
    with fetching("weights", base), ExitStack() as stack:
        file_of: dict[str, Any] = {}
        for path in _weight_files(base):
            file = stack.enter_context(safe_open(path, "pt"))
            file_of |= dict.fromkeys(file.keys(), file)
        names = our_names(list(file_of))
        stored = {name: _StoredTensor(file_of[key], key, index_of(name)) for key, name in names.items()}
        _require_fit(base, wanted, stored)
        with torch.no_grad():
            for name, tensor in wanted.items():
                tensor.copy_(stored[name].read())


def without_output_layers(names: Mapping[str, str], embedding: str, tied_to: str = OUTPUT_LAYER) -> dict[str, str]:
    """Drop the output layers from a map of a checkpoint's keys to our names.

    Some checkpoints tie the `embedding` to an output layer, and store it under that layer's name alone. Then the
    tensor whose name ends with `tied_to` becomes the embedding.
    """
    has_embedding = embedding in names.values()
    kept = {}
    for key, name in names.items():
        if not has_embedding and name.endswith(tied_to):
            kept[key] = embedding
        elif not name.endswith(OUTPUT_LAYER):
            kept[key] = name
    return kept


@dataclass(frozen=True)
class _StoredTensor:
    """A tensor in an open safetensors file, or with an `index` one slice of it."""

    file: Any
    key: str
    index: int | None

    @property
    def shape(self) -> tuple[int, ...]:
        shape = tuple(self.file.get_slice(self.key).get_shape())
        return shape if self.index is None else shape[1:]

    def read(self) -> Tensor:
        tensor = self.file.get_tensor(self.key)
        return tensor if self.index is None else tensor[self.index]


def _weight_files(base: str) -> list[Path]:
    folder = base if Path(base).is_dir() else snapshot_download(base, allow_patterns=_WEIGHT_FILES)
    paths = sorted(Path(folder).glob(_WEIGHT_FILES))
    if not paths:
        raise CraftError(f"{base} holds no model.safetensors. Give --base a complete checkpoint.")
    return paths


def _require_fit(base: str, wanted: Mapping[str, Tensor], stored: Mapping[str, _StoredTensor]) -> None:
    faults = {
        "missing": [name for name in wanted if name not in stored],
        "left over": [tensor.key for name, tensor in stored.items() if name not in wanted],
        "misshapen": [
            f"{name} is {stored[name].shape}, not {tuple(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in stored and stored[name].shape != tensor.shape
        ],
    }
    found = [f"{len(names)} {fault} (first: {names[0]})" for fault, names in faults.items() if names]
    if found:
        raise CraftError(f"The tensors of {base} do not fit: {'; '.join(found)}. Check --base and --backbone.")
