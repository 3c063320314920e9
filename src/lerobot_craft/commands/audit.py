"""`craft audit`: what a dataset, or a list of instructions, can teach."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from lerobot_craft.errors import CraftError
from lerobot_craft.formats.results import Problem
from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.coverage import Coverage
from lerobot_craft.skills.instruction import Instruction, Skill, Task, tidy
from lerobot_craft.support.documents import Document
from lerobot_craft.support.files import atomic

if TYPE_CHECKING:
    from lerobot_craft.data.inspection import Inspection

ENOUGH_EXECUTIONS = 5
"""A rule of thumb. The skill loss needs 2 to work at all, and the paper's smallest experiment has 20."""
_MOST_LISTED = 100_000


class ParsedInstruction(BaseModel):
    text: str
    skills: Task | None
    doubt: str
    episodes: int


class TaskCount(BaseModel):
    skills: Task
    episodes: int


class ScarceSkill(BaseModel):
    skill: Skill
    executions: int


class Audit(Document):
    instructions: list[ParsedInstruction]
    undemonstrated: list[Task]
    problems: list[Problem]
    demonstrated: list[TaskCount]
    look_alikes: dict[str, str]
    scarce_skills: list[ScarceSkill]
    to_record: list[TaskCount]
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
    text_files = [Path(path) for path in paths if Path(path).is_file()]
    texts: Counter[str] = Counter()
    for file in text_files:
        texts.update(_lines(file))
    inspections, problems = _inspect([path for path in paths if not Path(path).is_file()])
    for inspection in inspections:
        texts.update(inspection.instructions.values())

    catalogue = Catalogue(texts, corrections)
    resolved = {text: catalogue.resolve(text) for text in texts}
    coverage = catalogue.coverage(resolved.values())
    meanings = _meanings(resolved)
    for inspection in inspections:
        problems += inspection.problems + inspection.shortcuts(meanings)
    problems += _instruction_problems([resolved[text] for text in meanings], texts, corrections)
    undemonstrated = list(islice(coverage.undemonstrated(), _MOST_LISTED + 1))
    if len(undemonstrated) > _MOST_LISTED:
        problems.append(Problem(message=f"Only the first {_MOST_LISTED:,} undemonstrated combinations are listed."))

    tasks = Counter(resolved[text].skills for text in texts.elements() if resolved[text].skills)
    scarce = {} if text_files else _scarce_skills(tasks)  # A text file does not say how often a task was recorded.
    if write_skills:
        with atomic(Path(write_skills)) as scratch:
            scratch.write_text(corrections.template(catalogue.instructions.values()), encoding="utf-8")
    return Audit(
        instructions=[
            ParsedInstruction(text=text, skills=found.skills or None, doubt=found.doubt, episodes=texts[text])
            for text, found in catalogue.instructions.items()
        ],
        undemonstrated=undemonstrated[:_MOST_LISTED],
        problems=problems,
        demonstrated=[TaskCount(skills=task, episodes=count) for task, count in tasks.items()],
        look_alikes=catalogue.look_alikes,
        scarce_skills=[ScarceSkill(skill=skill, executions=count) for skill, count in scarce.items()],
        to_record=_to_record(coverage, scarce, wanted=undemonstrated or tasks),
        skip=sorted(episode for inspection in inspections for episode in inspection.damaged),
        verdict=_verdict(len(set(meanings.values())), coverage, undemonstrated, set(scarce)),
    )


def instructions_in(path: str | Path | Sequence[str | Path]) -> list[str]:
    """The instructions of a text file, or of one or more datasets, each once."""
    if isinstance(path, str | Path) and Path(path).is_file():
        return list(dict.fromkeys(line.strip() for line in _lines(Path(path))))
    from lerobot_craft.data.dataset import Dataset

    return list(dict.fromkeys(recording.instruction for recording in Dataset(path).recordings()))


def _inspect(datasets: Sequence[str | Path]) -> tuple[list["Inspection"], list[Problem]]:
    if not datasets:
        return [], []
    from lerobot_craft.data.inspection import inspect_datasets  # It is slow to import, and a text file needs none.

    return inspect_datasets(datasets)


def _lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError as error:
        raise CraftError(f"{path} is not UTF-8 text. Save it as UTF-8, or give a dataset's folder.") from error
    lines = [line for line in text.splitlines() if line.strip()]
    if not lines:
        raise CraftError(f"{path} is empty. Write one instruction on each line.")
    return lines


def _meanings(instructions: Mapping[str, Instruction]) -> dict[str, Hashable]:
    """What each text that is not blank asks for: its skills, or its own words if it has no skills."""
    return {text: found.skills or tidy(text) for text, found in instructions.items() if any(map(str.isalnum, text))}


def _instruction_problems(
    not_blank: Iterable[Instruction], texts: Iterable[str], corrections: Corrections
) -> Iterator[Problem]:
    for instruction in not_blank:
        if not instruction.skills:
            fault = f"{instruction.text!r} is not split into skills: {instruction.doubt}."
            yield Problem(message=f"{fault} Give them in a --skills file.")
    for text in sorted(corrections.instructions.keys() - set(map(tidy, texts))):
        fault = f"The skills file corrects {text!r}, which is not among the instructions."
        yield Problem(message=f"{fault} Check its spelling.")


def _scarce_skills(tasks: Counter[Task]) -> dict[Skill, int]:
    """The number of executions of each skill that has too few."""
    executions = Counter(skill for task in tasks.elements() for skill in task)
    return {skill: count for skill, count in executions.items() if count < ENOUGH_EXECUTIONS}


def _to_record(coverage: Coverage, scarce: Mapping[Skill, int], wanted: Iterable[Task]) -> list[TaskCount]:
    """Plan recordings, one at a time, until every skill of the `wanted` tasks has enough executions."""
    useful = {skill for task in wanted for skill in task}
    lacking = Counter({skill: ENOUGH_EXECUTIONS - count for skill, count in scarce.items() if skill in useful})
    task_with = {skill: task for task in coverage.demonstrated for skill in task}
    plan: Counter[Task] = Counter()
    while lacking:
        neediest, _ = lacking.most_common(1)[0]
        task = task_with[neediest]
        for step in range(len(task)):
            if task[step].entity != neediest.entity:
                task = _with_neediest_entity(coverage, task, step, lacking)
        plan[task] += 1
        lacking -= Counter(task)
    return [TaskCount(skills=task, episodes=count) for task, count in plan.items()]


def _with_neediest_entity(coverage: Coverage, task: Task, step: int, lacking: Counter[Skill]) -> Task:
    """`task` with the entity at `step` that lacks the most executions, so that one recording serves several skills."""
    operation = task[step].operation
    entities = sorted(coverage.choices(task, step), key=lambda entity: -lacking[Skill(operation, entity)])
    swaps = (coverage.swapped(task, step, entity) for entity in entities)
    return next(swap for swap in swaps if swap)


def _verdict(different_tasks: int, coverage: Coverage, undemonstrated: list[Task], scarce: set[Skill]) -> str:
    if different_tasks < 2:
        return "This data cannot teach language: it holds fewer than two different tasks. Record a second one."
    if undemonstrated:
        ready = sum(scarce.isdisjoint(task) for task in undemonstrated)
        waiting = len(undemonstrated) - ready
        noun = "combination" if ready == 1 else "combinations"
        more = f" {waiting} more need the recordings listed." if waiting else ""
        return f"Training can unlock {ready} new {noun}.{more}"
    if any(_has_a_choice(coverage, task) for task in coverage.demonstrated):
        return (
            "There is no new combination to unlock. CRAFT will swap the demonstrated instructions to teach listening."
        )
    return "CRAFT has nothing to work with: no two tasks share their operations and differ in an entity."


def _has_a_choice(coverage: Coverage, task: Task) -> bool:
    return any(len(coverage.choices(task, step)) > 1 for step in range(len(task)))
