"""Teleoperation from recorded device input: key events for pygame, and raw HID reports for pyspacemouse."""

import struct
from collections import deque
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pygame
import pyspacemouse.api
import pytest

from lerobot_craft import CraftError, collect, segment
from lerobot_craft.data.dataset import Dataset
from lerobot_craft.sim import controls, moves
from lerobot_craft.sim.interface import get_benchmark
from lerobot_craft.sim.render import render

PICK_PLACE = get_benchmark("pick-place")
KEYS = [(pygame.K_UP, pygame.K_DOWN), (pygame.K_LEFT, pygame.K_RIGHT), (pygame.K_s, pygame.K_w)]


def down(key):
    return pygame.event.Event(pygame.KEYDOWN, key=key)


def tap(key):
    return [down(key), pygame.event.Event(pygame.KEYUP, key=key)]


def record(number, device):
    """What a person doing one task would send: each tick's input, and the actions that it should come to."""
    combination = PICK_PLACE.demonstrated[number]
    world, ticks, actions, gripper = PICK_PLACE.scene("train", 0, 0, combination), [], [], -1
    for wish in (
        a for move, name in zip((moves.pick, moves.place), combination, strict=True) for a in move(world, name)
    ):
        toggle, gripper = wish[6] != gripper, wish[6]
        if device == "keyboard":
            push = np.sign(wish[:3]) * (np.abs(wish[:3]) > 0.15) / 2
            ticks.append([pygame.event.Event(pygame.KEYUP, key=key) for pair in KEYS for key in pair])
            ticks[-1] += [down(pair[int(way > 0)]) for pair, way in zip(KEYS, push, strict=True) if way]
            ticks[-1] += tap(pygame.K_SPACE) * int(toggle)
        else:
            x, y, z = counts = np.rint(wish[:3] * 350).astype(int) * (np.abs(wish[:3]) > 0.06)
            push = counts / 350
            # HID's axes are right, toward the user and down. An older report comes first, and must not count.
            ticks.append([struct.pack("<B3h", 1, *axes) for axes in ((99, 99, 99), (y, x, -z))])
            ticks[-1] += [bytes([3, 1, 0]), bytes([3, 0, 0])] * int(toggle)
        actions.append(np.float32([*push, 0, 0, 0, gripper]))
        world.step(actions[-1])
        if combination in PICK_PLACE.achieved(world):
            break
    release = [pygame.event.Event(pygame.KEYUP, key=key) for pair in KEYS for key in pair]
    return [*ticks, [*release, struct.pack("<B3h", 1, 0, 0, 0)]], np.array([*actions, *[[0, 0, 0, 0, 0, 0, -1]] * 6])


@pytest.fixture
def play(monkeypatch):
    """Queues ticks of input for the window and the SpaceMouse."""
    ticks, reports = deque(), deque()

    def events():
        tick = ticks.popleft()
        reports.extend(item for item in tick if isinstance(item, bytes))
        return [item for item in tick if not isinstance(item, bytes)]

    hid = Mock(vendor_id=0x256F, product_id=0xC635, serial_number="", read=lambda _: reports and reports.popleft())
    monkeypatch.setattr(pyspacemouse.api, "Enumeration", lambda: SimpleNamespace(find=lambda: [hid]))
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(pygame.event, "get", events)
    monkeypatch.setattr(pygame.time, "Clock", Mock)
    monkeypatch.setattr(controls, "VIEW_SIZE", 32)
    monkeypatch.setattr(controls, "view", lambda world, camera="viewer": render(world, camera, 32))
    return ticks.extend


@pytest.mark.parametrize("device", ["keyboard", "spacemouse"])
def test_keep_retry_discard_stop_and_go_on(play, tmp_path, device):
    (first, red), (third, blue), enter = record(0, device), record(2, device), [tap(pygame.K_RETURN)]
    idle, options = [[]] * 3, {"scenes": 1, "image_size": 16, "teleop": device}
    play([*idle, *first[:9], *enter, first[-1], tap(pygame.K_r), *idle, *first, *idle, *enter])
    play([tap(pygame.K_x), tap(pygame.K_ESCAPE)])
    with pytest.raises(CraftError, match="Stopped after 2 of 4"):
        collect("pick-place", tmp_path / "data", **options)
    assert not (tmp_path / "data").exists()

    play([*third, *enter, tap(pygame.K_x)])
    origin = collect("pick-place", tmp_path / "data", **options)
    assert (origin.successes, origin.attempts, origin.demonstrator) == (2, 4, device)
    recordings = list(Dataset(tmp_path / "data").recordings())
    assert [r.instruction.split()[2] for r in recordings] == ["red", "blue"]
    for recording, expected in zip(recordings, (red, blue), strict=True):
        assert recording.action == pytest.approx(expected)
    assert [len(e.segments) for e in segment(tmp_path / "data", tmp_path / "labels.json").episodes] == [2, 2]


def test_a_missing_device_or_display_is_an_error(play, tmp_path, monkeypatch):
    monkeypatch.setattr(pyspacemouse.api, "Enumeration", lambda: SimpleNamespace(find=list))
    with pytest.raises(CraftError, match="No SpaceMouse"):
        collect("pick-place", tmp_path / "data", teleop="spacemouse")
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    with pytest.raises(CraftError, match="needs a display"):
        collect("pick-place", tmp_path / "data", teleop="keyboard")
    assert not list(tmp_path.iterdir())
