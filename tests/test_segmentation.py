import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import CARRY, DATA_FILE, LEAVE, PICK_AND_PLACE, REACH, edit_column, edit_json, motion, write_dataset

from lerobot_craft import CraftError, collect, segment
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.data.origin import TRUE_LABELS_FILE
from lerobot_craft.segmentation.labelling import read_labels
from lerobot_craft.skills.labels import Labels

PUT = "put the cup on the mat"


def starts(labels):
    return [[segment.start for segment in episode.segments[1:]] for episode in labels.episodes]


def found(tmp_path, *episodes, **options):
    return segment(write_dataset(tmp_path / "data", episodes, **options), tmp_path / "labels.json")


@pytest.mark.parametrize(("benchmark", "scenes"), [("pick-place", 4), ("pick-place-press", 8), ("so101", 3)])
def test_simulated_episodes_with_fumbles(tmp_path, benchmark, scenes):
    collect(benchmark, tmp_path / "data", scenes=scenes, seed=3, fumbles=0.7, image_size=16)
    dataset = Dataset(tmp_path / "data")
    true = [e for root in dataset.roots for e in read_labels(root / TRUE_LABELS_FILE, dataset.recordings()).episodes]
    ours = segment(tmp_path / "data", tmp_path / "labels.json").episodes
    assert np.mean([labels.needs_review for labels in ours]) <= 0.15
    for recording, labels, truth in zip(dataset.recordings(), ours, true, strict=True):
        if labels.needs_review:
            continue
        assert labels.task == truth.task
        arm = recording.state[:, :3]
        reach = np.linalg.norm(arm - arm[0], axis=1).max()
        for part, true_part in zip(labels.segments, truth.segments, strict=True):
            first, last = sorted([part.start, true_part.start])
            if last - first > 3:  # Then the arm must stand still in all the frames between but 3.
                ways = [arm[first + skipped : last - 2 + skipped] for skipped in range(4)]
                assert min(np.linalg.norm(way - way[0], axis=1).max() for way in ways) < 0.05 * reach


def test_real_episodes(outside_data, tmp_path):
    labels = segment(outside_data / "franka_real", tmp_path / "labels.json")
    assert [starts(labels)[episode][0] for episode in (0, 1, 11)] == pytest.approx([34, 61, 32], abs=3)
    assert [e.episode for e in labels.episodes if e.needs_review and not e.segments] == [4, 9, 12, 14]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("rest", ["open", "shut", "shut at first"])
@pytest.mark.parametrize("scale", [1, -100])
def test_any_polarity_units_or_resting_state_in_joint_space(tmp_path, scale, rest, named):
    before = ((0, 0, 0, 0.3, float(rest != "open")), (8, 0.08, 0, 0.18, float(rest != "open")), (3, 0.11, 0, 0.13, 0))
    after = ((4, 0.2, 0.3, 0.16, float(rest == "shut")), (20, 0, 0, 0.3, float(rest == "shut")))
    state = motion(*before, (9, 0.2, 0, 0, 0), *CARRY, *LEAVE, *after)
    rng = np.random.default_rng(0)
    joints = np.column_stack([state[:, :3] @ rng.normal(size=(3, 5)), state[:, 3]]) * scale
    names = [f"motor_{n}" for n in range(5)] + ["gripper.pos" if named else "motor_5"]
    episodes = [(PUT, joints + rng.normal(0, 3e-4 * abs(scale), joints.shape)) for _ in range(3)]
    assert np.ravel(starts(found(tmp_path, *episodes, names=names))) == pytest.approx([26] * 3, abs=2)


@pytest.mark.parametrize("scale", [1, -100])
@pytest.mark.parametrize("rest", [0, 1])
def test_a_press_that_leaves_the_gripper_opposite_to_how_it_began(tmp_path, rest, scale):
    start = ((0, -0.6, 0, 0.3, rest), (4, -0.6, 0, 0.3, 0), (16, 0.2, 0, 0, 0))
    press = ((15, 0.4, 0.1, 0.1, 1 - rest), (10, 0.4, 0.1, 0, 1 - rest))
    state = motion(*start, *CARRY, *LEAVE, *press) * [1, 1, 1, scale]
    assert starts(found(tmp_path, (f"{PUT} and press the button", state))) == [[26, 60]]


@pytest.mark.parametrize("scale", [1, -100])
def test_recordings_that_stop_before_the_gripper_opens(tmp_path, scale):
    assert starts(found(tmp_path, (PUT, motion(*REACH, *CARRY[:-1]) * [1, 1, 1, scale]))) == [[26]]


def test_either_of_two_arms(tmp_path):
    idle = np.tile(PICK_AND_PLACE[0], (len(PICK_AND_PLACE), 1))
    names = [f"{side}_{part}" for side in ("left", "right") for part in ("waist", "elbow", "wrist", "gripper")]
    episodes = [(PUT, np.hstack(arms)) for arms in ((idle, PICK_AND_PLACE), (PICK_AND_PLACE, idle))]
    assert starts(found(tmp_path, *episodes, names=names)) == [[26], [26]]


def test_presses_and_repeated_operations(tmp_path):
    press = ((15, 0.4, 0.1, 0.1, 0), (10, 0.4, 0.1, 0, 0), (10, 0.4, 0.1, 0.1, 0))
    labels = found(
        tmp_path,
        (f"{PUT} and press the button", motion(*REACH, *CARRY, *LEAVE, *press)),
        (f"press the button and {PUT}", motion(REACH[0], *press, REACH[1], *CARRY, *LEAVE)),
        (
            "press the bell and press the button",
            motion(REACH[0], *press, (15, 0, 0, 0.1, 0), (10, 0, 0, 0, 0), (10, 0, 0, 0.1, 0)),
        ),
        (f"{PUT} and put the pen on the mat", motion(*REACH, *CARRY, *LEAVE, REACH[1], *CARRY, *LEAVE)),
    )
    assert starts(labels) == [[26, 60], [25, 61], [25], [26, 60, 96]]
    assert not any(episode.needs_review for episode in labels.episodes)


def test_what_cannot_be_settled_is_flagged_and_gets_no_boundary(tmp_path):
    no_grasp, broken = PICK_AND_PLACE * [1, 1, 1, 0], np.where(np.arange(71)[:, None] == 5, np.nan, PICK_AND_PLACE)
    episodes = [(PUT, PICK_AND_PLACE), (PUT, no_grasp), (PUT, broken), (PUT, PICK_AND_PLACE[:1]), ("", PICK_AND_PLACE)]
    labels = found(tmp_path, *episodes, ("press the bell and close the box", no_grasp[:20]))
    assert [(e.needs_review, len(e.segments)) for e in labels.episodes] == [(False, 2)] + [(True, 0)] * 5


@pytest.mark.parametrize("column", ["subtask_index", "language_persistent"])
def test_a_datasets_own_subtasks_are_used(tmp_path, column):
    root = write_dataset(tmp_path / "data", [(PUT, PICK_AND_PLACE)])
    marks = {0: "reach for the cup", 15: "grasp the cup", 31: "move the cup to the mat", 55: "let go"}
    if column == "subtask_index":
        values = np.searchsorted(list(marks), np.arange(71), side="right") - 1
        pd.DataFrame({column: range(4)}, index=list(marks.values())).to_parquet(root / "meta/subtasks.parquet")
    else:
        values = [[{"style": "subtask", "content": text, "timestamp": at / 20} for at, text in marks.items()]] * 71
    pq.write_table(pq.read_table(root / DATA_FILE).append_column(column, [values]), root / DATA_FILE)
    edit_json(root / "meta/info.json", lambda info: info["features"].update({column: {"dtype": "other", "shape": [1]}}))
    labels = segment(root, tmp_path / "labels.json")
    assert (starts(labels), labels.episodes[0].source) == ([[31]], "dataset")


def move_boundary(labels, episode, end, start):
    first, second = labels["episodes"][episode]["segments"]
    first["end"], second["start"] = end, start


def test_a_rerun_keeps_corrections_and_never_loses_them(tmp_path):
    found(tmp_path, *[(PUT, PICK_AND_PLACE)] * 2)
    root, file = tmp_path / "data", tmp_path / "labels.json"
    edit_json(file, lambda labels: move_boundary(labels, 0, 30, 30))
    assert starts(segment(root, file)) == starts(segment(root, file)) == [[30], [26]]
    edit_column(root, "action", lambda rows: rows[0].__setitem__(0, 9.0))
    kept = file.read_bytes()
    with pytest.raises(CraftError, match="another recording as episode 0"):
        segment(root, file)
    assert file.read_bytes() == kept
    file.write_text("my notes")
    with pytest.raises(CraftError, match="not valid"):
        segment(root, file)
    assert file.read_text() == "my notes"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda labels: move_boundary(labels, 1, 20, 22), r"episode 1, segment 1 \(place mat\) leaves a gap"),
        (lambda labels: move_boundary(labels, 1, 22, 20), "episode 1, segment 1 .* overlap"),
        (lambda labels: move_boundary(labels, 1, 0, 0), "episode 1, segment 0 .* not after its start"),
        (lambda labels: labels["episodes"][1]["segments"][1].update(end=90), "episode 1 ends at frame 90"),
        (lambda labels: labels["episodes"][1].update(episode=7, content=None), "episode 7, which the dataset lacks"),
        (lambda labels: labels["episodes"][1].update(episode=0), "episode 0 is listed twice"),
        (lambda labels: labels.update(version=2), "Upgrade"),
    ],
)
def test_a_badly_edited_label_file_names_the_place(tmp_path, change, message):
    found(tmp_path, *[(PUT, PICK_AND_PLACE)] * 2)
    edit_json(tmp_path / "labels.json", change)
    with pytest.raises(CraftError, match=message):
        read_labels(tmp_path / "labels.json", Dataset(tmp_path / "data").recordings())


def test_names_in_a_label_file_are_read_as_people_type_them(tmp_path):
    clean = found(tmp_path, (PUT, PICK_AND_PLACE))
    edit_json(
        tmp_path / "labels.json", lambda f: f["episodes"][0]["segments"][0].update(operation="Pick.", entity="Cup\xa0")
    )
    assert Labels.read(tmp_path / "labels.json") == clean
