"""The one file in which a user overrules the parser, merges names and excludes combinations."""

import tomllib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict

from lerobot_craft.errors import CraftError
from lerobot_craft.skills.instruction import Instruction, tidy
from lerobot_craft.support.validation import Fault, validating


def _name(text: str) -> str:
    if not tidy(text):
        raise ValueError("a name cannot be blank")
    return tidy(text)


Name = Annotated[str, AfterValidator(_name)]
Pairs = list[tuple[Name, Name]]
"""The operation and the entity of each skill."""


class Corrections(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: Literal[1] = 1
    exclude: list[Pairs] = []
    aliases: dict[Name, list[Name]] = {}
    instructions: dict[Annotated[str, AfterValidator(tidy)], Pairs] = {}

    @classmethod
    def read(cls, path: str | Path | None) -> "Corrections":
        """Read a skills file. With no `path` there are no corrections."""
        if path is None:
            return cls()

        def message(fault: Fault) -> str:
            return (
                f"{path} is not valid at {' > '.join(fault.keys)}: {fault.reason}. "
                "`craft audit --write-skills FILE` writes a file to start from."
            )

        try:
            content = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
            raise CraftError(f"Cannot read {path}: {error}. It must be a TOML file in UTF-8.") from error
        with validating(message):
            corrections = cls.model_validate(content)
        uses: Counter[str] = Counter()
        for name, others in corrections.aliases.items():
            uses.update({name, *others})
        if repeated := [name for name, count in uses.items() if count > 1]:
            raise CraftError(f"{path} lists {min(repeated)!r} under two names in [aliases]. Keep one.")
        return corrections

    def template(self, instructions: Iterable[Instruction]) -> str:
        """These corrections as a file, with every instruction listed for editing."""
        listed = {tidy(instruction.text): instruction for instruction in instructions if tidy(instruction.text)}
        lines = [
            "version = 1",
            "",
            '# Combinations never to make, such as [["pick", "knife"], ["place", "*"]].',
            f"exclude = {_toml(self.exclude)}",
            "",
            '# Names for one thing: "red block" = ["red cube"]. An empty list keeps a name apart from look-alikes.',
            "[aliases]",
            *(f"{_toml(name)} = {_toml(others)}" for name, others in self.aliases.items()),
            "",
            "# Each instruction's [operation, entity] pairs, in order. Spell each entity as the instruction does.",
            "[instructions]",
        ]
        for text, instruction in listed.items():
            remark = "" if instruction.skills else "  # Not split."
            lines.append(f"{_toml(text)} = {_toml(instruction.skills)}{remark}")
        return "\n".join(lines) + "\n"


def _toml(value: str | Sequence) -> str:
    """A string or nested lists of strings as TOML on one line. `tomli_w` would give each item of a list a line."""
    if isinstance(value, str):
        return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")
    return f"[{', '.join(map(_toml, value))}]"
