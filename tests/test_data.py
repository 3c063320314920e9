import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers import CAMERA, DATA_FILE, PICK_AND_PLACE, edit_json, snapshot, write_dataset
from lerobot.datasets import LeRobotDataset
from torch.nn.functional import avg_pool2d

from lerobot_craft import CraftError, audit, collect, train
from lerobot_craft.data.dataset import ACTION, STATE, Dataset
from lerobot_craft.data.video import read_frames
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.sim.render import render
from lerobot_craft.support.files import cache_folder
from lerobot_policy_craft.training.frame_cache import Frames


def assert_reads_like_lerobot(root, indices):
    theirs, ours = LeRobotDataset("local/data", root=root, video_backend="pyav"), Dataset(root)
    frames = [(recording, n) for recording in ours.recordings() for n in range(recording.episode.length)]
    assert len(frames) == len(theirs)
    for index in indices:
        item, (recording, n) = theirs[index % len(theirs)], frames[index]
        assert (item["task"], item["episode_index"]) == (recording.tasks[n], recording.episode.index)
        assert np.array_equal(item[ACTION], recording.action[n])
        assert np.array_equal(item[STATE], recording.state[n]) if STATE in item else not recording.state.size
        for camera in ours.cameras:
            image = next(read_frames(ours, camera, [(recording.episode, [n])]))
            assert np.array_equal((item[camera] * 255).round().permute(1, 2, 0), image)
    return theirs


def test_lerobot_reads_what_is_collected(demonstrations):
    theirs = assert_reads_like_lerobot(demonstrations, [0, 57, 1234, -200, -1])
    assert (theirs.num_episodes, theirs.fps, theirs.meta.total_tasks) == (48, 20, 4)
    actions = np.stack(theirs.hf_dataset[ACTION])
    assert theirs.meta.stats[ACTION]["std"] == pytest.approx(actions.std(axis=0), abs=1e-4)
    assert theirs.meta.stats["observation.images.image"]["mean"].shape == (3, 1, 1)


def test_every_combination_starts_from_the_same_scenes_pixel_for_pixel(demonstrations):
    dataset = Dataset(demonstrations)
    firsts = read_frames(dataset, "observation.images.image2", [(episode, [0]) for episode in dataset.episodes])
    for number, image in enumerate(firsts):
        assert np.array_equal(image, render(get_benchmark("pick-place").scene("train", 0, number // 4), "image2", 64))


def test_collecting_repeats_from_its_seed_and_overwrites_nothing(demonstrations, tmp_path):
    collect("pick-place", tmp_path / "again", scenes=2)
    digests = [[r.digest for r in Dataset(root).recordings()][:8] for root in (demonstrations, tmp_path / "again")]
    assert digests[0] == digests[1]
    before = snapshot(tmp_path)
    with pytest.raises(CraftError, match="already holds"):
        collect("pick-place", tmp_path / "again", scenes=1)
    assert snapshot(tmp_path) == before


def test_real_recordings_read_as_in_lerobot(outside_data, tmp_path):
    assert_reads_like_lerobot(shutil.copytree(outside_data / "franka_real", tmp_path / "real"), [0, 91, 800, -1])


def test_lerobots_own_image_dataset_with_no_state_trains(tmp_path):
    features = {
        CAMERA: {"dtype": "image", "shape": (20, 30, 3), "names": ["height", "width", "channels"]},
        ACTION: {"dtype": "float32", "shape": (2,), "names": None},
    }
    written, rng = (
        LeRobotDataset.create("local/data", 10, features, root=tmp_path / "d", use_videos=False),
        np.random.default_rng(0),
    )
    for text in ["push the red box", "push the blue box"] * 2:
        for _ in range(5):
            image = rng.integers(256, size=(20, 30, 3), dtype=np.uint8)
            written.add_frame({CAMERA: image, ACTION: rng.random(2, np.float32), "task": text})
        written.save_episode()
    written.finalize()
    assert_reads_like_lerobot(tmp_path / "d", [0, 7, -1])
    assert train(tmp_path / "d", tmp_path / "run", steps=3)["losses"] == ["flow", "skill", "change"]


def test_v21_is_read_in_place(tmp_path):
    root = tmp_path / "old"
    (root / "meta").mkdir(parents=True)
    texts = ["put the cup on the mat", "put the pen in the tin"]
    for number, text in enumerate(texts):
        one = write_dataset(tmp_path / str(number), [(text, PICK_AND_PLACE[number:])])
        table = pq.read_table(one / DATA_FILE)
        for name in ("episode_index", "task_index"):
            table = table.set_column(table.column_names.index(name), name, [[number] * len(table)])
        for folder in ("data/chunk-000", f"videos/chunk-000/{CAMERA}"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        pq.write_table(table, root / f"data/chunk-000/episode_{number:06d}.parquet")
        shutil.copy(next(one.rglob("*.mp4")), root / f"videos/chunk-000/{CAMERA}/episode_{number:06d}.mp4")
        for name, row in {
            "tasks": {"task_index": number, "task": text},
            "episodes": {"episode_index": number, "tasks": [text], "length": len(table)},
        }.items():
            with (root / f"meta/{name}.jsonl").open("a") as file:
                print(json.dumps(row), file=file)
    paths = {
        "codebase_version": "v2.1",
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    }
    edit_json(shutil.copy(one / "meta/info.json", root / "meta/info.json"), lambda info: info.update(paths))
    before = snapshot(root)
    assert [entry.text for entry in audit(root).instructions] == texts
    assert train(root, tmp_path / "run", steps=2)["with_skill_labels"] == 2
    assert snapshot(root) == before


@pytest.mark.parametrize(
    "file", ["meta/info.json", "meta/tasks.parquet", "meta/episodes/chunk-000/file-000.parquet", DATA_FILE]
)
def test_a_damaged_file_is_named(dataset_copy, file):
    path = dataset_copy / file
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(CraftError, match=f"{file} is damaged"):
        list(Dataset(dataset_copy).recordings())


def test_missing_rows_are_noticed(dataset_copy):
    pq.write_table(pq.read_table(dataset_copy / DATA_FILE).slice(3), dataset_copy / DATA_FILE)
    with pytest.raises(CraftError, match="episode 0 has"):
        list(Dataset(dataset_copy).recordings())


def test_a_dataset_is_found_where_lerobot_records_it(demonstrations, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    shutil.copytree(demonstrations, tmp_path / "me" / "cubes")
    assert len(Dataset("me/cubes").episodes) == 48


def test_cached_and_decoded_frames_agree_and_the_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("CRAFT_CACHE", str(tmp_path / "cache"))

    def frames(name, limit_gb):
        monkeypatch.setenv("CRAFT_CACHE_GB", str(limit_gb))
        dataset = Dataset(write_dataset(tmp_path / name, [("a", PICK_AND_PLACE[:n]) for n in (30, 50, 40)]))
        return Frames(dataset, dataset.episodes[::2], [CAMERA], lambda images: avg_pool2d(images, 2))

    one_dataset_gb = 70 * 8 * 12 * 3 / 1e9
    sources = [frames("a", 0), frames("b", 1.5 * one_dataset_gb), frames("c", 1.5 * one_dataset_gb)]
    assert [source.cached for source in sources] == [False, True, True]
    for source in sources:
        assert torch.equal(
            source[[69, 0, 29, 30]][0], torch.tensor([39, 0, 29, 0]).byte().view(4, 1, 1, 1).expand(4, 8, 12, 3)
        )
    assert sum(entry.is_dir() for entry in cache_folder("frames").iterdir()) == 1
