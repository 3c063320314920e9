"""Each of the demonstrator's habits, measured from the motion against the same scenes without it."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from lerobot_craft import CraftError, collect
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.data.origin import ORIGIN_FILE, TRUE_LABELS_FILE, Origin
from lerobot_craft.sim import demonstrator
from lerobot_craft.sim.demonstrator import Demonstration
from lerobot_craft.sim.habits import HABITS, Habits
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.skills.labels import Labels

PICK_PLACE = get_benchmark("pick-place")
TASK = ("red cube", "yellow plate")
FPS = 20
EPISODES = 8


@cache
def episodes(*names, fumbles=0.0):
    found = []
    for index in range(EPISODES):
        world = PICK_PLACE.scene("train", 0, index)
        demonstration = Demonstration(PICK_PLACE, world, TASK, np.random.default_rng(index), Habits(names, fumbles))
        frames = [(action, operation, world.grip_m) for action, operation in demonstration]
        assert demonstration.succeeded
        action, operation, grip_m = map(np.array, zip(*frames, strict=True))
        found.append(SimpleNamespace(action=action, operation=operation, grip_m=grip_m, world=world))
    return found


@pytest.fixture
def steady_episodes(monkeypatch):
    """With no tremor, which strays as far as a bow or an overshoot does."""
    monkeypatch.setattr(demonstrator, "_TREMOR", np.zeros(3))
    return episodes.__wrapped__


def moving(episode):
    return np.abs(episode.action[:, :3]).max(axis=1) > 0.25


def carry_m(episode):
    return episode.grip_m[episode.operation == 1, :2]


def test_waits_last_up_to_three_seconds_at_each_end_and_tremble():
    waiting = episodes("waits")
    before_s = np.array([moving(e).argmax() for e in waiting]) / FPS
    after_s = np.array([moving(e)[::-1].argmax() for e in waiting]) / FPS
    for seconds in (before_s, after_s):
        assert 2 < seconds.max() <= 3 and np.ptp(seconds) > 1
    longest = waiting[before_s.argmax()]
    assert 0.0002 < np.ptp(longest.grip_m[: 2 * FPS], axis=0).max() < 0.005


def test_pauses_stop_the_hand_between_moves():
    def longest_stop_s(episode):
        return np.diff(np.flatnonzero(moving(episode))).max() / FPS

    assert max(map(longest_stop_s, episodes())) < 0.4
    assert 1 < max(map(longest_stop_s, episodes("pauses"))) < 3.3


def test_speed_differs_between_episodes():
    slowdown = [len(a.action) / len(b.action) for a, b in zip(episodes("uneven-speed"), episodes(), strict=True)]
    assert min(slowdown) > 0.9 and np.ptp(slowdown) > 0.2


def test_paths_bow(steady_episodes):
    def bow_m(episode):
        path = carry_m(episode) - carry_m(episode)[0]
        x, y = path[-1] / np.linalg.norm(path[-1])
        return np.abs(path @ [-y, x]).max()

    assert max(map(bow_m, steady_episodes())) < 0.01
    assert 0.03 < max(map(bow_m, steady_episodes("bowed-paths"))) < 0.1


def test_overshoots_pass_the_target_by_up_to_three_centimetres(steady_episodes):
    def past_m(episode):
        path = carry_m(episode) - episode.world.position_m(TASK[1])[:2]
        return (path @ -path[0]).max() / np.linalg.norm(path[0])

    assert max(map(past_m, steady_episodes())) < 0.008
    assert 0.012 < max(map(past_m, steady_episodes("overshoot"))) < 0.035


def test_a_missed_grasp_shuts_twice_within_the_pick():
    for episode in episodes("missed-grasps", fumbles=1.0):
        assert (np.diff(episode.action[episode.operation == 0, 6]) > 0).sum() == 2


def test_the_hand_goes_back_to_rest_within_the_last_skill():
    for episode, plain in zip(episodes("return-to-rest"), episodes(), strict=True):
        assert np.array_equal(episode.action[: len(plain.action)], plain.action)
        assert episode.grip_m[-1] == pytest.approx(episode.grip_m[0], abs=0.015)
        assert episode.operation[-1] == 1 and PICK_PLACE.achieved(episode.world) == [TASK]


@pytest.mark.parametrize(("names", "replays"), [((), False), (("recorded-tremor",), True), (HABITS, True)])
def test_a_recording_replays_exactly_if_it_holds_the_tremor(names, replays):
    episode = episodes(*names)[0]
    world = PICK_PLACE.scene("train", 0, 0)
    for action in episode.action:
        world.step(action)
    assert np.array_equal(world.data.qpos, episode.world.data.qpos) == replays


def test_a_habit_draws_the_same_whichever_others_are_on():
    assert [moving(e).argmax() for e in episodes("waits")] == [
        moving(e).argmax() for e in episodes("waits", "overshoot")
    ]


def test_collect_records_its_habits_and_keeps_a_press_that_ends_at_home(tmp_path):
    collect("pick-place-press", tmp_path, scenes=1, image_size=16, without=("waits", "missed-grasps"))
    origin = Origin.read(tmp_path / ORIGIN_FILE)
    assert set(HABITS) - set(origin.habits) == {"waits", "missed-grasps"}
    assert (origin.fumbles, origin.successes) == (0, 2)
    truth = Labels.read(tmp_path / TRUE_LABELS_FILE).episodes
    for recording, labels in zip(Dataset(tmp_path).recordings(), truth, strict=True):
        assert recording.state[-1] == pytest.approx(recording.state[0], abs=0.03)
        assert (labels.segments[0].start, labels.segments[-1].end) == (0, len(recording.state))


def test_choosing_habits(tmp_path):
    assert Habits.without() == Habits(HABITS, 0.1)
    assert Habits.without(["all"]) == Habits((), 0.0)
    assert Habits.without("all", fumbles=0.5) == Habits(("missed-grasps",), 0.5)
    with pytest.raises(CraftError, match="Did you mean 'waits'"):
        collect("pick-place", tmp_path, without=["wait"])
    with pytest.raises(CraftError, match="from 0 to 1"):
        collect("pick-place", tmp_path, fumbles=2)
