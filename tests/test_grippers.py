from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import CARRY, LEAVE, PICK_AND_PLACE, REACH, motion, write_dataset
from made_up_arms import TASKS, Robot, record

from lerobot_craft import segment
from lerobot_craft.data.angles import unwrapped
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.segmentation.gripper import Gripper
from lerobot_craft.segmentation.labelling import catalogue_of, label
from lerobot_craft.segmentation.motion import MotionSegmenter

PUT = "put the cup on the mat"
HOME = ((25, 0, 0, 0.3, 0),)


def segmented(dataset):
    catalogue = catalogue_of(dataset, None)
    segmenter = MotionSegmenter(dataset, catalogue.instructions)
    return segmenter, label(dataset, catalogue, segmenter).episodes


def starts(labels):
    return [part.start for part in labels.segments[1:]]


def test_made_up_robots_of_many_kinds(tmp_path):
    outcomes = Counter()
    for seed in range(40):
        rng = np.random.default_rng(seed)
        robot = Robot.drawn(rng)
        truth, gripper_dimensions = record(tmp_path / str(seed), robot, rng, episodes=6)
        segmenter, episodes = segmented(Dataset(tmp_path / str(seed)))
        if "carry" in TASKS[robot.task]:
            assert segmenter.gripper_dimensions == gripper_dimensions, robot
            assert {gripper.closing for gripper in segmenter.grippers} == {-np.sign(robot.gripper_unit)}, robot
        slack = max(0.25 * robot.fps, 1.5)
        for labels, ranges in zip(episodes, truth, strict=True):
            outcomes[labels.needs_review] += 1
            if not labels.needs_review:
                assert np.abs(np.clip(starts(labels), *ranges.T) - starts(labels)).max() <= slack, robot
    assert outcomes[True] < 0.03 * outcomes.total()


def test_no_joint_is_taken_for_a_gripper_that_was_not_recorded(tmp_path):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        record(tmp_path / str(seed), replace(Robot.drawn(rng), task=PUT, layout="no gripper"), rng, episodes=4)
        assert all(labels.needs_review for labels in segmented(Dataset(tmp_path / str(seed)))[1])


def test_real_episodes_without_their_names(outside_data):
    dataset = Dataset(outside_data / "franka_real")
    for feature in dataset.folders[0].features.values():
        feature["names"] = None
    segmenter, episodes = segmented(dataset)
    assert (segmenter.gripper_dimensions, segmenter.grippers[0].closing, segmenter.doubt) == ([6, 13], 1, "")
    assert [starts(episodes[number])[0] for number in (0, 1, 11)] == pytest.approx([34, 61, 32], abs=1)


@pytest.mark.parametrize(
    "names", [["gripper_pose_x", "gripper_pose_y", "gripper_pose_z", "width"], ["a", "claw", "b", "c"]]
)
def test_motion_overrules_a_misleading_name(tmp_path, names):
    segmenter, episodes = segmented(Dataset(write_dataset(tmp_path / "data", [(PUT, PICK_AND_PLACE)], names=names)))
    assert (segmenter.gripper_dimensions, starts(episodes[0]), episodes[0].note) == ([3, 7], [26], "")


@pytest.mark.parametrize("scale", [1, -100])
@pytest.mark.parametrize("rest", [0, 1])
def test_the_polarity_of_a_gripper_that_only_picks(tmp_path, rest, scale):
    opening = ((0, 0, 0, 0.3, rest), (4, 0.04, 0, 0.24, 0), (16, 0.2, 0, 0, 0))
    state = motion(*opening, *CARRY[:3]) * [1, 1, 1, scale]
    segmenter, _ = segmented(Dataset(write_dataset(tmp_path / "data", [("pick up the cup", state)])))
    assert (segmenter.grippers[0].closing, segmenter.doubt) == (np.sign(scale), "")


def test_a_doubtful_polarity_or_dimension_marks_every_episode(tmp_path):
    def visit(y, before, after):
        return (15, 0.3, y, 0.1, before), (8, 0.3, y, 0, before), (4, 0.3, y, 0, after), (8, 0.3, y, 0.1, after)

    either_way = motion(REACH[0], *visit(-0.2, 0, 1), *visit(0, 1, 0), *visit(0.2, 0, 1), (25, 0, 0, 0.3, 1))
    labels = segment(write_dataset(tmp_path / "way", [(PUT, either_way)] * 2), tmp_path / "way.json")
    assert [e.note for e in labels.episodes] == ["the motion does not show which way 'gripper' closes"] * 2

    late = motion(*REACH, (6, 0.2, 0, 0, 0), *CARRY, *LEAVE)
    early = np.append(late[3:, 3], [0] * 3)
    root = write_dataset(tmp_path / "two", [(PUT, np.column_stack([early, late]))], names=list("abcde"))
    assert "move like a gripper" in segment(root, tmp_path / "two.json").episodes[0].note


def test_an_empty_gripper_carries_nothing(tmp_path):
    """Each second trip is the longer, but the fingers meet."""
    idle = ((4, 0.2, 0.3, 0.15, 1), (20, 0.5, -0.2, 0.1, 1), (4, 0.5, -0.2, 0.1, 0))
    episodes = [(PUT, motion(*REACH, *CARRY, *LEAVE, *extra, *HOME)) for extra in [()] * 5 + [idle]]
    missed = motion(*REACH, *CARRY, *LEAVE, *HOME) / [1, 1, 1, 0.6]
    _, found = segmented(Dataset(write_dataset(tmp_path / "data", [*episodes, (PUT, missed)])))
    assert [(starts(e), e.needs_review) for e in found] == [([26], False)] * 6 + [([26], True)]


def test_a_hand_over_is_one_carry(tmp_path):
    giver = motion(
        *REACH, *CARRY[:4], (10, 0.2, 0.3, 0.1, 0.6), (4, 0.2, 0.3, 0.1, 0), (25, 0, 0, 0.3, 0), (15, *REACH[0][1:])
    )
    meet = ((0, 0, 0.6, 0.3, 0), (30, 0, 0.6, 0.3, 0), (20, 0.2, 0.3, 0.1, 0), (4, 0.2, 0.3, 0.1, 0.6))
    deliver = ((10, 0.2, 0.3, 0.1, 0.6), (20, 0.3, 0.7, 0, 0.6), (4, 0.3, 0.7, 0, 0), (14, 0.3, 0.7, 0.15, 0))
    state = np.hstack([giver, motion(*meet, *deliver)])
    _, found = segmented(Dataset(write_dataset(tmp_path / "data", [(PUT, state)], names=list("abcdefgh"))))
    assert (starts(found[0]), found[0].note) == ([26], "")


def test_holds_list_every_closing_but_no_wobble():
    miss = ((4, 0.2, 0, 0, 1), (8, 0.2, 0, 0.05, 1), (4, 0.2, 0, 0.05, 0), (8, 0.2, 0, 0, 0))
    state = motion(*REACH, *miss, *CARRY, *LEAVE, (4, 0.2, 0.3, 0.15, 1), (20, 0, 0, 0.3, 1))
    state[60:66, 3] -= 0.1
    holds = Gripper(3, (0, 1, 2), span=1, fps=20).holds(state)
    assert [(hold.start, hold.end, hold.released) for hold in holds] == [
        (24, 36, True),
        (50, 84, True),
        (98, 118, False),
    ]
    assert [hold.travel for hold in holds] == pytest.approx([0.05, 0.3, np.linalg.norm([0.2, 0.3, 0.15])])


@pytest.mark.parametrize("turn", [2 * np.pi, 360])
def test_angles_are_unwrapped_and_nothing_else(turn):
    true = np.column_stack([np.linspace(0.4, 0.6, 9) * turn, np.arange(9) % 2 * 1000])
    stored = true.copy()
    stored[:, 0] = (stored[:, 0] + turn / 2) % turn - turn / 2
    assert unwrapped(stored) == pytest.approx(true)
