"""Finding a base checkpoint and loading all of it, or none."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors import SafetensorError, safe_open
from torch import Tensor

from lerobot_craft.errors import CraftError


@contextmanager
def fetching(what: str, name: str) -> Iterator[None]:
    try:
        yield
    except CraftError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        raise CraftError(
            f"Cannot load {what} from {name}: {str(error).splitlines()[0]}\nGive a folder or a Hub id. For a gated "
            "model, accept its licence on the Hub and run `hf auth login`. To try the pipeline offline, use --tiny."
        ) from error


def read_json(base: str, name: str = "config.json") -> dict[str, Any]:
    with fetching(name, base):
        path = Path(base, name) if Path(base).is_dir() else Path(hf_hub_download(base, name))
        return json.loads(path.read_bytes())


def load_strictly(
    base: str,
    wanted: Mapping[str, Tensor],
    names: Callable[[list[str]], Mapping[str, str]],
    part: Callable[[str], int | None] = lambda _: None,
) -> None:
    """Fill every tensor of `wanted`. LeRobot's own loaders can report an error and return random weights.

    `names` maps the checkpoint's keys to ours, leaving out only those known to be unused. `part` gives an index
    for a tensor of which one slice is wanted.
    """
    with fetching("weights", base), ExitStack() as stack:
        folder = Path(base if Path(base).is_dir() else snapshot_download(base, allow_patterns="model*.safetensors"))
        if not (paths := sorted(folder.glob("model*.safetensors"))):
            raise CraftError(f"{base} holds no model.safetensors. Give --base a complete checkpoint.")
        files = [stack.enter_context(safe_open(path, "pt")) for path in paths]
        homes = {key: file for file in files for key in file.keys()}  # noqa: SIM118 (not a dict)
        sources = {ours: key for key, ours in names(list(homes)).items()}

        def shape(ours: str) -> tuple[int, ...]:
            return tuple(homes[sources[ours]].get_slice(sources[ours]).get_shape())[part(ours) is not None :]

        faults = {
            "missing": [name for name in wanted if name not in sources],
            "left over": [key for name, key in sources.items() if name not in wanted],
            "misshapen": [
                f"{name} is {shape(name)}, not {tuple(tensor.shape)}"
                for name, tensor in wanted.items()
                if name in sources and shape(name) != tensor.shape
            ],
        }
        if found := [f"{len(keys)} {fault} (first: {keys[0]})" for fault, keys in faults.items() if keys]:
            raise CraftError(f"The tensors of {base} do not fit: {'; '.join(found)}. Check --base and --backbone.")
        with torch.no_grad():
            for name, tensor in wanted.items():
                stored = homes[sources[name]].get_tensor(sources[name])
                tensor.copy_(stored if part(name) is None else stored[part(name)])
