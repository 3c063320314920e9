"""`craft preview`: one page that shows what training will make up, before any of it reaches an arm."""

import io
from collections.abc import Collection, Sequence
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from lerobot_craft import defaults
from lerobot_craft.corpus.corpus import Corpus
from lerobot_craft.corpus.stretch import Stretch
from lerobot_craft.data.dataset import ON_THE_ARM, STATE, Dataset, Sources
from lerobot_craft.report.figures import bridge_map
from lerobot_craft.report.html import require_replaceable, write_page
from lerobot_craft.skills.instruction import describe
from lerobot_policy_craft.method.plus.additions import Plus
from lerobot_policy_craft.training.frame_cache import Frames
from lerobot_policy_craft.training.plan import Plan, make_plan
from lerobot_policy_craft.training.recipe import make_recipe

_BRIDGES_DRAWN = 24  # For each operation.
_BRIDGES_FILMED = 3
_FILM_FRAMES = 6
_LONGEST_BRIDGE_S = 15
_PATHS_DRAWN = 120
_PICTURES = 6  # Of each kind.
_MOST_INSTRUCTIONS = 12
_MOST_COUNTERFACTUALS = 6
_PICTURE_PX = 240


class _Picture(NamedTuple):
    caption: str
    jpeg: bytes


class _Bridge(NamedTuple):
    own: Stretch
    other: Stretch
    states: np.ndarray
    """(step, state)"""


def preview(
    dataset: Sources,
    out: str | Path = defaults.PREVIEW_PAGE,
    *,
    labels: str | Path | None = None,
    skills: str | Path | None = None,
    skip: Collection[int] = (),
    seed: int = defaults.SEED,
) -> dict[str, Any]:
    """Write the page `out`, from the very code that `craft-plus` trains with. Returns `page`, `bridged`, `warnings`."""
    out = Path(out)
    require_replaceable(out)
    corpus = Corpus.read(Dataset(dataset), labels, skills, skip)
    recipe = make_recipe("nano", False, None, {"method": "craft-plus"}, fps=corpus.dataset.fps)
    plan = make_plan(corpus, "nano", recipe, None, False, (), "cpu")
    plus = plan.extension
    assert isinstance(plus, Plus)
    episodes = [recording.episode for recording in corpus.recordings]
    frames = Frames(corpus.dataset, episodes, list(plan.config.camera_slots), _shrunk, use_cache=False)

    rng = Random(seed)
    summary = plan.describe()
    operations = [_operation(plan, plus, frames, name, share, rng) for name, share in summary["bridged"].items()]
    write_page(
        "preview.html",
        out,
        names=[root.resolve().name for root in corpus.dataset.roots],
        plan=summary,
        operations=operations,
        pictures=_made_up_rows(plan, plus, frames, rng),
        instructions=_instructions(plan, rng),
    )
    return {"page": str(out), "bridged": summary["bridged"], "warnings": summary["warnings"]}


def _operation(plan: Plan, plus: Plus, frames: Frames, name: str, share: float, rng: Random) -> dict[str, Any]:
    """The bridges of one operation: a map, some filmstrips, and how fast they go."""
    section: dict[str, Any] = {"name": name, "share": share, "map": None}
    if not (bridges := _whole_bridges(plan, plus, name, rng)):
        return section
    corpus = plan.corpus
    arm = corpus.phase_finder.arm
    poses = plus.geometry.poses
    recorded = [poses[episode] for episode in rng.sample(corpus.episodes, min(len(corpus.episodes), _PATHS_DRAWN))]
    targets = {
        skill.entity: poses[[stretch.target for stretch in stretches]]
        for skill, stretches in plan.sampler.executions.items()
        if skill.operation == name
    }
    names = [corpus.dataset.names(STATE)[dimension] or f"dimension {dimension}" for dimension in arm]
    made_up = [(bridge.other.skill.entity, bridge.states[:, arm]) for bridge in bridges]
    fastest = max(np.linalg.norm(np.diff(path, axis=0), axis=1).max() for _, path in made_up) * corpus.dataset.fps
    return section | {
        "map": bridge_map(recorded, made_up, targets, names),
        "speed": fastest / corpus.phase_finder.speed,
        "films": [_film(plan, plus, frames, bridge) for bridge in bridges[:_BRIDGES_FILMED]],
    }


def _whole_bridges(plan: Plan, plus: Plus, operation: str, rng: Random) -> list[_Bridge]:
    """From the start of an execution to its counterfactual's target. Training takes them a chunk at a time."""
    executions = plus.changeable[operation]
    tried = [plus.sample_crossing(own, rng) for own in rng.choices(executions, k=_BRIDGES_DRAWN)]
    if plus.geometry.bridges is None or not (crossings := [crossing for crossing in tried if crossing]):
        return []
    paths, counts = plus.paths(crossings, round(_LONGEST_BRIDGE_S * plan.corpus.dataset.fps))
    return [
        _Bridge(crossing.own, crossing.other, path[count])
        for crossing, path, count in zip(crossings, paths, counts, strict=True)
        if count[1]
    ]


def _film(plan: Plan, plus: Plus, frames: Frames, bridge: _Bridge) -> _Picture:
    """The recorded frames whose poses are nearest to the bridge's, from a camera that sees the arm."""
    steps = np.linspace(0, len(bridge.states) - 1, _FILM_FRAMES).round().astype(int)
    poses = bridge.states[steps][:, plan.corpus.phase_finder.arm]
    nearest = [int(np.square(plus.geometry.poses - pose).sum(axis=1).argmin()) for pose in poses]
    cameras = list(plan.config.camera_slots)
    outside = next((number for number, camera in enumerate(cameras) if not ON_THE_ARM.search(camera)), 0)
    seconds = len(bridge.states) / plan.corpus.dataset.fps
    caption = f"{describe((bridge.other.skill,))}, in place of {bridge.own.skill.entity}: {seconds:.1f} s"
    return _Picture(caption, _side_by_side(list(frames[nearest][outside])))


def _made_up_rows(plan: Plan, plus: Plus, frames: Frames, rng: Random) -> dict[str, list[_Picture]]:
    """Some of one batch's made-up pictures, by the loss term that they serve."""
    draw = plan.sampler.draw(rng)
    additions = plus.add(draw, frames[[row.frame for row in draw.rows]], frames, rng)
    cameras = [torch.cat(groups) for groups in zip(*additions.pixels, strict=True)]
    pictures = {}
    for term, targets in additions.targets.items():
        rows = [row - len(draw.rows) for row, _ in targets.sources if row >= len(draw.rows)]
        pictures[term] = [
            _Picture(additions.instructions[row], _side_by_side([camera[row] for camera in cameras]))
            for row in rng.sample(rows, min(len(rows), _PICTURES))
        ]
    return pictures


def _instructions(plan: Plan, rng: Random) -> list[dict[str, Any]]:
    """For each demonstrated instruction and each of its steps, some of the counterfactuals."""
    sampler = plan.sampler
    steps = {(s.instruction.text, s.step): s for stretches in sampler.executions.values() for s in stretches}
    shown = list(dict.fromkeys(text for text, _ in steps))[:_MOST_INSTRUCTIONS]
    rows = []
    for (text, _), stretch in sorted(steps.items()):
        if text in shown:
            skills = [stretch.skill, *sampler.alternatives(stretch)]
            texts = [option for skill in skills for option in sampler.options(stretch, skill.entity)]
            sample = sorted(rng.sample(texts, min(len(texts), _MOST_COUNTERFACTUALS)))
            rows.append({"text": text, "skill": describe((stretch.skill,)), "sample": sample, "count": len(texts)})
    return rows


def _shrunk(images: Tensor) -> Tensor:
    scale = _PICTURE_PX / max(images.shape[-2:])
    return images if scale >= 1 else functional.interpolate(images, scale_factor=scale, mode="area")


def _side_by_side(images: Sequence[Tensor]) -> bytes:
    """(height, width, 3) uint8 images as one JPEG."""
    height = round(_PICTURE_PX * images[0].shape[0] / images[0].shape[1])
    sizes = [(round(height * image.shape[1] / image.shape[0]), height) for image in images]
    resized = [Image.fromarray(image.numpy()).resize(size) for image, size in zip(images, sizes, strict=True)]
    file = io.BytesIO()
    Image.fromarray(np.hstack([np.asarray(image) for image in resized])).save(file, "JPEG", quality=85)
    return file.getvalue()
