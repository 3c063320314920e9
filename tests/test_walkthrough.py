"""The commands of docs/walkthrough.md, as they stand there, on the simulated SO-101's datasets."""

import os
import re
import shlex
from pathlib import Path

import draccus
from helpers import run
from lerobot.scripts.lerobot_record import RecordConfig

from lerobot_craft import collect
from lerobot_craft.formats.runs import History

PAGE = Path(__file__).parents[1] / "docs" / "walkthrough.md"
BLOCKS = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
RECORD, *COMMANDS = (shlex.split(block.replace("\\\n", " ")) for block in BLOCKS)
SIMULATED_ARM = ["--robot.type=sim", "--robot.env.type=craft", "--robot.env.task=so101", "--play_sounds=false"]


def test_lerobot_takes_the_recording_command():
    config = draccus.parse(RecordConfig, args=RECORD[1:])
    assert (list(config.robot.cameras), config.dataset.push_to_hub) == (["front", "wrist"], False)


def test_the_other_commands_lead_from_the_recordings_to_a_moving_arm(tmp_path):
    collect("so101", tmp_path / "lerobot" / "me", scenes=3)  # Where `lerobot-record` would have put them.
    place = {"cwd": tmp_path, "env": os.environ | {"HF_LEROBOT_HOME": str(tmp_path / "lerobot")}}
    printed = {}
    for program, command, *options in COMMANDS:
        if program == "lerobot-rollout":
            options = [option for option in options if not option.startswith("--robot.")]
            options += [*SIMULATED_ARM, "--duration=1"]
        options += {"train": ["--steps=5"], "probe": ["--frames=1"]}.get(command, [])
        result = run(program, command, *options, **place)
        printed.setdefault(command if program == "craft" else program, result.stdout + result.stderr)

    assert "6 more need" in printed["audit"]
    assert "Counterfactual instructions" in (tmp_path / "preview.html").read_text()
    assert re.search(r"Bridges +pick \d+%, place \d+%", printed["train"])
    assert (tmp_path / "run" / "probe.html").exists()
    assert "green ball" in printed["lerobot-rollout"]
    trained_on = [History.read(tmp_path / name / "history.json").trained_on for name in ("run", "longer")]
    assert trained_on[0] == trained_on[1] and len(trained_on[0]) == 9
