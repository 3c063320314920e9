import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CAMERA, DATA_FILE, PICK_AND_PLACE, edit_column, edit_json, write_dataset
from PIL import Image

from lerobot_craft import CraftError, audit, segment
from lerobot_craft.commands.review.episodes import LabelEditor
from lerobot_craft.data.dataset import ACTION, STATE, Dataset
from lerobot_craft.data.video import read_frames
from lerobot_craft.data.writer import DatasetWriter, Take
from lerobot_craft.segmentation.labelling import read_labels

NAMES = ["x", "y", "z", "gripper"]


def task(root, thing, delays, **options):
    """One episode for each delay, whose `place` starts at frame 26 + delay."""
    states = [np.vstack([PICK_AND_PLACE[[0] * delay], PICK_AND_PLACE]) for delay in delays]
    return write_dataset(root / thing, [(f"put the {thing} on the mat", state) for state in states], **options)


def edit_info(root, change):
    edit_json(root / "meta/info.json", change)


def name_dimensions(root, names):
    edit_info(root, lambda info: [info["features"][key].update(names=names) for key in (STATE, ACTION)])


def boundaries(labels):
    return {e.episode: (e.segments[0].entity, e.segments[1].start) for e in labels.episodes}


@pytest.fixture
def cup(tmp_path):
    return task(tmp_path / "all", "cup", [0, 1])


@pytest.fixture
def pen(tmp_path):
    return task(tmp_path / "all", "pen", [2, 3, 4])


def test_episodes_are_numbered_on_in_the_order_given(cup, pen):
    both = Dataset([pen, cup])
    apart = [*Dataset(pen).recordings(), *Dataset(cup).recordings()]
    assert [(r.episode.index, r.digest, r.tasks) for r in both.recordings()] == [
        (number, r.digest, r.tasks) for number, r in enumerate(apart)
    ]
    assert [r.digest for r in both.recordings(both.episodes[::-2])] == [r.digest for r in apart[::-2]]
    assert both.describe(4) == f"episode 4 (episode 1 of {cup})"
    assert Dataset([cup]).describe(1) == "episode 1"


def test_a_folder_of_datasets_stands_for_them_by_name(pen, cup):
    (cup.parent / "notes").mkdir()
    shutil.copytree(cup, cup.parent / ".partial-cup")
    assert Dataset(cup.parent).roots == [cup, pen]
    assert audit(cup.parent) == audit(cup, pen)
    (pen / "meta/info.json").unlink()
    with pytest.raises(CraftError, match="pen is not a LeRobot dataset"):
        Dataset(cup.parent)


def test_a_dataset_given_twice_or_none_is_refused(cup, pen):
    for sources in ([cup, pen, cup], [cup.parent, pen / ".." / "cup"]):
        with pytest.raises(CraftError, match="given twice"):
            Dataset(sources)
    with pytest.raises(CraftError, match="at least one"):
        Dataset([])


@pytest.mark.parametrize(
    ("change", "values"),
    [
        (lambda info: info.update(robot_type="piper"), "'test'.*'piper'"),
        (lambda info: info.update(fps=30), "20 frames a second.* 30"),
        (lambda info: info["features"].pop(STATE), "width of observation.state.* 4 .* 0"),
        (lambda info: info["features"][ACTION].update(names=NAMES[::-1]), r"order of action.*\['x'.*\['gripper'"),
        (lambda info: info["features"][STATE].update(names=list("abcd")), r"names of .*\['x'.*\['a'"),
        (lambda info: info["features"].pop(CAMERA), "cameras.*images.top.* none"),
        (lambda info: info["features"][CAMERA].update(shape=[16, 16, 3]), "24 x 16.* 16 x 16"),
    ],
)
def test_a_mismatch_stops_reading_and_is_a_problem_in_the_audit(cup, pen, change, values):
    edit_info(pen, change)
    with pytest.raises(CraftError, match=f"{values}.*Leave one out") as refusal:
        Dataset([cup, pen])
    assert f"{cup} has" in str(refusal.value) and f"{pen} has" in str(refusal.value)
    result = audit(cup, pen)
    assert result.problems[0].message == str(refusal.value)
    assert [entry.episodes for entry in result.instructions] == [2, 3]


@pytest.mark.parametrize("names", [None, [NAMES], {"motors": NAMES}, {"gripper": 3, "x": 0, "y": 1, "z": 2}])
def test_names_match_however_they_are_written(cup, pen, names):
    name_dimensions(cup, names)
    edit_info(cup, lambda info: info.update(robot_type=None))
    assert Dataset([cup, pen]).names(STATE) == NAMES
    assert Dataset(cup).names(STATE) == (NAMES if names else [""] * 4)


def test_videos_images_and_other_scales_are_read_alike(cup, pen, tmp_path):
    def png(brightness):
        Image.new("RGB", (24, 16), (brightness,) * 3).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue()}

    table = pq.read_table(pen / DATA_FILE)
    images = pa.array([png(100 + frame) for frame in table["frame_index"].to_pylist()])
    pq.write_table(table.append_column(CAMERA, images), pen / DATA_FILE)
    edit_info(pen, lambda info: info["features"][CAMERA].update(dtype="image"))
    dataset = Dataset([cup, pen, task(tmp_path, "tin", [0], size=(32, 48))])
    frames = list(read_frames(dataset, CAMERA, [(dataset.episodes[n], [n, 9]) for n in (5, 1, 3, 0)]))
    assert {frame.shape for frame in frames} == {(16, 24, 3)}
    assert [frame.mean() for frame in frames] == [5, 9, 1, 9, 103, 109, 0, 9]


def test_labels_and_corrections_follow_their_recordings(cup, pen, tmp_path):
    file = tmp_path / "labels.json"
    segment([cup, pen], file)
    LabelEditor([cup, pen], file, None).save(0, [40])
    reordered = {0: ("pen", 28), 1: ("pen", 29), 2: ("pen", 30), 3: ("cup", 40), 4: ("cup", 27)}
    assert boundaries(read_labels(file, Dataset([pen, cup]).recordings())) == reordered

    tin = task(tmp_path, "tin", [5])
    editor = LabelEditor([tin, pen, cup], file, None)
    assert editor.listing()[0] == {"episode": 0, "doubtful": True}
    assert editor.detail(4)["name"] == f"episode 4 (episode 0 of {cup})"
    editor.save(1, [50])
    assert boundaries(segment([pen, cup, tin], file)) == reordered | {0: ("pen", 50), 5: ("tin", 31)}

    before = file.read_bytes()
    with pytest.raises(CraftError, match="Give every dataset"):
        segment([cup, tin], file)
    assert file.read_bytes() == before
    assert boundaries(segment([cup, pen], file))[2] == ("pen", 50)  # Nobody corrected the tin.


def test_identical_recordings_keep_their_own_labels(tmp_path):
    twins = write_dataset(tmp_path / "twins", [(f"put the {x} on the mat", PICK_AND_PLACE[1:]) for x in ("a4", "b5")])
    segment(twins, file := tmp_path / "labels.json")
    shifted = Dataset([task(tmp_path, "tin", [5]), twins])
    assert boundaries(read_labels(file, shifted.recordings())) == {1: ("a4", 25), 2: ("b5", 25)}


def test_an_entry_with_no_digest_is_not_guessed_at(cup, pen, tmp_path):
    segment([cup, pen], file := tmp_path / "labels.json")
    edit_json(file, lambda labels: labels["episodes"][0].update(content=None, source="person"))
    with pytest.raises(CraftError, match="no `content`"):
        segment([pen, cup], file)
    segment([cup, pen], file)
    assert segment([pen, cup], file).episodes[3].source == "person"


def test_the_audit_numbers_episodes_as_training_does(cup, pen):
    edit_column(pen, "action", lambda rows: rows[80].__setitem__(0, np.nan))
    result = audit(cup, pen)
    assert result.skip == [3]
    assert result.problems[0].message.startswith(f"{pen}, episode 1: The action is not finite")


@pytest.mark.parametrize("own_scenes", [True, False])
def test_the_first_frame_is_checked_across_datasets(tmp_path, own_scenes):
    rng = np.random.default_rng(0)
    for number, thing in enumerate(["cup", "pen"]):
        scenes = rng.integers(100, size=(10, 16, 24, 3), dtype=np.uint8)
        scenes[..., number if own_scenes else 0] += 100
        state = PICK_AND_PLACE[:2]
        takes = [Take(f"put the {thing} on the mat", state, state, {CAMERA: [scene] * 2}) for scene in scenes]
        writer = DatasetWriter(tmp_path / thing, 20, "test", {CAMERA: (16, 24)}, NAMES, NAMES)
        writer.finish([writer.write_videos(0, takes)])
    assert any("first frame" in problem.message for problem in audit(tmp_path).problems) == own_scenes
