"""`craft train --from`: a finished run as the start of another."""

import shutil

import numpy as np
import pytest
from helpers import PICK_AND_PLACE, snapshot, write_dataset
from safetensors.torch import load_file
from torch.testing import assert_close

from lerobot_craft import CraftError, segment, train
from lerobot_craft.formats.runs import History
from lerobot_craft.skills.labels import Labels
from lerobot_policy_craft.runtime.actor import Actor

SMALL = {"steps": 2, "batch_size": 8, "samples_per_skill": 2, "precision": "fp32", "held_out": 0.25}
SEEN = {
    "observation.images.top": np.full((1, 16, 24, 3), 90, np.uint8),
    "observation.state": np.float32([[0, 0, 0.3, 0]]),
}
OLD_TASK = "put the red cube on the blue plate"


def record(root, colour, side):
    episodes = [PICK_AND_PLACE * [1, side + 0.01 * number, 1, 1] for number in range(4)]
    return write_dataset(root / colour, [(f"put the {colour} cube on the {colour} plate", e) for e in episodes])


@pytest.fixture
def datasets(tmp_path):
    return [record(tmp_path, colour, side) for colour, side in (("red", 1), ("blue", -1), ("green", 3))]


def test_a_new_dataset_joins_the_old_ones_and_the_policy_starts_as_it_was(datasets, tmp_path):
    labels = segment(datasets[:2], tmp_path / "labels.json")
    labels.episodes[1].segments[0].end = labels.episodes[1].segments[1].start = 29
    labels.write(tmp_path / "labels.json")
    (tmp_path / "skills.toml").write_text('[aliases]\n"red cube" = ["ruby"]\n')
    own = {"labels": tmp_path / "labels.json", "skills": tmp_path / "skills.toml", "skip": [7]}
    train(datasets[:2], tmp_path / "first", **own, **SMALL)
    before = snapshot(tmp_path / "first")

    plan = train(datasets[2], tmp_path / "second", start_from=tmp_path / "first", learning_rate=1e-12)
    assert (plan["episodes"], plan["demonstrated"], plan["undemonstrated"]) == (11, 3, 6)
    first, second = (Actor.load(tmp_path / name) for name in ("first", "second"))
    assert second.chunks(SEEN, ["put the ruby on the blue plate"], [0]) == pytest.approx(
        first.chunks(SEEN, [OLD_TASK], [0]), abs=1e-5
    )
    assert "green" in second.policy.backbone.tokenizer.get_vocab()
    assert Labels.read(tmp_path / "second" / "labels.json").episodes[4 + 1].segments[1].start == 29
    trained = [set(History.read(tmp_path / name / "history.json").trained_on) for name in ("first", "second")]
    assert trained[0] < trained[1]
    assert snapshot(tmp_path / "first") == before


def test_a_large_backbone_goes_on_too(datasets, tmp_path):
    train(datasets[:2], tmp_path / "first", backbone="smolvla", tiny=True, **SMALL)
    train(datasets[:2], tmp_path / "second", start_from=tmp_path / "first", steps=1, seed=1, learning_rate=1e-12)
    assert_close(*(load_file(tmp_path / name / "policy" / "model.safetensors") for name in ("first", "second")))
    with pytest.raises(CraftError, match="no room for the word 'green'"):
        train(datasets[2], tmp_path / "third", start_from=tmp_path / "first")


def test_what_would_lose_the_old_tasks_or_misread_the_weights_is_refused(datasets, tmp_path):
    train(datasets[:2], tmp_path / "first", **SMALL)
    options = {"out": tmp_path / "second", "start_from": tmp_path / "first"}
    with pytest.raises(CraftError, match="has chunk_size .* would have 7"):
        train(datasets[2], chunk_size=7, executed_steps=1, **options)
    with pytest.raises(CraftError, match="Leave out --backbone"):
        train(datasets[2], backbone="pi0", **options)
    moved = shutil.move(datasets[0], tmp_path / "moved")
    with pytest.raises(CraftError, match="3 of the episodes .* would forget"):
        train(datasets[2], **options)
    assert not options["out"].exists()
    assert train([datasets[2], moved], dry_run=True, **options)["episodes"] == 12
