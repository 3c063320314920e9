"""Figure 5 and D.3: how skill representations group, and whether one can stand in for another."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
import torch
from sklearn.manifold import TSNE
from torch import Tensor

from lerobot_craft.formats.tables import Section
from lerobot_craft.report.figures import clouds
from lerobot_craft.skills.instruction import Skill
from lerobot_policy_craft.backbones.sampling import field_of, integrate
from lerobot_policy_craft.backbones.seam import Backbone, Representation, take
from lerobot_policy_craft.evaluation.predictor import Predictor
from lerobot_policy_craft.evaluation.probe_frames import ProbeFrame, choose_frames, held_out_or_all
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.studies import paper
from lerobot_policy_craft.studies.runner import StudyRunner

_BENCHMARK = "pick-place"
_FRAMES_PER_SKILL = 50
_RECIPIENTS_PER_SKILL = 15
_DONORS_PER_SKILL = 25
_SMOKE_FRAMES_PER_SKILL = 6
_SMOKE_RECIPIENTS_PER_SKILL = 1
_PERPLEXITY = 30
_LEAST_POINTS_PER_PERPLEXITY = 4  # With few points, t-SNE needs a lower perplexity.


@dataclass(frozen=True)
class EncodedFrame:
    """One frame's two representations, under its recorded instruction. Each is a batch of one."""

    skill: Skill
    episode: int
    z_state: Representation
    z_skill: Representation


def study(runner: StudyRunner) -> list[Section]:
    folder = runner.folder
    without_skill_loss = runner.run_spec(_BENCHMARK, "craft", skill_weight=0)
    runs = {"craft, without the skill loss": without_skill_loss}
    runs |= {method: runner.run_spec(_BENCHMARK, method) for method in runner.craft_methods}
    runner.train(runs.values())

    is_smoke_test = runner.setup.is_smoke_test
    frames_per_skill = _SMOKE_FRAMES_PER_SKILL if is_smoke_test else _FRAMES_PER_SKILL
    recipients_per_skill = _SMOKE_RECIPIENTS_PER_SKILL if is_smoke_test else _RECIPIENTS_PER_SKILL
    corpus = folder.corpus(_BENCHMARK)
    held_out = held_out_or_all(corpus, folder.history(without_skill_loss))  # Every run holds out the same episodes.
    frames = choose_frames(corpus, held_out, frames_per_skill, Random(0), share=1)

    groups = _groups_section(len(frames))
    swaps = _swaps_section()
    panels = {}
    for name, run in runs.items():
        actor = Actor.load(folder.run_path(run))
        encoded = _encode(actor, Predictor(actor, corpus, seed=0), frames)
        points = torch.stack([_flatten(frame.z_skill) for frame in encoded])
        groups.rows.append([name, f"{100 * neighbour_agreement(points, encoded):.1f}"])
        panels[name] = _tsne_by_skill(points, encoded)

        same_skill, other_entity = swap_changes(actor.policy.backbone, encoded, recipients_per_skill, Random(0))
        published = paper.SAME_SKILL_SWAP if name == "craft" else ""
        swaps.rows.append([name, _mean_and_spread(same_skill), _mean_and_spread(other_entity), published])
    groups.figures["Ours"] = folder.save_figure("representations", clouds(panels))
    return [groups, swaps]


def _groups_section(frame_count: int) -> Section:
    return Section(
        title="Skill representations",
        text=f"t-SNE of {frame_count} held-out frames. The table counts those whose nearest frame from another "
        "episode, before t-SNE, has the same skill. In the paper, entities mix without the skill loss and "
        "part with it.",
        header=["Policy", "Nearest neighbour has the same skill"],
    )


def _swaps_section() -> Section:
    return Section(
        title="Swapping skill representations",
        text="How far the chunk moves, in per cent of its norm, when its skill representation comes from another "
        "episode and its state and noise stay. Mean and standard deviation over up to "
        f"{_RECIPIENTS_PER_SKILL} frames a skill, each with up to {_DONORS_PER_SKILL} donors for every entity of its "
        "operation.",
        header=["Policy", "Same skill", "Another entity", "Paper, π0.5, same skill"],
    )


def _mean_and_spread(changes: Sequence[float]) -> str:
    if not changes:
        return "no donors"
    return f"{100 * np.mean(changes):.1f} ± {100 * np.std(changes):.1f}"


@torch.no_grad()
def _encode(actor: Actor, predictor: Predictor, frames: Sequence[ProbeFrame]) -> list[EncodedFrame]:
    encoded = []
    for frame in frames:
        text = frame.stretch.instruction.text
        batch = actor.prepare(predictor.inputs(frame, copies=1), [text])
        z_state, z_skill = actor.policy.backbone.encode(actor.policy.observation(batch), [[text]])
        encoded.append(EncodedFrame(frame.stretch.skill, frame.recording.episode.index, z_state, z_skill))
    return encoded


def _flatten(representation: Representation) -> Tensor:
    """(feature,) on the CPU."""
    return torch.cat([tensor.flatten().float().cpu() for tensor in representation.values()])


def _tsne_by_skill(points: Tensor, frames: Sequence[EncodedFrame]) -> dict[str, np.ndarray]:
    """From (frame, feature) points to the (frame, 2) points of each skill."""
    perplexity = min(_PERPLEXITY, len(points) / _LEAST_POINTS_PER_PERPLEXITY)
    embedded = TSNE(perplexity=perplexity, random_state=0).fit_transform(points.numpy())
    by_skill = {}
    for skill in sorted({frame.skill for frame in frames}):
        has_skill = [frame.skill == skill for frame in frames]
        by_skill[" ".join(skill)] = embedded[has_skill]
    return by_skill


def neighbour_agreement(points: Tensor, frames: Sequence[EncodedFrame]) -> float:
    """The share of the (frame, feature) points whose nearest one from another episode has the same skill."""
    episodes = torch.tensor([frame.episode for frame in frames])
    same_episode = episodes[:, None] == episodes[None, :]
    distances = torch.cdist(points, points).masked_fill(same_episode, torch.inf)
    neighbours = [frames[number] for number in distances.argmin(dim=1).tolist()]
    agrees = [frame.skill == neighbour.skill for frame, neighbour in zip(frames, neighbours, strict=True)]
    return float(np.mean(agrees))


@torch.no_grad()
def swap_changes(
    backbone: Backbone, frames: Sequence[EncodedFrame], recipients_per_skill: int, rng: Random
) -> tuple[list[float], list[float]]:
    """Give a recipient frame the skill representations of donors from other episodes, and see how its chunk changes.

    Returns each recipient's mean relative change under donors of its own skill, and under those of other entities.
    """
    by_skill = defaultdict(list)
    for frame in frames:
        by_skill[frame.skill].append(frame)
    recipients = [frame for group in by_skill.values() for frame in group[:recipients_per_skill]]

    same_skill_means = []
    other_entity_means = []
    for recipient in recipients:
        generator = torch.Generator().manual_seed(rng.getrandbits(63))
        noise = torch.randn(1, backbone.spec.chunk_size, backbone.action_width, generator=generator)
        other_entity_changes = []
        for skill, group in by_skill.items():
            eligible = [frame for frame in group if frame.episode != recipient.episode]
            if skill.operation != recipient.skill.operation or not eligible:
                continue
            donors = rng.sample(eligible, min(_DONORS_PER_SKILL, len(eligible)))
            changes = _relative_changes(backbone, recipient, donors, noise)
            if skill == recipient.skill:
                same_skill_means.append(float(np.mean(changes)))
            else:
                other_entity_changes += changes
        if other_entity_changes:
            other_entity_means.append(float(np.mean(other_entity_changes)))
    return same_skill_means, other_entity_means


def _relative_changes(
    backbone: Backbone, recipient: EncodedFrame, donors: Sequence[EncodedFrame], noise: Tensor
) -> list[float]:
    """For each donor, how far the recipient's chunk moves, as a share of its norm. `noise` is (1, step, action)."""
    batch = [recipient, *donors]
    z_skill = {key: torch.cat([frame.z_skill[key] for frame in batch]) for key in recipient.z_skill}
    device = next(backbone.parameters()).device
    repeat_first_row = torch.zeros(len(batch), dtype=torch.long, device=device)
    velocity = field_of(backbone, take(recipient.z_state, repeat_first_row), z_skill)
    chunks = integrate(backbone, velocity, noise.to(device)[repeat_first_row]).flatten(1)
    own = chunks[0]
    swapped = chunks[1:]
    return ((swapped - own).norm(dim=1) / own.norm()).tolist()
