"""`craft trials`: the paper's real-robot protocol (5.5), blind, on any robot that `lerobot-rollout` drives."""

import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from random import Random

import typer
from pydantic import BaseModel, NonNegativeInt, PositiveFloat, PositiveInt

from lerobot_craft import defaults
from lerobot_craft.commands.audit import instructions_in
from lerobot_craft.errors import CraftError
from lerobot_craft.formats.results import Rate
from lerobot_craft.formats.runs import policy_folder
from lerobot_craft.formats.tables import Findings, Section
from lerobot_craft.report.study import write_findings
from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.coverage import operations
from lerobot_craft.skills.instruction import Instruction, Task
from lerobot_craft.support.documents import Document, claim
from lerobot_craft.support.progress import say

_ROLLOUT = (sys.executable, "-m", "lerobot.scripts.lerobot_rollout")
_SET_FOR_EACH_TRIAL = ("--policy.path", "--task", "--duration")
_MOST_COMBINATIONS = 1000
_STOPPING_S = 30  # After each signal, for LeRobot to bring the robot home and disconnect.
_PAPER_TABLE_3 = {"Plain fine-tuning": ("19/20", "9/60"), "CRAFT": ("19/20", "43/60")}
"""Successes on demonstrated and undemonstrated instructions."""

_START = " "
_UNDO = "u"
_QUIT = "q"
_SUCCESS = "s"
_FAILURE = "f"
_REPEAT = "r"

type _ReadKey = Callable[[], str]


class _Protocol(Document):
    policies: list[str]
    instructions: dict[str, bool]
    """Whether each is demonstrated."""
    trials: PositiveInt
    duration: PositiveFloat
    seed: NonNegativeInt


class Trial(BaseModel):
    policy: int
    """An index into the protocol's policies."""
    instruction: str
    success: bool | None = None
    """None until the trial is scored."""


class Scores(Document):
    trials: list[Trial]

    def first_unscored(self) -> int | None:
        return next((index for index, trial in enumerate(self.trials) if trial.success is None), None)

    def rate(self, policy: int, instructions: Sequence[str]) -> Rate:
        chosen = [trial for trial in self.trials if trial.policy == policy and trial.instruction in instructions]
        return Rate.of(bool(trial.success) for trial in chosen)


def trials(
    dataset: str | Path,
    policies: Sequence[str | Path],
    out: str | Path,
    *,
    rollout: Sequence[str],
    skills: str | Path | None = None,
    trials: int = defaults.ROBOT_TRIALS,
    duration: float = defaults.ROBOT_TRIAL_S,
    seed: int = defaults.SEED,
    key: Callable[[], str] = typer.getchar,
) -> Findings | None:
    """Returns the paper's table 3, or None if the operator stops early. Repeating the call then goes on from there.

    `dataset` may be a text file of the demonstrated instructions. `rollout` holds options for `lerobot-rollout`.
    `key` waits for the operator to press a key, and returns it.
    """
    out = Path(out)
    _check_rollout_options(rollout)
    folders = [str(policy_folder(Path(policy)).resolve()) for policy in policies]
    if not folders or len(set(folders)) < len(folders):
        raise CraftError("Give at least one policy, and each only once.")
    instructions = _instructions(dataset, skills)
    protocol = _Protocol.of(policies=folders, instructions=instructions, trials=trials, duration=duration, seed=seed)
    with claim(out, "protocol.json", protocol):
        scores = _score_all(protocol, rollout, out, key)
        if scores is None:
            return None
        findings = _findings(protocol, scores, [str(policy) for policy in policies])
        findings.write(out / "results.json")
        say(f"The report is {write_findings([findings], out)}")
    return findings


def _check_rollout_options(options: Sequence[str]) -> None:
    if not any(option.startswith(("--robot.type", "--config_path")) for option in options):
        raise CraftError("Name the robot after `--`, as for lerobot-rollout: -- --robot.type=so101_follower ...")
    for option in options:
        name, _, _ = option.partition("=")
        if name in _SET_FOR_EACH_TRIAL:
            raise CraftError(f"{option} is set for each trial. Leave it out of the options after `--`.")


def _instructions(dataset: str | Path, skills: str | Path | None) -> dict[str, bool]:
    """The instructions to try, and whether each is demonstrated.

    A demonstrated task keeps its first wording. A new combination borrows the wording of a demonstrated task.
    """
    texts = instructions_in(dataset)
    catalogue = Catalogue(texts, Corrections.read(skills))
    # In reverse, so that a task's first wording overwrites its later ones.
    wording_of_task = {parsed.skills: parsed for parsed in map(catalogue.resolve, reversed(texts)) if parsed.skills}
    demonstrated = list(wording_of_task.values())
    new_tasks = list(islice(catalogue.coverage(demonstrated).undemonstrated(), _MOST_COMBINATIONS))
    if not demonstrated or len(new_tasks) == _MOST_COMBINATIONS:
        raise CraftError(
            f"{dataset} gives no task, or {_MOST_COMBINATIONS} or more new ones. `craft audit` shows them; correct "
            "or exclude some in a --skills file, or give a text file of the instructions that matter."
        )
    instructions = {wording.text: True for wording in demonstrated}
    for task in new_tasks:
        for wording in demonstrated:
            if _can_express(wording, task):
                instructions[wording.reworded(task)] = False
                break
    return instructions


def _can_express(wording: Instruction, task: Task) -> bool:
    """Whether replacing the names in an instruction can make it ask for `task`."""
    if operations(wording.skills) != operations(task):
        return False
    replacements = {(old.entity, new.entity) for old, new in zip(wording.skills, task, strict=True)}
    old_entities = {old for old, _ in replacements}
    new_entities = {new for _, new in replacements}
    one_to_one = len(replacements) == len(old_entities) == len(new_entities)
    return one_to_one and all(old == new or wording.mentions.get(old) for old, new in replacements)


def _schedule(protocol: _Protocol) -> Scores:
    """Each round holds every pair once, so that drift in the light or the operator falls on all policies alike."""
    rng = Random(protocol.seed)
    pairs = list(product(range(len(protocol.policies)), sorted(protocol.instructions)))
    scheduled = []
    for _ in range(protocol.trials):
        shuffled = rng.sample(pairs, len(pairs))
        scheduled += [Trial(policy=policy, instruction=instruction) for policy, instruction in shuffled]
    return Scores(trials=scheduled)


def _score_all(protocol: _Protocol, rollout: Sequence[str], out: Path, key: _ReadKey) -> Scores | None:
    """Run the trials that have no score yet, saving after each. None if the operator stops early."""
    file = out / "scores.json"
    scores = Scores.read(file) if file.exists() else _schedule(protocol)
    while (index := scores.first_unscored()) is not None:
        trial = scores.trials[index]
        say(f"\nTrial {index + 1} of {len(scores.trials)}: {trial.instruction!r}")
        choice = _ask(key, "Set the scene. Space starts, U takes back the last score, Q stops.", (_START, _UNDO, _QUIT))
        if choice == _QUIT:
            say(f"{index} trials are scored and saved. Repeat the command to go on; the results stay hidden.")
            return None
        if choice == _UNDO:
            previous = max(index - 1, 0)
            scores.trials[previous].success = None
        else:
            trial.success = _attempt(_rollout_command(protocol, trial, rollout), out / "rollout.log", key)
        scores.write(file)
    return scores


def _rollout_command(protocol: _Protocol, trial: Trial, options: Sequence[str]) -> list[str]:
    return [
        *_ROLLOUT,
        *options,
        f"--policy.path={protocol.policies[trial.policy]}",
        f"--task={trial.instruction}",
        f"--duration={protocol.duration}",
    ]


def _ask(key: _ReadKey, question: str, answers: Sequence[str]) -> str:
    """Wait for one of the keys in `answers`, and ignore all others."""
    say(question)
    with suppress(OSError, EOFError):
        while pressed := key().lower():
            if pressed in answers:
                return pressed
    raise CraftError("No keys can be read. Run this in a terminal; the scores so far are saved.")


def _attempt(command: Sequence[str], log: Path, key: _ReadKey) -> bool | None:
    """Run one trial. Returns whether it succeeded, or None if it is to be repeated.

    LeRobot's output names the policy, so it goes to a file. Any answer stops the robot, as Ctrl-C would.
    """
    with log.open("w") as file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, process_group=0)
    answered = threading.Event()

    def announce_the_end() -> None:
        failed = process.wait()
        if not answered.is_set():
            say(f"lerobot-rollout failed; see {log}. Press R." if failed else "Time is up. Give the score.")

    threading.Thread(target=announce_the_end, daemon=True).start()
    question = "Starting the robot. S scores a success, F a failure, R repeats the trial."
    try:
        answer = _ask(key, question, (_SUCCESS, _FAILURE, _REPEAT))
    finally:
        answered.set()
        status = _stop(process, log)
    if status > 0:
        raise CraftError(
            f"lerobot-rollout failed, so this trial is not scored. The reason is at the end of {log}. Fix it, and "
            "repeat this command to go on. If the robot asks to be calibrated, run lerobot-calibrate first."
        )
    if status < 0:  # The signal ended it before LeRobot had begun to handle signals.
        say("The robot had not started yet, so that is not scored.")
        return None
    if answer == _REPEAT:
        return None
    return answer == _SUCCESS


def _stop(process: subprocess.Popen, log: Path) -> int:
    """Interrupt the rollout, and return its exit status. One that goes on is terminated, and at last killed."""
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        return process.wait(_STOPPING_S)
    say("lerobot-rollout has not stopped, so it is being terminated.")
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_STOPPING_S)
    process.kill()  # This does nothing to a process that has ended.
    process.wait()
    raise CraftError(
        f"lerobot-rollout did not stop when asked and was ended by force, so this trial is not scored. See {log}. "
        "Check that the robot is still, and repeat this command to go on."
    )


def _findings(protocol: _Protocol, scores: Scores, names: Sequence[str]) -> Findings:
    about = (
        f"{protocol.trials} trials of each instruction and policy, of at most {protocol.duration:g} s, shuffled with "
        f"seed {protocol.seed}. The operator scored each without being told the policy."
    )
    sections = [_totals(protocol, scores, names), _by_instruction(protocol, scores, names)]
    return Findings(study="trials", title="Robot trials (table 3)", protocol=about, sections=sections)


def _totals(protocol: _Protocol, scores: Scores, names: Sequence[str]) -> Section:
    demonstrated = [text for text, is_demonstrated in protocol.instructions.items() if is_demonstrated]
    undemonstrated = [text for text in protocol.instructions if text not in demonstrated]
    section = Section(
        title="Success",
        text="In brackets: successes/trials, and Wilson's 95% interval.",
        header=["Policy", "Demonstrated", "Undemonstrated"],
    )
    for policy, name in enumerate(names):
        section.rows.append([name, str(scores.rate(policy, demonstrated)), str(scores.rate(policy, undemonstrated))])
    for method, figures in _PAPER_TABLE_3.items():
        section.rows.append([f"Paper, π0.5 on its own robot: {method}", *figures])
    return section


def _by_instruction(protocol: _Protocol, scores: Scores, names: Sequence[str]) -> Section:
    section = Section(title="By instruction", header=["Instruction", "Demonstrated", *names])
    for text, is_demonstrated in protocol.instructions.items():
        rates = [str(scores.rate(policy, [text])) for policy in range(len(names))]
        section.rows.append([text, "yes" if is_demonstrated else "no", *rates])
    return section
