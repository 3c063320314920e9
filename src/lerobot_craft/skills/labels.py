"""The label file: where each skill of each episode starts and ends."""

import hashlib
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from lerobot_craft.skills.corrections import Name
from lerobot_craft.skills.instruction import Skill, Task
from lerobot_craft.support.documents import Document


class Segment(BaseModel):
    """Frames from `start` up to, but not including, `end`."""

    model_config = ConfigDict(extra="forbid")

    operation: Name
    entity: Name
    start: int
    end: int


class EpisodeLabels(BaseModel):
    model_config = ConfigDict(extra="forbid")

    episode: int
    needs_review: bool = False
    segments: list[Segment] = []
    """Empty where the boundaries are not known. Such an episode trains the ordinary loss only."""
    note: str = ""
    source: Literal["motion", "vlm", "dataset", "simulator", "person"] = "person"
    content: str | None = None
    """A digest of the recording that these labels describe. It finds the recording when the numbers change."""
    proposed: str | None = None
    """A digest of the labels as a segmenter wrote them. If they differ now, a person has corrected them."""

    @property
    def task(self) -> Task:
        return tuple(Skill(segment.operation, segment.entity) for segment in self.segments)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.segments, self.needs_review)).encode()).hexdigest()[:8]

    @property
    def corrected(self) -> bool:
        """Whether a person wrote or changed these labels."""
        return self.source == "person" or self.proposed != self.digest

    @model_validator(mode="after")
    def _segments_follow_each_other(self) -> Self:
        frame = 0
        for number, segment in enumerate(self.segments):
            place = f"episode {self.episode}, segment {number} ({segment.operation} {segment.entity})"
            if segment.start != frame:
                fault = "a gap" if segment.start > frame else "an overlap"
                raise ValueError(
                    f"{place} leaves {fault}: it starts at frame {segment.start} and must start at {frame}"
                )
            if segment.end <= segment.start:
                raise ValueError(f"{place} ends at frame {segment.end}, which is not after its start")
            frame = segment.end
        return self


class Labels(Document):
    episodes: list[EpisodeLabels]

    @model_validator(mode="after")
    def _each_episode_once(self) -> Self:
        seen: set[int] = set()
        for labels in self.episodes:
            if labels.episode in seen:
                raise ValueError(f"episode {labels.episode} is listed twice")
            seen.add(labels.episode)
        return self


def segments(task: Task, transitions: list[int], length: int) -> list[Segment]:
    """`transitions` holds the first frame of every skill but the first."""
    starts = [0, *transitions]
    ends = [*transitions, length]
    return [
        Segment(operation=operation, entity=entity, start=start, end=end)
        for (operation, entity), start, end in zip(task, starts, ends, strict=True)
    ]
