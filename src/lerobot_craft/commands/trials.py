"""`craft trials`: the paper's real-robot protocol (5.5), blind, on any robot that `lerobot-rollout` drives."""

import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from random import Random

import typer
from pydantic import BaseModel, NonNegativeInt, PositiveFloat, PositiveInt

from lerobot_craft.commands.audit import instructions_in
from lerobot_craft.errors import CraftError
from lerobot_craft.formats.results import Rate
from lerobot_craft.formats.runs import policy_folder
from lerobot_craft.formats.tables import Findings, Section
from lerobot_craft.report.study import write_findings
from lerobot_craft.skills.catalogue import Catalogue
from lerobot_craft.skills.corrections import Corrections
from lerobot_craft.skills.coverage import operations
from lerobot_craft.support.documents import Document, claim
from lerobot_craft.support.progress import say

_ROLLOUT = (sys.executable, "-m", "lerobot.scripts.lerobot_rollout")
_OURS = ("--policy.path", "--task", "--duration")
_MOST_COMBINATIONS = 1000
_PAPER = [["Plain fine-tuning", "19/20", "9/60"], ["CRAFT", "19/20", "43/60"]]


class _Protocol(Document):
    policies: list[str]
    instructions: dict[str, bool]
    """Whether each is demonstrated."""
    trials: PositiveInt
    duration: PositiveFloat
    seed: NonNegativeInt


class Trial(BaseModel):
    policy: int
    instruction: str
    success: bool | None = None


class Scores(Document):
    trials: list[Trial]


def trials(
    dataset: str | Path,
    policies: Sequence[str | Path],
    out: str | Path,
    *,
    rollout: Sequence[str],
    skills: str | Path | None = None,
    trials: int = 5,
    duration: float = 60,
    seed: int = 0,
    key: Callable[[], str] = typer.getchar,
) -> Findings | None:
    """Returns table 3, or None if the operator stops early; the same call then goes on.

    `dataset` may be a text file of the demonstrated instructions. `rollout` holds options for `lerobot-rollout`.
    """
    out = Path(out)
    if not any(option.startswith(("--robot.type", "--config_path")) for option in rollout):
        raise CraftError("Name the robot after `--`, as for lerobot-rollout: -- --robot.type=so101_follower ...")
    if clash := [option for option in rollout if option.partition("=")[0] in _OURS]:
        raise CraftError(f"{clash[0]} is set for each trial. Leave it out of the options after `--`.")
    folders = [str(policy_folder(Path(policy)).resolve()) for policy in policies]
    if not folders or len(set(folders)) < len(folders):
        raise CraftError("Give at least one policy, and each only once.")
    instructions = _instructions(dataset, skills)
    protocol = _Protocol.of(policies=folders, instructions=instructions, trials=trials, duration=duration, seed=seed)
    with claim(out, "protocol.json", protocol):
        file = out / "scores.json"
        scores = Scores.read(file) if file.exists() else _schedule(protocol)
        while (number := next((n for n, t in enumerate(scores.trials) if t.success is None), None)) is not None:
            trial = scores.trials[number]
            say(f"\nTrial {number + 1} of {len(scores.trials)}: {trial.instruction!r}")
            choice = _ask(key, "Set the scene. Space starts, U takes back the last score, Q stops.", " uq")
            if choice == "q":
                say(f"{number} trials are scored and saved. Repeat the command to go on; the results stay hidden.")
                return None
            if choice == "u":
                scores.trials[max(number - 1, 0)].success = None
            else:
                options = (folders[trial.policy], trial.instruction, duration)
                own = [f"{name}={value}" for name, value in zip(_OURS, options, strict=True)]
                trial.success = _attempt([*_ROLLOUT, *rollout, *own], out / "rollout.log", key)
            scores.write(file)
        findings = _findings(protocol, scores, list(map(str, policies)))
        findings.write(out / "results.json")
        say(f"The report is {write_findings([findings], out)}")
    return findings


def _instructions(dataset: str | Path, skills: str | Path | None) -> dict[str, bool]:
    """One wording for each demonstrated task, and that wording around the entities of each new combination."""
    catalogue = Catalogue(texts := instructions_in(dataset), Corrections.read(skills))
    shown = {found.skills: found for found in map(catalogue.resolve, reversed(texts)) if found.skills}
    coverage = catalogue.coverage(shown.values())
    new = list(islice(coverage.undemonstrated(), _MOST_COMBINATIONS))
    if not shown or len(new) == _MOST_COMBINATIONS:
        raise CraftError(
            f"{dataset} gives no task, or {_MOST_COMBINATIONS} or more new ones. `craft audit` shows them; correct "
            "or exclude some in a --skills file, or give a text file of the instructions that matter."
        )
    instructions = {found.text: True for found in shown.values()}
    for task in new:
        for found in shown.values():
            same = operations(found.skills) == operations(task)
            pairs = set(zip((s.entity for s in found.skills), (s.entity for s in task), strict=False))
            tied_alike = len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})
            if same and tied_alike and all(a == b or found.mentions.get(a) for a, b in pairs):
                instructions[found.reworded(task)] = False
                break
    return instructions


def _schedule(protocol: _Protocol) -> Scores:
    """Each round holds every pair once, so that drift in the light or the operator falls on all policies alike."""
    rng = Random(protocol.seed)
    pairs = [(policy, text) for policy in range(len(protocol.policies)) for text in sorted(protocol.instructions)]
    rounds = (rng.sample(pairs, len(pairs)) for _ in range(protocol.trials))
    return Scores(trials=[Trial(policy=policy, instruction=text) for one in rounds for policy, text in one])


def _ask(key: Callable[[], str], question: str, answers: str) -> str:
    say(question)
    with suppress(OSError, EOFError):
        for pressed in iter(key, ""):
            if pressed.lower() in answers:
                return pressed.lower()
    raise CraftError("No keys can be read. Run this in a terminal; the scores so far are saved.")


def _attempt(command: Sequence[str], log: Path, key: Callable[[], str]) -> bool | None:
    """LeRobot's output names the policy, so it goes to a file. Any answer stops the robot, as Ctrl-C would."""
    with log.open("w") as file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, process_group=0)
    answered = threading.Event()

    def watch() -> None:
        failed = process.wait()
        if not answered.is_set():
            say(f"lerobot-rollout failed; see {log}. Press R." if failed else "Time is up. Give the score.")

    threading.Thread(target=watch, daemon=True).start()
    try:
        answer = _ask(key, "Starting the robot. S scores a success, F a failure, R repeats the trial.", "sfr")
    finally:
        answered.set()
        process.send_signal(signal.SIGINT)
        status = process.wait()
    if status > 0:
        raise CraftError(
            f"lerobot-rollout failed, so this trial is not scored. Its reason ends {log}. Mend that, and repeat "
            "this command to go on. A robot that asks to be calibrated must be, first, with lerobot-calibrate."
        )
    if status:
        say("The robot had not started yet, so that is not scored.")
    return None if status or answer == "r" else answer == "s"


def _findings(protocol: _Protocol, scores: Scores, names: Sequence[str]) -> Findings:
    def rate(policy: int, texts: Sequence[str]) -> str:
        return str(Rate.of(bool(t.success) for t in scores.trials if t.policy == policy and t.instruction in texts))

    groups = [[text for text, shown in protocol.instructions.items() if shown == kind] for kind in (True, False)]
    totals = Section(
        title="Success",
        text="In brackets: successes/trials, and Wilson's 95% interval.",
        header=["Policy", "Demonstrated", "Undemonstrated"],
        rows=[[name, *(rate(policy, texts) for texts in groups)] for policy, name in enumerate(names)],
    )
    totals.rows += [[f"Paper, π0.5 on its own robot: {name}", *figures] for name, *figures in _PAPER]
    each = Section(title="By instruction", header=["Instruction", "Demonstrated", *names])
    for text, shown in protocol.instructions.items():
        each.rows.append([text, "yes" if shown else "no", *(rate(policy, [text]) for policy in range(len(names)))])
    about = (
        f"{protocol.trials} trials of each instruction and policy, of at most {protocol.duration:g} s, shuffled with "
        f"seed {protocol.seed}. The operator scored each without being told the policy."
    )
    return Findings(study="trials", title="Robot trials (table 3)", protocol=about, sections=[totals, each])
