import json
import shutil
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import edit_json, run, snapshot
from playwright.sync_api import expect

from lerobot_craft import CraftError, reproduce
from lerobot_craft.commands.reproduce import STUDIES as ALL_STUDIES
from lerobot_craft.formats.results import Rate
from lerobot_craft.formats.tables import Measure
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.skills.instruction import Skill
from lerobot_policy_craft.backbones.seam import Backbone
from lerobot_policy_craft.evaluation.rollouts import roll_out
from lerobot_policy_craft.studies import paper
from lerobot_policy_craft.studies.representations import EncodedFrame, neighbour_agreement, swap_changes
from lerobot_policy_craft.studies.setup import Setup
from lerobot_policy_craft.studies.switching import SwitchedRollout

STUDIES = ["main", "objectives", "queries", "guidance", "switching", "representations"]


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setattr("lerobot_craft.commands.reproduce.cores", lambda: 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    printed = run("craft", "reproduce", "main", "--smoke", "--json", "--out", out).stdout
    assert json.loads(printed) == json.loads((out / "results/main.json").read_text())
    return out


def test_every_study_shares_one_folder_and_one_report(folder, page):
    before = snapshot(folder / "pick-place")
    found = {study: reproduce(study, folder, smoke=True) for study in STUDIES}
    assert snapshot(folder / "pick-place").items() >= before.items()
    table = found["main"].sections[0]
    assert [row[0] for row in table.rows] == ["ft", "cag-va", "skill-composition", "craft", "craft-plus"]
    assert [(row[1].trials, row[2].trials) for row in found["main"].sections[2].rows] == [(4, 12)] * 5
    assert table.rows[3][-3:] == ["99.0 / 84.2", "94.0 / 64.3", "99.0 / 72.1"]
    losses = json.loads((folder / "pick-place/runs/craft_change_weight=0/history.json").read_text())["losses"][0]
    assert losses.keys() - {"step", "learning_rate", "gradient_norm"} == {"flow", "skill", "preserve"}

    page.goto((folder / "report.html").as_uri())
    expect(page.locator("article")).to_have_count(6)
    expect(page.locator("#main .heat")).to_have_count(10)
    expect(page.locator("#switching video")).to_have_count(9)
    expect(page.locator("#main td.paper").first).to_have_text("100.0 / 8.4")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 8
    with pytest.raises(CraftError, match="trials was 1, now 2"):
        reproduce("main", folder, smoke=True, trials=2)


def test_we_choose_on_validation_and_the_papers_way_on_the_test_rollouts(folder):
    def succeed(name, count, kind="undemonstrated"):
        def change(result):
            result[kind]["successes"], result["combinations"][1]["successes"] = count, 1

        edit_json(folder / "pick-place-press/rollouts" / f"{name}.json", change)

    history = folder / "pick-place-press/runs/craft/history.json"
    edit_json(history, lambda content: content.update(best_step=4))
    succeed("craft/step-2_test_seed-0", 6), succeed("craft/step-4_test_seed-1", 3)
    step = json.loads((folder / "pick-place-press/runs/ft/history.json").read_text())["best_step"]
    validation = folder / f"pick-place-press/rollouts/ft/step-{step}_guidance-2.0_validation_seed-0.json"
    assert json.loads(validation.read_text())["undemonstrated"]["trials"] == 0
    succeed(f"ft/step-{step}_guidance-1.5_validation_seed-0", 6)  # An older folder has these, and they must not count.
    succeed(f"ft/step-{step}_guidance-2.0_validation_seed-0", 1, "demonstrated")
    succeed(f"ft/step-{step}_guidance-4.0_test_seed-0", 6)
    ours, theirs = reproduce("main", folder, smoke=True, benchmarks=["pick-place-press"]).sections
    assert [(str(s.rows[3][2]), s.rows[3][4]) for s in (ours, theirs)] == [
        ("25.0 ± 35.4", "step 4"),
        ("50.0 ± 70.7", "step 2"),
    ]
    assert [s.rows[1][4] for s in (ours, theirs)] == ["full, ω = 2", "full, ω = 4"]


def test_another_backbone_and_a_pretrained_base(trained, tmp_path):
    swaps = reproduce("representations", tmp_path / "a", backbone="groot", smoke=True).sections[1]
    assert [row[0] for row in swaps.rows] == ["craft, without the skill loss", "craft", "craft-plus"]
    options = {"smoke": True, "benchmarks": ["pick-place"], "methods": ["ft-lora", "ft-frozen"]}
    with pytest.raises(CraftError, match="random weights"):
        reproduce("main", tmp_path / "b", **options)
    table = reproduce("main", tmp_path / "b", base=str(trained), **options).sections[0]
    assert [(row[0], row[5]) for row in table.rows] == [("ft-lora", "100.0 / 46.3"), ("ft-frozen", "99.0 / 21.1")]


def test_a_full_size_study_has_the_papers_settings():
    setup = Setup.sized("pi05", None, False, None, 0, False, {}, {})
    assert (setup.scenes, setup.image_size, setup.trials, len(setup.seeds)) == (50, 256, 50, 3)
    recipes = [setup.recipe(benchmark, {}) for benchmark in paper.TABLE_1]
    assert [(r.steps, r.checkpoints, r.batch_size, r.skill_queries) for r in recipes] == [
        (20_000, 10, 32, 48),
        (20_000, 10, 18, 32),
    ]


@pytest.mark.parametrize(
    ("release", "without", "select", "phrases"),
    [
        (None, [], "pick-place", ["has a person's habits", "on demonstrated combinations"]),
        ("0.2.0", ["all"], "pick-place:all", ["none of a person's habits", "on all combinations"]),
    ],
)
def test_a_folder_records_and_selects_as_its_protocol_says(tmp_path, monkeypatch, release, without, select, phrases):
    if release:
        shutil.copy(Path(__file__).parent / "released" / release / "study.json", tmp_path)
    options = {}
    for command in ("collect", "segment", "train"):
        monkeypatch.setattr(f"lerobot_policy_craft.studies.folder.{command}", lambda *_, **given: options.update(given))

    def train_one_run(runner):
        runner.train([runner.run_spec("pick-place", "ft")])
        return []

    monkeypatch.setitem(ALL_STUDIES, "main", ALL_STUDIES["main"]._replace(run=train_one_run))
    protocol = reproduce("main", tmp_path).protocol
    assert (options["without"], options["select"]) == (without, select)
    assert all(phrase in protocol for phrase in phrases)


def test_mean_and_spread_over_seeds():
    assert str(Measure.over([Rate(successes=n, trials=200) for n in (196, 199, 199)])) == "99.0 ± 0.9"


@pytest.mark.parametrize("after_lifting", [False, True])
def test_the_instruction_changes_at_the_right_moment(after_lifting, demonstrations):
    from lerobot_craft.data.dataset import Dataset

    benchmark, actions, told = get_benchmark("pick-place"), next(Dataset(demonstrations).recordings()).action, []

    def act(seen, instructions, seeds):
        told.append((instructions[0].split()[-2], len(rollout.actions), rollout.first_lifted))
        return actions[None, len(rollout.actions) :][:, :1]

    rollout = SwitchedRollout(
        benchmark, ("red cube", "blue plate"), "train", 0, 0, 12, before=benchmark.demonstrated[0]
    )
    rollout.after_lifting = after_lifting
    if after_lifting:
        advance = rollout.advance
        rollout.advance = lambda *step: (advance(*step), told[4:] and setattr(rollout, "first_lifted", "red cube"))
    roll_out(SimpleNamespace(image_size=16, remembers=False, reset=list, act=act), [rollout])
    assert [colour for colour, *_ in told].index("blue") == (5 if after_lifting else 10)


def test_swaps_and_neighbours_by_hand():
    class Echo(torch.nn.Linear):
        """Its chunk is its skill representation."""

        spec, action_width = SimpleNamespace(chunk_size=1, action_dim=2), 2
        flow, integration_steps, clamps_actions = Backbone.flow, 1, False
        expert_given = staticmethod(lambda state, skill: lambda noisy, time: (noisy - skill["x"][:, None])[None])

    points = [("pick", "a", 0, [4, 0]), ("pick", "a", 1, [4, 1]), ("pick", "a", 0, [4, 0.1]), ("pick", "b", 1, [4, 3])]
    points += [("place", "a", 2, [90, 90])]
    frames = [EncodedFrame(Skill(op, e), episode, {}, {"x": torch.tensor([x]).float()}) for op, e, episode, x in points]
    same, other = swap_changes(Echo(1, 1), frames, 1, Random(0))
    assert same == pytest.approx([1 / 4]) and other == pytest.approx([3 / 4, np.mean([3, 2.9]) / 5])
    assert neighbour_agreement(torch.cat([frame.z_skill["x"] for frame in frames]), frames) == 3 / 5
