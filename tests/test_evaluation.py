import shutil

import numpy as np
import pytest
from helpers import PICK_AND_PLACE
from scipy.stats import binomtest
from upstream import CAMERAS, make_upstream

from lerobot_craft import CraftError, collect, evaluate, probe, train
from lerobot_craft.commands.report import write_report
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.data.writer import DatasetWriter, Take
from lerobot_craft.formats.results import Rate
from lerobot_craft.formats.runs import RunRecord
from lerobot_craft.sim.demonstrator import Demonstration
from lerobot_craft.sim.habits import NO_HABITS
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.skills.parse import parse
from lerobot_policy_craft.evaluation.players import LocalPlayer
from lerobot_policy_craft.evaluation.rollouts import roll_out, schedule
from lerobot_policy_craft.evaluation.summary import summarise
from lerobot_policy_craft.runtime.actor import Actor

PICK_PLACE = get_benchmark("pick-place")


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (3, 7), (176, 180), (60, 60)])
def test_intervals_are_wilsons(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert Rate(successes=successes, trials=trials).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("habit", "outcome", "lifts"),
    [
        (lambda cube, plate: (cube, plate), {"instructed": 12}, 12),
        (lambda cube, plate: (cube, cube.replace("cube", "plate")), {"shares_object": 12}, 12),
        (lambda cube, plate: (plate.replace("plate", "cube"), plate), {"shares_target": 12}, 0),
        (lambda cube, plate: ("red cube", "blue plate"), {"instructed": 1, "other": 11}, 3),
    ],
)
def test_scripted_habits_are_scored_as_in_a2(trained, habit, outcome, lifts):
    rollouts = schedule(PICK_PLACE, "validation", 1, [0])
    for rollout in rollouts:
        script, world = rollout.start(), rollout.start()
        done = habit(*rollout.combination)
        for action, _ in Demonstration(PICK_PLACE, script, done, np.random.default_rng(0), NO_HABITS):
            world.data.qpos[:], world.data.qvel[:] = script.data.qpos, script.data.qvel
            rollout.advance(world, action[None])
    result = summarise(LocalPlayer(Actor.load(trained)), PICK_PLACE, rollouts)
    assert {name: count for name, count in result.outcomes.items() if count} == outcome
    assert (result.right_first_entity.successes, result.undemonstrated.trials, result.demonstrated.trials) == (
        lifts,
        12,
        4,
    )
    assert result.undemonstrated.successes == outcome.get("instructed", 0)


def test_a_rollout_does_not_depend_on_the_rest_of_its_batch(trained, monkeypatch):
    monkeypatch.setattr(PICK_PLACE, "max_steps", 12)
    actor, many, one = (
        LocalPlayer(Actor.load(trained)),
        schedule(PICK_PLACE, "test", 3, [4, 5]),
        schedule(PICK_PLACE, "test", 1, [5])[2:3],
    )
    roll_out(actor, many), roll_out(actor, one)
    assert np.array(one[0].actions) == pytest.approx(np.array(many[50].actions), abs=1e-3)
    assert {len(rollout.actions) for rollout in many} == {12}
    assert len({rollout.start().data.qpos.tobytes() for rollout in many}) == 6


def test_the_report_shows_collisions_and_wordings(trained, tmp_path, monkeypatch):
    obstacles = get_benchmark("pick-place-obstacles")
    monkeypatch.setattr(obstacles, "max_steps", 2)
    monkeypatch.setattr(obstacles, "rewordings", ("{0} onto {1}",))
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("evaluations"))
    evaluate(run, obstacles.name, trials=1, reworded=True)
    text = write_report([run], tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Collisions, undemonstrated</th><td>0% (0/12;" in text
    assert "&lt;pick&gt; onto &lt;place&gt;”</th><td>0% (0/16;" in text


def scripted(listens_to):
    """Replays the recording, shifted by the words of the steps that `listens_to` picks, plus a little noise."""

    def chunks(dataset):
        recordings = list(Dataset(dataset).recordings())
        frames = {r.state[n].tobytes(): (r, n) for r in recordings for n in range(r.episode.length)}
        spread = np.concatenate([r.action for r in recordings]).std(axis=0)

        def predict(self, inputs, instructions, seeds):
            recording, frame = frames[inputs["observation.state"][0].tobytes()]
            step = int((recording.action[: max(frame - 3, 0), 6] > 0).any())
            told, true = parse(instructions[0]).skills, parse(recording.instruction).skills
            shift = sum(told[n : n + 1] != true[n : n + 1] for n in listens_to(step))
            noise = np.stack([np.random.default_rng(seed).normal(size=(5, 7)) for seed in seeds]) * 0.1 / 2**0.5
            return recording.action[frame : frame + 5] + (shift + noise) * spread

        return predict

    return chunks


@pytest.mark.parametrize(
    ("listens_to", "scores"),
    [
        (lambda step: [step], {"pick": 0.985, "place": 0.985}),  # 1 / (1 + noise 0.01 + error 0.005)
        (lambda step: [], {"pick": 0, "place": 0}),
        (lambda step: [0], {"pick": 0.985, "place": 0}),
        (lambda step: [0, 1], {"pick": 0.496, "place": 0.985}),
    ],
)
def test_the_probe_scores_policies_whose_habits_are_known(
    trained, demonstrations, tmp_path, monkeypatch, listens_to, scores
):
    monkeypatch.setattr(Actor, "chunks", scripted(listens_to)(demonstrations))
    result = probe(trained, demonstrations, out=tmp_path / "probe.html", frames=4)
    assert result.operations == pytest.approx(scores, abs=0.01)
    assert result.score == pytest.approx(min(scores.values()), abs=0.01)
    assert all((row.future is None) == (row.skill.operation == "place") for row in result.skills)


def test_the_probe_keeps_to_held_out_episodes_and_draws_its_page(trained, demonstrations, tmp_path, page):
    result = probe(trained, demonstrations, out=tmp_path / "probe.html", frames=2)
    held_out = RunRecord.read(trained / "run.json").held_out
    assert (result.held_out, result.episodes_note) == (True, f"{len(held_out)} held-out episodes")
    page.goto((tmp_path / "probe.html").as_uri())
    assert page.locator("tr").count() == 9 and page.evaluate("document.images[0].naturalWidth") > 0
    seen = min(set(range(48)) - set(held_out))
    assert not probe(trained, demonstrations, out=tmp_path / "probe.html", frames=1, episodes=[seen]).held_out


def test_the_probe_takes_all_of_a_runs_datasets_or_just_one(tmp_path):
    collect("so101", tmp_path / "data", scenes=2, image_size=16, fumbles=0)
    train(tmp_path / "data", tmp_path / "run", method="ft", steps=5, checkpoints=1, held_out=0.5)
    everything = probe(tmp_path / "run", tmp_path / "data", frames=1)
    assert (everything.episodes_note, len(everything.skills)) == ("3 held-out episodes", 6)
    one = probe(tmp_path / "run" / "policy", tmp_path / "data" / "red-cube-bowl", out=tmp_path / "one.html", frames=1)
    assert (one.held_out, [row.skill.entity for row in one.skills]) == (True, ["red cube", "bowl"])
    assert all(row.current > 0 for row in one.skills)


def test_the_probe_takes_lerobots_own_policies(demonstrations, tmp_path, monkeypatch):
    make_upstream("smolvla", tmp_path, monkeypatch)
    state, images = (
        np.pad(PICK_AND_PLACE, ((0, 0), (0, 1))),
        dict.fromkeys(CAMERAS, np.zeros((71, 48, 64, 3), np.uint8)),
    )
    writer = DatasetWriter(
        tmp_path / "data", 20, "test", dict.fromkeys(CAMERAS, (48, 64)), [*"xyz", "gripper", "w"], "xyz"
    )
    writer.finish(
        [writer.write_videos(0, [Take(f"put cup {n} on mat {n}", state, state[:, :3], images) for n in (1, 2)])]
    )
    result = probe(tmp_path / "base", tmp_path / "data", out=tmp_path / "probe.html", frames=1)
    assert not result.held_out and result.score < 0.1
    assert all(0 < row.current < 1 for row in result.skills)  # Shared noise: random weights barely hear the words.
    with pytest.raises(CraftError, match="robot that it was trained for"):
        probe(tmp_path / "base", demonstrations, out=tmp_path / "probe.html")
