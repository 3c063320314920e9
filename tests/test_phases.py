"""Waits, failed grasps and the way home, against recordings in which it is known where they are."""

import numpy as np
import pytest
from helpers import LEAVE, PICK_AND_PLACE, REACH, motion, write_dataset
from people import ARMS, LAG_S, SIDES, Person

from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.corpus.timeline import step_dimensions
from lerobot_craft.data.dataset import ACTION, STATE, Dataset

HABITS = {"wait_s": 4, "pause_s": 2, "goes_home": True}


def read(root):
    return Corpus.read(Dataset(root))


@pytest.mark.parametrize("arm", ARMS)
def test_habits_change_neither_the_work_nor_the_targets(tmp_path, arm):
    person = Person(**arm, **HABITS)
    tidy, untidy = read(Person(**arm).record(tmp_path / "tidy")), read(person.record(tmp_path / "untidy"))
    for before, after in zip(tidy.stretches[0], untidy.stretches[0], strict=True):
        assert len(after.frames) == pytest.approx(len(before.frames), abs=0.35 * person.fps)
    pick, place = untidy.stretches[0]
    wanted = person.to_units(np.array([[0.1, SIDES["red"], 0], [0.3, SIDES["red"], 0]]))
    assert untidy.state[[pick.target, place.target], :-1] == pytest.approx(wanted, abs=0.025 * person.scale)
    assert pick.frames[0] == pytest.approx(person.frame("set out"), abs=0.15 * person.fps)
    assert person.frame("released") < max(place.frames) < person.frame("home") - person.fps


@pytest.mark.parametrize("arm", ARMS)
def test_no_chunk_of_the_work_stands_still_and_every_chunk_after_it_does(tmp_path, arm):
    person = Person(**arm, **HABITS)
    corpus = read(person.record(tmp_path / "data"))
    phases = corpus.phases[0]

    def change(frames):
        window, valid = corpus.timeline.chunks(frames, person.fps // 2)
        assert valid.all()
        return np.ptp(corpus.timeline.actions[window], axis=1).max(axis=1) / person.scale

    assert change(phases.work[phases.work < person.frame("released")]).min() > 0.01
    assert change(phases.finished).max() == 0
    held = corpus.timeline.actions[phases.finished[-1]]
    assert held[-1] == 0  # The gripper stays open.
    assert np.linalg.norm(held[:-1] - person.to_units(np.array([0.3, SIDES["red"], 0.09]))) < 0.04 * person.scale


@pytest.mark.parametrize("arm", ARMS)
def test_a_failed_grasp_is_not_imitated_and_the_recovery_from_it_is(tmp_path, arm):
    person = Person(**arm, misses=True)
    corpus = read(person.record(tmp_path / "data"))
    pick, _ = corpus.stretches[0]
    closing = range(person.frame("miss") + 1, person.frame("lifted nothing") - round(LAG_S * person.fps))
    assert not set(closing) & set(pick.frames)
    assert person.frame("open again") - 1 in pick.frames
    window, valid = corpus.timeline.chunks([person.frame("over")], 3 * person.fps)
    assert window[valid].max() <= person.frame("miss")  # No chunk jumps over the gap.


def test_a_second_hand_that_holds_the_bag_meanwhile_is_no_failed_grasp(tmp_path):
    steadying = motion((0, 0, 0.5, 0.3, 0), (8, 0.2, 0.4, 0, 0), (3, 0.2, 0.4, 0, 0.6), (52, 0.2, 0.41, 0, 0.6))
    steadying = np.vstack([steadying, motion((0, 0.2, 0.41, 0, 0.6), (3, 0.2, 0.41, 0, 0), (3, 0.2, 0.41, 0.1, 0))])
    names = [f"{side}_{part}" for side in ("left", "right") for part in ("waist", "elbow", "wrist", "gripper")]
    episodes = [("put the cup in the bag", np.hstack([steadying, PICK_AND_PLACE]))] * 2
    root = write_dataset(tmp_path / "data", episodes, names=names)
    settled = [entry.model_copy(update={"needs_review": False}) for entry in read(root).labels.episodes]
    phases = Corpus.read(Dataset(root), known=settled).phases[0]
    assert not phases.retrying.any() and phases.targets == pytest.approx([24, 56], abs=3)


def test_a_slow_careful_approach_is_work(tmp_path):
    creep = motion(REACH[0], (18, 0.2, 0, 0.03, 0), (80, 0.2, 0, 0, 0))
    state = np.vstack([creep, PICK_AND_PLACE[20:]])
    corpus = read(write_dataset(tmp_path / "data", [("put the cup on the mat", state)] * 2))
    heights = state[[frame for frame in corpus.stretches[0][0].frames if frame >= 18], 2]
    assert np.abs(np.diff(heights)).max() < 0.02 and ((heights > 0.003) & (heights < 0.027)).any()


def test_a_press_ends_at_the_button_and_a_lift_keeps_its_way_back(tmp_path):
    home = (20, 0, 0, 0.3, 0)
    press = motion(*REACH, (10, 0.2, 0, 0.1, 0), home, (30, *home[1:]))
    lift = motion(*REACH, (4, 0.2, 0, 0, 0.6), (20, 0, 0, 0.3, 0.6), (30, 0, 0, 0.3, 0.6))
    carry = np.vstack([PICK_AND_PLACE, motion((0, *LEAVE[0][1:]), home)])
    episodes = [("press the bell", press), ("pick up the cup", lift), *[("put the cup on the mat", carry)] * 3]
    corpus = read(write_dataset(tmp_path / "data", episodes))
    assert [phases.end for phases in corpus.phases[:2]] == pytest.approx([21, 43], abs=2)


def test_steps_are_told_from_places():
    rng = np.random.default_rng(0)
    steps = np.sin(np.arange(3000)[:, None] / [17, 29])
    state = np.cumsum(steps, axis=0) - steps
    in_another_space = np.sin(state[:, :1] / 40) - 0.4
    almost_constant = np.pi + rng.normal(0, 1e-3, (3000, 1))
    gripper = np.sign(rng.normal(size=(3000, 1)))
    action = np.hstack([steps, state - 20, in_another_space, almost_constant, gripper])
    assert step_dimensions(state, action, grippers=[6]).tolist() == [True, True, False, False, False, False, False]


def test_recordings_with_no_state_keep_every_frame(tmp_path):
    root = Person(**HABITS).record(tmp_path / "data")
    dataset = Dataset(root)
    dataset.folders[0].features.pop(STATE)
    dataset.widths[STATE] = 0
    corpus = Corpus.read(dataset)
    assert [frame for stretch in corpus.stretches[0] for frame in stretch.frames] == list(corpus.episodes[0])
    assert (corpus.timeline.actions == corpus.action).all() and dataset.widths[ACTION] == 4


def test_real_recordings(outside_data):
    """In episode 1 a first closing, from frame 24 to 42, lifts without the block."""
    corpus = read(outside_data / "franka_real")
    assert corpus.phases[1].retrying[26:38].all() and not corpus.phases[11].retrying.any()
    assert [corpus.phases[episode].targets[0] for episode in (0, 1, 11)] == pytest.approx([34, 61, 32], abs=3)
    assert 0.5 < sum(len(phases.work) for phases in corpus.phases) / len(corpus.state) < 1
