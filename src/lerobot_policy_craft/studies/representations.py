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
from lerobot_policy_craft.evaluation.moments import Moment, Predictor, choose_moments, unseen
from lerobot_policy_craft.runtime.actor import Actor
from lerobot_policy_craft.studies import paper
from lerobot_policy_craft.studies.lab import Lab

_BENCHMARK = "pick-place"
_FRAMES, _RECIPIENTS, _DONORS = 50, 15, 25


@dataclass(frozen=True)
class Encoded:
    skill: Skill
    episode: int
    state: Representation
    representation: Representation


def study(lab: Lab) -> list[Section]:
    arms = {"craft, without the skill loss": lab.arm(_BENCHMARK, "craft", skill_weight=0)}
    arms |= {method: lab.arm(_BENCHMARK, method) for method in lab.own_methods}
    lab.train(arms.values())
    corpus, few = lab.corpus(_BENCHMARK), bool(lab.setup.max_steps)
    held_out = unseen(corpus, lab.history(next(iter(arms.values()))))
    moments = choose_moments(corpus, held_out, 6 if few else _FRAMES, Random(0), share=1)
    groups = Section(
        title="Skill representations",
        text=f"t-SNE of {len(moments)} held-out frames. The table counts those whose nearest frame from another "
        "episode, before t-SNE, has the same skill. In the paper, entities mix without the skill loss and "
        "part with it.",
        header=["Policy", "Nearest neighbour has the same skill"],
    )
    swaps = Section(
        title="Swapping skill representations",
        text="How far the chunk moves, in per cent of its norm, when its skill representation comes from another "
        f"episode and its state and noise stay. Mean and standard deviation over up to {_RECIPIENTS} frames a skill, "
        f"each with up to {_DONORS} donors for every entity of its operation.",
        header=["Policy", "Same skill", "Another entity", "Paper, π0.5, same skill"],
    )
    panels = {}
    for name, arm in arms.items():
        actor = Actor.load(lab.folder.run(arm))
        frames = _encode(actor, Predictor(actor, corpus, 0), moments)
        points = torch.stack(
            [torch.cat([t.flatten().float().cpu() for t in f.representation.values()]) for f in frames]
        )
        groups.rows.append([name, f"{100 * neighbour_agreement(points, frames):.1f}"])
        flat = TSNE(perplexity=min(30, len(points) / 4), random_state=0).fit_transform(points.numpy())
        panels[name] = {" ".join(s): flat[[f.skill == s for f in frames]] for s in sorted({f.skill for f in frames})}
        changes = swap_changes(actor.policy.backbone, frames, 1 if few else _RECIPIENTS, Random(0))
        cells = [f"{100 * np.mean(c):.1f} ± {100 * np.std(c):.1f}" if c else "no donors" for c in changes]
        swaps.rows.append([name, *cells, paper.SAME_SKILL_SWAP if name == "craft" else ""])
    groups.figures["Ours"] = lab.figure("representations", clouds(panels))
    return [groups, swaps]


@torch.no_grad()
def _encode(actor: Actor, predictor: Predictor, moments: Sequence[Moment]) -> list[Encoded]:
    frames = []
    for moment in moments:
        text = moment.stretch.instruction.text
        observation = actor.policy.observation(actor.prepare(predictor.inputs(moment, 1), [text]))
        state, skill = actor.policy.backbone.encode(observation, [[text]])
        frames.append(Encoded(moment.stretch.skill, moment.recording.episode.index, state, skill))
    return frames


def neighbour_agreement(points: Tensor, frames: Sequence[Encoded]) -> float:
    episodes = torch.tensor([frame.episode for frame in frames])
    nearest = torch.cdist(points, points).masked_fill(episodes[:, None] == episodes, torch.inf).argmin(dim=1)
    return float(np.mean([frame.skill == frames[n].skill for frame, n in zip(frames, nearest.tolist(), strict=True)]))


@torch.no_grad()
def swap_changes(
    backbone: Backbone, frames: Sequence[Encoded], recipients: int, rng: Random
) -> tuple[list[float], list[float]]:
    """For each recipient, the mean relative change under donors of its own skill, and under those of other entities."""
    by_skill, same, other = defaultdict(list), [], []
    for frame in frames:
        by_skill[frame.skill].append(frame)
    for recipient in (frame for group in by_skill.values() for frame in group[:recipients]):
        generator = torch.Generator().manual_seed(rng.getrandbits(63))
        changes: dict[bool, list[float]] = defaultdict(list)
        noise = torch.randn(1, backbone.spec.chunk_size, backbone.action_width, generator=generator)
        for skill, group in by_skill.items():
            donors = [frame for frame in group if frame.episode != recipient.episode]
            if skill.operation == recipient.skill.operation and donors:
                chunks = _chunks(
                    backbone, recipient, [recipient, *rng.sample(donors, min(_DONORS, len(donors)))], noise
                )
                changes[skill == recipient.skill] += ((chunks[1:] - chunks[0]).norm(dim=1) / chunks[0].norm()).tolist()
        same += [float(np.mean(changes[True]))] if changes[True] else []
        other += [float(np.mean(changes[False]))] if changes[False] else []
    return same, other


def _chunks(backbone: Backbone, recipient: Encoded, donors: Sequence[Encoded], noise: Tensor) -> Tensor:
    skill = {key: torch.cat([donor.representation[key] for donor in donors]) for key in recipient.representation}
    device = next(backbone.parameters()).device
    rows = torch.zeros(len(donors), dtype=torch.long, device=device)
    velocity = field_of(backbone, take(recipient.state, rows), skill)
    return integrate(backbone, velocity, noise.to(device)[rows]).flatten(1)
