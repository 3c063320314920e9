"""The `craft` command: parse, call, print."""

import sys
from typing import NoReturn

from lerobot_craft.cli.app import app
from lerobot_craft.errors import CraftError

_BAD_INPUT_STATUS = 2


def main() -> None:
    try:
        app(prog_name="craft")
    except CraftError as error:
        _refuse(str(error))
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        _refuse(f"{error}. Give a path that you can read or write.")


def _refuse(message: str) -> NoReturn:
    print(f"craft: {message}", file=sys.stderr)
    sys.exit(_BAD_INPUT_STATUS)
