"""Lets draccus 0.11.6, which reads every LeRobot configuration, run on Python 3.14.

draccus hands argparse a field's annotation as the option's `type`. Since 3.14, argparse refuses a `type` that cannot be
called, such as `str | None`. Delete this file when `tests/test_draccus_repair.py` says that draccus has been mended.
"""

import sys
from argparse import ArgumentParser
from typing import Any

from draccus.wrappers.field_wrapper import FieldWrapper

FIRST_STRICT_PYTHON = (3, 14)


def _add_action(field: FieldWrapper, parser: ArgumentParser) -> None:
    options = field.arg_options
    annotation = options.get("type")
    if annotation is None or callable(annotation):
        parser.add_argument(*field.option_strings, **options)
        return
    accepted: dict[str, Any] = dict(options, type=str)
    action = parser.add_argument(*field.option_strings, **accepted)
    action.type = annotation  # draccus shows it in --help, and reads the values themselves as YAML.


def repair_draccus() -> None:
    if sys.version_info >= FIRST_STRICT_PYTHON:
        FieldWrapper.add_action = _add_action  # type: ignore[method-assign, assignment]
