"""Telling a repository on the Hugging Face Hub from a path."""

import re
from pathlib import Path

_OWNER_AND_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_hub_id(name: str | Path) -> bool:
    """Whether `name` has the form "owner/name", and there is no folder called "owner" here.

    A name inside a folder that exists is a path, even if it is mistyped, so it is never sent to the Hub.
    """
    return bool(_OWNER_AND_NAME.fullmatch(str(name))) and not Path(name).parent.is_dir()
