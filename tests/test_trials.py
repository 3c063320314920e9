import json
import os
import pty
import subprocess
import sys
import time
from collections import Counter

import pytest
from helpers import command

from lerobot_craft import CraftError, trials
from lerobot_craft.commands import trials as trials_command

SHOWN = "Put the red cup on the red mat\nPut the blue cup on the blue mat\n"
ROBOT = ["--robot.type=stand_in"]
STAND_IN = """
import json, signal, sys
signal.signal(signal.SIGINT, lambda *_: sys.exit(int("--broken" in sys.argv)))
for word in sys.argv:
    if word.startswith("--ignore="):
        signal.signal(getattr(signal, word.removeprefix("--ignore=")), signal.SIG_IGN)
print(json.dumps(dict(word.partition("=")[::2] for word in sys.argv[1:])), flush=True)
signal.pause()
"""


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(trials_command, "_ROLLOUT", (sys.executable, "-c", STAND_IN))
    (tmp_path / "tasks.txt").write_text(SHOWN)
    for name in ("plain", "crafted"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text("{}")
    return tmp_path / "tasks.txt", [tmp_path / "plain", tmp_path / "crafted"], tmp_path / "out"


def operator(out, count, started):
    """Watches the robot: `plain` does only what was demonstrated."""
    for _ in range(count):
        (out / "rollout.log").unlink(missing_ok=True)
        yield from "? "
        while not (line := (out / "rollout.log").read_text()):
            time.sleep(0.005)
        started.append(run := json.loads(line))
        yield "S" if "crafted" in run["--policy.path"] or run["--task"] in SHOWN else "f"


def test_blind_shuffled_saved_after_each_and_summed_as_table_3(bench, capsys):
    out, started, options = bench[2], [], {"rollout": ROBOT, "trials": 2}

    def first_sitting():
        yield from operator(out, 5, started)
        assert [t["success"] is None for t in json.loads((out / "scores.json").read_text())["trials"]].index(True) == 5
        yield from "uq"

    assert trials(*bench, key=first_sitting().__next__, **options) is None
    findings = trials(*bench, key=operator(out, 12, started).__next__, **options)
    assert started.pop(4) == started[4]
    order = [(run["--policy.path"], run["--task"]) for run in started]
    assert len(set(order[:8])) == 8 and Counter(order[:8]) == Counter(order[8:]) and order[:8] != order[8:]
    assert "Put the red cup on the blue mat" in {task for _, task in order}
    assert [row[1:] for row in findings.sections[0].rows[:2]] == [
        ["100% (4/4; 51% to 100%)", "0% (0/4; 0% to 49%)"],
        ["100% (4/4; 51% to 100%)", "100% (4/4; 51% to 100%)"],
    ]
    shown = capsys.readouterr().err
    assert "Trial 16 of 16" in shown and "plain" not in shown and "crafted" not in shown
    assert "43/60" in (out / "report.html").read_text()
    with pytest.raises(CraftError, match="trials was 2, now 3"):
        trials(*bench, rollout=ROBOT, trials=3)


def test_a_fault_of_the_robot_is_not_scored(bench):
    with pytest.raises(CraftError, match="not scored"):
        trials(*bench, rollout=[*ROBOT, "--broken"], key=operator(bench[2], 1, []).__next__)
    assert not (bench[2] / "scores.json").exists()


@pytest.mark.parametrize("ignored", [["--ignore=SIGINT"], ["--ignore=SIGINT", "--ignore=SIGTERM"]])
def test_a_rollout_that_ignores_signals_is_ended_and_not_scored(bench, monkeypatch, ignored):
    monkeypatch.setattr(trials_command, "_STOPPING_S", 0.2)
    with pytest.raises(CraftError, match="ended by force"):
        trials(*bench, rollout=[*ROBOT, *ignored], key=operator(bench[2], 1, []).__next__)
    assert not (bench[2] / "scores.json").exists()


@pytest.mark.parametrize(("rollout", "message"), [([], "Name the robot"), ([*ROBOT, "--task=x"], "set for each trial")])
def test_bad_options(bench, rollout, message):
    with pytest.raises(CraftError, match=message):
        trials(*bench, rollout=rollout)


def test_at_a_terminal_with_lerobot_rollout_and_the_simulated_panda(trained, tmp_path):
    (tmp_path / "tasks.txt").write_text("pick the red cube and place it on the red plate")
    robot = ["--robot.type=sim", "--robot.env.type=craft", "--fps=20", "--play_sounds=false"]
    start = command("craft", "trials", tmp_path / "tasks.txt", trained, "--trials", 1, "--duration", 1, "--json")
    keyboard, terminal = pty.openpty()
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*start, "--out", tmp_path / "out", "--", *robot], **pipes) as process:
        try:
            for prompt, key in (("Set the scene", b" "), ("Time is up", b"s")):
                line = next(line for line in process.stderr if prompt in line or "failed" in line)
                assert prompt in line, (tmp_path / "out/rollout.log").read_text()
                time.sleep(0.3)  # Input from before the terminal turns raw is dropped.
                os.write(keyboard, key)
            assert json.loads(process.communicate(timeout=60)[0])["sections"][0]["rows"][0][1].startswith("100% (1/1")
        finally:
            process.kill()
    assert "Rollout finished" in (tmp_path / "out/rollout.log").read_text()


def test_a_closed_terminal_is_an_error(bench):
    with pytest.raises(CraftError, match="in a terminal"):
        trials(*bench, rollout=ROBOT, key=lambda: "")
