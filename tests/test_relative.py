"""Offsets from the arm's pose, and the augmentation that goes with them."""

import numpy as np
import pytest
import torch
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from people import CAMERA, Person
from torch.testing import assert_close

from lerobot_craft import train
from lerobot_policy_craft.relative import RelativeActions
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.training.augmentation import Augmentation

TASK = "put the red cube on the blue plate"


def test_only_positions_of_the_arm_become_offsets():
    generator = torch.Generator().manual_seed(0)
    state = torch.randn(4000, 3, generator=generator)
    moves = 0.2 * torch.randn(4000, 5, 3, generator=generator)
    position = 2 * state[:, None, 1] + 3 + moves[..., 0]
    gripper = state[:, None, 2] + moves[..., 2]
    chunks = torch.stack([position, moves[..., 1], gripper], dim=2)
    relative = RelativeActions.from_json(RelativeActions.fit(state, chunks, grippers=[2]).to_json())
    offsets = relative.offsets(chunks, state)
    assert_close(offsets[..., 0], moves[..., 0] / 0.2, rtol=0.03, atol=0.1)
    assert torch.equal(offsets[..., 1:], chunks[..., 1:])
    assert_close(relative.positions(offsets, state), chunks)
    assert RelativeActions.fit(state, moves, grippers=[]) is None


@pytest.fixture(scope="module")
def actor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relative")
    train(Person(scale=100.0).record(folder / "data"), folder / "run", steps=30, batch_size=8, samples_per_skill=2)
    return Actor.load(folder / "run")


def seen(*state):
    return {CAMERA: np.zeros((1, 16, 16, 3), np.uint8), "observation.state": np.float32([state])}


def test_a_saved_policy_gives_positions_and_a_queued_chunk_keeps_its_reference(actor):
    assert actor.policy.relative is not None
    for pose in ((10, -15, 10), (30, 15, 0)):
        assert actor.chunks(seen(*pose, 0), [TASK], [0])[0, 0, :3] == pytest.approx(pose, abs=5)
    actor.reset()
    actor.step(seen(10, -15, 10, 0), [TASK], seed=0)
    assert actor.step(seen(30, 15, 0, 0), [TASK], seed=0)[0, :3] == pytest.approx((10, -15, 10), abs=6)


def test_real_time_chunking_takes_what_is_left_over_as_positions(actor):
    policy = actor.policy
    policy.config.rtc_config = RTCConfig(enabled=True, execution_horizon=8)
    policy.init_rtc_processor()
    batch = actor.prepare(seen(30, 15, 0, 0), [TASK])
    noise = policy.noise(1, torch.Generator().manual_seed(0))
    free = policy.predict_action_chunk(batch, noise)
    left_over = free[:, :8] + 0.1
    guided = policy.predict_action_chunk(batch, noise, inference_delay=3, prev_chunk_left_over=left_over)
    assert (guided - free)[:, :3].abs().max() < 0.2


def test_an_image_is_moved_whole_and_by_no_more_than_asked():
    pixels = torch.zeros(40, 20, 40, 3, dtype=torch.uint8)
    pixels[:, 10, 20] = torch.tensor([9, 8, 7], dtype=torch.uint8)
    generator = torch.Generator().manual_seed(0)
    moved = torch.cat([Augmentation(image_shift=0.1).pixels(pixels, generator) for _ in range(20)])
    _, rows, columns = moved.any(dim=3).nonzero().T
    assert (moved.sum(dim=(1, 2)) == torch.tensor([9, 8, 7])).all()
    assert (set(rows.tolist()), set(columns.tolist())) == (set(range(8, 13)), set(range(16, 25)))
