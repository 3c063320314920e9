"""The `craft` command: parse, call, print."""

import sys

from lerobot_craft.cli.app import app
from lerobot_craft.errors import CraftError


def main() -> None:
    try:
        app(prog_name="craft")
    except (CraftError, PermissionError, NotADirectoryError, FileExistsError) as error:
        mend = "" if isinstance(error, CraftError) else ". Give a path that you can read or write."
        print(f"craft: {error}{mend}", file=sys.stderr)
        sys.exit(2)
