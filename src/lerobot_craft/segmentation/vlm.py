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


class _Reply(BaseModel):
    transitions: list[StrictInt]
    uncertain: bool = False
    note: str = ""


class _BadReplyError(Exception):
    pass


class VlmSegmenter:
    def __init__(self, dataset: Dataset, model: str, server: str | None) -> None:
        if not dataset.cameras:
            raise CraftError("The dataset has no camera for a model to look at. Segment it by motion instead.")
        self._dataset, self._name = dataset, (model, server)
        self._camera = min(dataset.cameras, key=lambda camera: bool(ON_THE_ARM.search(camera)))
        self._model = ServedModel(model, server) if server else LocalModel(model)

    def __call__(self, recording: Recording, instruction: Instruction) -> Finding:
        length, changes = recording.episode.length, list(pairwise(instruction.skills))
        try:
            shown = _spread(0, length - 1)
            replies = [self._ask(recording, instruction, shown, changes)]
            transitions = []
            for frame, change in zip(replies[0].transitions, changes, strict=True):
                around = shown
                while (gap := int(max(np.diff(around), default=1))) > 1:
                    around = _spread(max(frame - gap, 0), min(frame + gap, length - 1))
                    replies.append(self._ask(recording, instruction, around, [change]))
                    frame = replies[-1].transitions[0]
                transitions.append(frame)
        except _BadReplyError as fault:
            return Finding(None, f"the model's reply {fault}")
        if (np.diff([0, *transitions]) <= 0).any():
            return Finding(None, "the model put the skills out of order")
        doubts = [reply.note or "no reason given" for reply in replies if reply.uncertain]
        return Finding(transitions, f"the model is unsure: {doubts[0][:200]}" if doubts else "")

    def _ask(
        self, recording: Recording, instruction: Instruction, shown: list[int], changes: Sequence[tuple[Skill, Skill]]
    ) -> _Reply:
        images = read_frames(self._dataset, self._camera, [(recording.episode, shown)])
        parts = [part for n, image in zip(shown, images, strict=True) for part in (f"Frame {n}:", _jpeg(image))]
        parts.append(_question(instruction, changes))
        cached = cache_folder("replies") / hashlib.sha256(repr((self._name, parts)).encode()).hexdigest()
        text = cached.read_text(encoding="utf-8") if cached.exists() else self._model.answer(parts, len(changes))
        try:
            reply = _Reply.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
        except ValidationError as error:
            raise _BadReplyError(f"is not the JSON asked for: {text[:80]!r}") from error
        frames = reply.transitions
        if len(frames) != len(changes) or not all(max(shown[0], 1) <= frame <= shown[-1] for frame in frames):
            raise _BadReplyError(f"{frames[:9]} is not {len(changes)} of the frames {max(shown[0], 1)} to {shown[-1]}")
        with atomic(cached) as scratch:  # Only a valid reply is kept, so a rerun asks again for the others.
            scratch.write_text(text, encoding="utf-8")
        return reply


def _spread(first: int, last: int) -> list[int]:
    return np.unique(np.linspace(first, last, _FRAMES_SHOWN).round().astype(int)).tolist()


def _jpeg(frame: np.ndarray) -> bytes:
    image, file = Image.fromarray(frame), io.BytesIO()
    image.thumbnail((_LONGEST_SIDE_PX, _LONGEST_SIDE_PX))
    image.save(file, "JPEG", quality=90)
    return file.getvalue()


def _question(instruction: Instruction, changes: Sequence[tuple[Skill, Skill]]) -> str:
    wanted = [
        f"the frame where the {done.entity} is held and first moves with the gripper (the lift is not part of the pick)"
        if done.operation == "pick"
        else f'the frame where "{" ".join(done)}" is over and "{" ".join(following)}" starts'
        for done, following in changes
    ]
    return (
        f"These frames show a robot carrying out: {instruction.text.strip()}\n"
        f"Its skills, in order: {', then '.join(map(' '.join, instruction.skills))}.\n"
        f"Find {'; then '.join(wanted)}. Check in the later frames that the motion goes on: a failed grasp does not "
        f'count.\nAnswer in JSON alone, with "transitions" (a list of {len(changes)} frame number(s)), '
        '"uncertain" (true or false) and "note" (what is unclear, if anything).'
    )
