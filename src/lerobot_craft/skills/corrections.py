"""The one file in which a user overrules the parser, merges names and excludes combinations."""

import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from lerobot_craft.errors import CraftError
from lerobot_craft.skills.instruction import Instruction, tidy


def _name(text: str) -> str:
    if not tidy(text):
        raise ValueError("a name cannot be blank")
    return tidy(text)


Name = Annotated[str, AfterValidator(_name)]
Pairs = list[tuple[Name, Name]]


class Corrections(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: Literal[1] = 1
    exclude: list[Pairs] = []
    aliases: dict[Name, list[Name]] = {}
    instructions: dict[Annotated[str, AfterValidator(tidy)], Pairs] = {}

    @classmethod
    def read(cls, path: str | Path | None) -> "Corrections":
        if path is None:
            return cls()
        try:
            corrections = cls.model_validate(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
            raise CraftError(f"Cannot read {path}: {error}. It must be a TOML file in UTF-8.") from error
        except ValidationError as error:
            first = error.errors()[0]
            raise CraftError(
                f"{path} is not valid at {' > '.join(map(str, first['loc']))}: {first['msg']}. "
                "`craft audit --write-skills FILE` writes a file to start from."
            ) from error
        names = [name for main, others in corrections.aliases.items() for name in {main, *others}]
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise CraftError(f"{path} lists {twice[0]!r} under two names in [aliases]. Keep one.")
        return corrections

    def template(self, instructions: Iterable[Instruction]) -> str:
        """These corrections as a file, with every instruction listed for editing."""

        def toml(value: object) -> str:
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

        listed = {tidy(instruction.text): instruction for instruction in instructions if tidy(instruction.text)}
        lines = [
            "version = 1",
            "",
            '# Combinations never to make, such as [["pick", "knife"], ["place", "*"]].',
            f"exclude = {toml(self.exclude)}",
            "",
            '# Names for one thing: "red block" = ["red cube"]. An empty list keeps a name apart from look-alikes.',
            "[aliases]",
            *(f"{toml(name)} = {toml(others)}" for name, others in self.aliases.items()),
            "",
            "# Each instruction's [operation, entity] pairs, in order. Spell each entity as the instruction does.",
            "[instructions]",
            *(f"{toml(key)} = {toml(i.skills)}{'' if i.skills else '  # Not split.'}" for key, i in listed.items()),
        ]
        return "\n".join(lines) + "\n"
