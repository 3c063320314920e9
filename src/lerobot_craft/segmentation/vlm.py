"""Skill boundaries from a vision-language model (paper, B.2), coarse to fine."""

import hashlib
import io
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PIL import Image
from pydantic import BaseModel, StrictInt, ValidationError

from lerobot_craft.data.dataset import ON_THE_ARM, Dataset, Recording
from lerobot_craft.data.video import read_frames
from lerobot_craft.errors import CraftError
from lerobot_craft.segmentation.motion import Finding
from lerobot_craft.segmentation.vlm_clients import LocalModel, ServedModel
from lerobot_craft.skills.instruction import Instruction, Skill
from lerobot_craft.support.files import atomic, cache_folder

_FRAMES_SHOWN = 12
_LONGEST_SIDE_PX = 512
_JPEG_QUALITY = 90
_MOST_QUOTED = 200  # The characters of a model's reply that go into a note.

type _Change = tuple[Skill, Skill]
"""The skill that ends at a boundary, and the one that starts there."""


class _Reply(BaseModel):
    transitions: list[StrictInt]
    uncertain: bool = False
    note: str = ""


class _BadReplyError(Exception):
    pass


class VlmSegmenter:
    """Shows the model frames from the whole episode, and then ever closer ones around each boundary."""

    def __init__(self, dataset: Dataset, model: str, server: str | None) -> None:
        if not dataset.cameras:
            raise CraftError("The dataset has no camera for a model to look at. Segment it by motion instead.")
        self._dataset = dataset
        self._cache_key = (model, server)
        fixed_cameras = [camera for camera in dataset.cameras if not ON_THE_ARM.search(camera)]
        self._camera = (fixed_cameras or list(dataset.cameras))[0]
        self._model = ServedModel(model, server) if server else LocalModel(model)

    def __call__(self, recording: Recording, instruction: Instruction) -> Finding:
        changes = list(pairwise(instruction.skills))
        shown = _spread(0, recording.episode.length - 1)
        transitions = []
        try:
            coarse = self._ask(recording, instruction, shown, changes)
            replies = [coarse]
            for frame, change in zip(coarse.transitions, changes, strict=True):
                finer = self._refine(recording, instruction, change, frame, _widest_gap(shown))
                replies += finer
                transitions.append(finer[-1].transitions[0] if finer else frame)
        except _BadReplyError as fault:
            return Finding(None, f"the model's reply {fault}")
        if (np.diff([0, *transitions]) <= 0).any():
            return Finding(None, "the model put the skills out of order")
        doubts = [reply.note or "no reason given" for reply in replies if reply.uncertain]
        return Finding(transitions, f"the model is unsure: {doubts[0][:_MOST_QUOTED]}" if doubts else "")

    def _refine(
        self, recording: Recording, instruction: Instruction, change: _Change, frame: int, gap: int
    ) -> list[_Reply]:
        """Ask about the frames within `gap` of `frame`, and so on around each reply, until none is skipped."""
        replies = []
        while gap > 1:
            shown = _spread(max(frame - gap, 0), min(frame + gap, recording.episode.length - 1))
            reply = self._ask(recording, instruction, shown, [change])
            replies.append(reply)
            frame = reply.transitions[0]
            gap = _widest_gap(shown)
        return replies

    def _ask(
        self, recording: Recording, instruction: Instruction, shown: list[int], changes: Sequence[_Change]
    ) -> _Reply:
        images = read_frames(self._dataset, self._camera, [(recording.episode, shown)])
        parts: list[str | bytes] = []
        for number, image in zip(shown, images, strict=True):
            parts += [f"Frame {number}:", _jpeg(image)]
        parts.append(_question(instruction, changes))
        digest = hashlib.sha256(repr((self._cache_key, parts)).encode()).hexdigest()
        cached = cache_folder("replies") / digest
        text = cached.read_text(encoding="utf-8") if cached.exists() else self._model.answer(parts, len(changes))
        reply = _read_reply(text, len(changes), first=max(shown[0], 1), last=shown[-1])
        with atomic(cached) as scratch:  # Only a valid reply is kept, so a rerun asks again for the others.
            scratch.write_text(text, encoding="utf-8")
        return reply


def _read_reply(text: str, count: int, first: int, last: int) -> _Reply:
    """The JSON object in `text`, which must give `count` frames from `first` to `last`."""
    in_braces = text[text.find("{") : text.rfind("}") + 1]
    try:
        reply = _Reply.model_validate_json(in_braces)
    except ValidationError as error:
        raise _BadReplyError(f"is not the JSON asked for: {text[:_MOST_QUOTED]!r}") from error
    frames = reply.transitions
    if len(frames) != count or not all(first <= frame <= last for frame in frames):
        raise _BadReplyError(f"{str(frames)[:_MOST_QUOTED]} is not {count} of the frames {first} to {last}")
    return reply


def _spread(first: int, last: int) -> list[int]:
    """The frames to show, evenly spaced from `first` to `last`."""
    return np.unique(np.linspace(first, last, _FRAMES_SHOWN).round().astype(int)).tolist()


def _widest_gap(frames: list[int]) -> int:
    return int(max(np.diff(frames), default=1))


def _jpeg(frame: np.ndarray) -> bytes:
    image = Image.fromarray(frame)
    image.thumbnail((_LONGEST_SIDE_PX, _LONGEST_SIDE_PX))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=_JPEG_QUALITY)
    return file.getvalue()


def _question(instruction: Instruction, changes: Sequence[_Change]) -> str:
    wanted = [_boundary_in_words(done, following) for done, following in changes]
    return (
        f"These frames show a robot carrying out: {instruction.text.strip()}\n"
        f"Its skills, in order: {', then '.join(map(' '.join, instruction.skills))}.\n"
        f"Find {'; then '.join(wanted)}. Check in the later frames that the motion goes on: a failed grasp does not "
        f'count.\nAnswer in JSON alone, with "transitions" (a list of {len(changes)} frame number(s)), '
        '"uncertain" (true or false) and "note" (what is unclear, if anything).'
    )


def _boundary_in_words(done: Skill, following: Skill) -> str:
    if done.operation == "pick":
        return (
            f"the frame where the {done.entity} is held and first moves with the gripper "
            "(the lift is not part of the pick)"
        )
    return f'the frame where "{" ".join(done)}" is over and "{" ".join(following)}" starts'
