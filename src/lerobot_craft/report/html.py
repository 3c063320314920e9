"""Filling a page. Every value is escaped, so a user's text stays text."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from lerobot_craft.errors import CraftError
from lerobot_craft.support.files import atomic
from lerobot_craft.support.urls import data_url

_GENERATOR_TAG = b'<meta name="generator" content="CRAFT for LeRobot">'
_TAG_WITHIN_BYTES = 500


def require_replaceable(out: Path) -> None:
    """Refuse to overwrite anything but one of our own pages, which can be made again from its results."""
    if not out.exists():
        return
    if out.is_dir() or _GENERATOR_TAG not in out.read_bytes()[:_TAG_WITHIN_BYTES]:
        raise CraftError(f"{out} exists and is not a CRAFT report, so it is left as it is. Give --out a new file name.")


def write_page(template: str, out: Path, **values: object) -> Path:
    """Fill a file of the `templates` folder with `values`, and write it to `out`."""
    require_replaceable(out)
    pages = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters |= {"percent": "{:.0%}".format, "data_url": data_url}
    with atomic(out) as scratch:
        scratch.write_text(pages.get_template(template).render(values), encoding="utf-8")
    return out
