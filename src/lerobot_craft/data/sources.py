"""From what the user names to the datasets meant: folders, folders of datasets, and Hub ids."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from lerobot_craft.data.folder import INFO_FILE, Folder
from lerobot_craft.errors import CraftError
from lerobot_craft.support.hub_ids import is_hub_id

type Sources = str | Path | Sequence[str | Path]
"""One or more datasets, each by folder or Hub id. A folder whose subfolders are datasets stands for them all."""


def open_folders(sources: Sources) -> list[Folder]:
    """The datasets in the order given, with their episodes numbered on from one to the next."""
    folders: list[Folder] = []
    first_index = 0
    listed = [sources] if isinstance(sources, str | Path) else sources
    for source in listed:
        for root, name in _datasets_in(source):
            _require_new(root, name, folders)
            folder = Folder(root, name, first_index)
            folders.append(folder)
            first_index = folder.episodes[-1].index + 1
    if not folders:
        raise CraftError("Give at least one dataset.")
    return folders


def _require_new(root: Path, name: str, opened: Sequence[Folder]) -> None:
    for earlier in opened:
        if earlier.root.resolve() == root.resolve():
            also = "" if earlier.name == name else f", the first time as {earlier.name}"
            raise CraftError(f"The dataset {name} is given twice{also}. Give it once.")


def _datasets_in(source: str | Path) -> Iterator[tuple[Path, str]]:
    """The folder and the name of each dataset that `source` stands for."""
    root = locate(source)
    inner = []
    if root.is_dir() and not (root / INFO_FILE).is_file():
        # A subfolder with a damaged `meta` counts too, so that it is reported and not passed over.
        inner = sorted(meta.parent for meta in root.glob("[!.]*/meta"))
    if not inner:
        yield root, str(source)
    for folder in inner:
        yield folder, str(Path(source, folder.name))


def locate(source: str | Path) -> Path:
    """A dataset's folder: as given, where LeRobot records by that id, or downloaded from the Hub."""
    path = Path(source).expanduser()
    if path.exists():
        return path
    if not is_hub_id(source):
        raise CraftError(f"There is no dataset at {source}. Give the folder that holds meta/info.json, or a Hub id.")
    from huggingface_hub import constants, errors, snapshot_download

    lerobot_home = os.environ.get("HF_LEROBOT_HOME", Path(constants.HF_HOME, "lerobot"))
    recorded = Path(lerobot_home).expanduser() / path
    if recorded.is_dir():
        return recorded
    try:
        return Path(snapshot_download(str(source), repo_type="dataset"))
    except (OSError, errors.HFValidationError) as error:
        raise CraftError(
            f"{source} is not a folder, and the Hub did not serve a dataset of that name ({type(error).__name__}). "
            "Check the spelling and the network, and run `hf auth login` if it is private."
        ) from error
