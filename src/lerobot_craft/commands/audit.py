"""`craft audit`: what a dataset, or a list of instructions, can teach."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from lerobot_craft.errors import CraftError
from lerobot_craft.formats.results import Problem
from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.instruction import Skill, Task, tidy
from lerobot_craft.support.documents import Document
from lerobot_craft.support.files import atomic

if TYPE_CHECKING:
    from lerobot_craft.data.survey import Survey

ENOUGH_EXECUTIONS = 5
"""A rule of thumb. The skill loss needs 2 to work at all, and the paper's smallest experiment has 20."""
_MOST_LISTED = 100_000


class Entry(BaseModel):
    text: str
    skills: Task | None
    doubt: str
    episodes: int


class Count(BaseModel):
    skills: Task
    episodes: int


class Scarce(BaseModel):
    skill: Skill
    executions: int


class Audit(Document):
    instructions: list[Entry]
    undemonstrated: list[Task]
    problems: list[Problem]
    demonstrated: list[Count]
    look_alikes: dict[str, str]
    scarce_skills: list[Scarce]
    to_record: list[Count]
    """The fewest further recordings that give every skill of a new combination enough executions."""
    skip: list[int]
    """Episodes that `craft train` must be told to leave out. They are numbered on through the datasets."""
    verdict: str


def audit(*paths: str | Path, skills: str | Path | None = None, write_skills: str | Path | None = None) -> Audit:
    """Each path is a dataset, a folder of datasets, or a text file of instructions. They are pooled, never changed."""
    if not paths:
        raise CraftError("Give at least one dataset or text file.")
    if write_skills and Path(write_skills).exists():
        raise CraftError(f"{write_skills} exists, and is left as it is. Give --write-skills a new file name.")
    corrections = Corrections.read(skills)
    texts = Counter(line for path in paths if Path(path).is_file() for line in _lines(Path(path)))
    listed = bool(texts)
    problems: list[Problem] = []
    surveys: list[Survey] = []
    if sources := [path for path in paths if not Path(path).is_file()]:
        from lerobot_craft.data.survey import survey  # Kept out of a text file's audit, which takes a moment.

        surveys, problems = survey(sources)
        texts.update(text for surveyed in surveys for text in surveyed.instructions.values())

    catalogue = Catalogue(texts, corrections)
    resolved = {text: catalogue.resolve(text) for text in texts}
    coverage = catalogue.coverage(resolved.values())
    meanings = {text: found.skills or tidy(text) for text, found in resolved.items() if any(map(str.isalnum, text))}
    for surveyed in surveys:
        problems += [*surveyed.problems, *surveyed.shortcut(meanings)]
    problems += [
        Problem(message=f"{text!r} is not split into skills: {resolved[text].doubt}. Give them in a --skills file.")
        for text in meanings
        if not resolved[text].skills
    ]
    problems += [
        Problem(message=f"The skills file corrects {text!r}, which is not among the instructions. Check its spelling.")
        for text in sorted(corrections.instructions.keys() - set(map(tidy, texts)))
    ]
    new = list(islice(coverage.undemonstrated(), _MOST_LISTED + 1))
    if new[_MOST_LISTED:]:
        problems.append(Problem(message=f"Only the first {_MOST_LISTED:,} undemonstrated combinations are listed."))

    tasks: Counter[Task] = Counter()
    for text, count in texts.items():
        tasks.update({resolved[text].skills: count} if resolved[text].skills else {})
    executions = Counter(skill for task in tasks.elements() for skill in task)
    scarce = {} if listed else {skill: n for skill, n in executions.items() if n < ENOUGH_EXECUTIONS}
    useful = {skill for task in new or tasks for skill in task}
    lacking = Counter({skill: ENOUGH_EXECUTIONS - count for skill, count in scarce.items() if skill in useful})
    if write_skills:
        with atomic(Path(write_skills)) as scratch:
            scratch.write_text(corrections.template(catalogue.instructions.values()), encoding="utf-8")
    return Audit(
        instructions=[
            Entry(text=text, skills=found.skills or None, doubt=found.doubt, episodes=texts[text])
            for text, found in catalogue.instructions.items()
        ],
        undemonstrated=new[:_MOST_LISTED],
        problems=problems,
        demonstrated=[Count(skills=task, episodes=count) for task, count in tasks.items()],
        look_alikes=catalogue.look_alikes,
        scarce_skills=[Scarce(skill=skill, executions=count) for skill, count in scarce.items()],
        to_record=_to_record(coverage, lacking),
        skip=sorted(episode for surveyed in surveys for episode in surveyed.damaged),
        verdict=_verdict(len(set(meanings.values())), coverage, new, set(scarce)),
    )


def instructions_in(path: str | Path | Sequence[str | Path]) -> list[str]:
    """Those of a text file, or of one or more datasets, each once."""
    if isinstance(path, str | Path) and Path(path).is_file():
        return list(dict.fromkeys(line.strip() for line in _lines(Path(path))))
    from lerobot_craft.data.dataset import Dataset

    return list(dict.fromkeys(recording.instruction for recording in Dataset(path).recordings()))


def _lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError as error:
        raise CraftError(f"{path} is not UTF-8 text. Save it as UTF-8, or give a dataset's folder.") from error
    if not (lines := [line for line in text.splitlines() if line.strip()]):
        raise CraftError(f"{path} is empty. Write one instruction on each line.")
    return lines


def _to_record(coverage: Coverage, lacking: Counter[Skill]) -> list[Count]:
    """Every recording serves the most-lacking skill of each of its slots at once."""
    plan: Counter[Task] = Counter()
    home = {skill: task for task in coverage.demonstrated for skill in task}
    while lacking:
        skill = lacking.most_common(1)[0][0]
        task = home[skill]
        for step in range(len(task)):
            if task[step].entity != skill.entity:
                choices = sorted(coverage.choices(task, step), key=lambda e: -lacking[Skill(task[step].operation, e)])
                task = next(new for entity in choices if (new := coverage.swapped(task, step, entity)))
        plan[task] += 1
        lacking -= Counter(task)
    return [Count(skills=task, episodes=count) for task, count in plan.items()]


def _verdict(meanings: int, coverage: Coverage, new: list[Task], scarce: set[Skill]) -> str:
    if meanings < 2:
        return "This data cannot teach language: it holds fewer than two different tasks. Record a second one."
    if new:
        ready = sum(scarce.isdisjoint(task) for task in new)
        more = f" {len(new) - ready} more need the recordings listed." if ready < len(new) else ""
        return f"Training can unlock {ready} new combination{'s' * (ready != 1)}.{more}"
    if any(len(coverage.choices(task, step)) > 1 for task in coverage.demonstrated for step in range(len(task))):
        return (
            "There is no new combination to unlock. CRAFT will swap the demonstrated instructions to teach listening."
        )
    return "CRAFT has nothing to work with: no two tasks share their operations and differ in an entity."
