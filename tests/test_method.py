"""The losses against a slow, literal reading of the paper."""

import math

import pytest
import torch
from models import ALL_BACKBONES, TEXTS, make_backbone, observe

from lerobot_policy_craft.backbones.seam import Observation
from lerobot_policy_craft.method.batch import NO_SAMPLE, Batch, Lesson
from lerobot_policy_craft.method.losses import losses
from lerobot_policy_craft.method.plus.blends import blend
from lerobot_policy_craft.training.recipe import Recipe


def make_batch(backbone):
    """Six demonstrated rows and one made up, with episodes and operations that end inside some chunks."""
    steps = torch.arange(backbone.spec.chunk_size)
    chunk = (len(steps), backbone.spec.action_dim)
    return Batch(
        observation=observe(7),
        instructions=[TEXTS[:3], TEXTS[1:2], TEXTS[2:], TEXTS[3:], TEXTS[:1], TEXTS[1:3], TEXTS[2:3]],
        actions=torch.randn(6, *chunk) * torch.arange(1, 7)[:, None, None] / 3,
        valid=steps < torch.tensor([[4], [2], [4], [3], [4], [1]]),
        within=steps < torch.tensor([[2], [2], [4], [1], [3], [1]]),
        noise=torch.randn(7, len(steps), backbone.action_width),
        time=backbone.flow_time(torch.rand(7)),
        comparisons=[[0, 4, 1, 2, 3], [1, 5, 0, 2, NO_SAMPLE], [3, 2, 5, NO_SAMPLE, NO_SAMPLE]],
        changing=[(0, 1, 3), (2, 1, 4), (5, 1, 0)],
        preserving=[(0, 2, 0)],
        lessons=[
            Lesson("blend", [(6, 0)], torch.randn(1, *chunk), steps < torch.tensor([[2]])),
            Lesson("bridge", [(2, 1), (0, 1)], torch.randn(2, *chunk), steps < torch.tensor([[4], [3]])),
        ],
    )


def literal(backbone, batch, tau):
    """One sample and one instruction at a time, in plain numbers."""
    dims = backbone.spec.action_dim

    def z(i, number=0):
        one = Observation(
            [images[i : i + 1] for images in batch.observation.images], batch.observation.state[i : i + 1]
        )
        return backbone.encode(one, [[batch.instructions[i][number]]])

    def errors(i, skill, keep, actions=None):
        a, noise, t = torch.zeros_like(batch.noise[i]), batch.noise[i], batch.time[i]
        if actions is None:
            actions = batch.actions[i] * (batch.valid[i, :, None] | (not backbone.zeroes_past_the_end))
        a[:, :dims] = actions
        if backbone.flow.value == "noise_at_one":
            x, u = t * noise + (1 - t) * a, noise - a
        else:
            x, u = (1 - t) * noise + t * a, a - noise
        v = backbone.predict(x[None], t[None], z(i)[0], skill)[0, 0]
        return [(v[h, d] - u[h, d]).item() ** 2 for h in range(len(a)) if keep[i, h] for d in range(dims)]

    def score(i, j):  # Equations 3 and 8.
        a = batch.actions[i][batch.valid[i]]
        return -sum(errors(i, z(j)[1], batch.valid)) / (a.numel() * (1 + (a**2).mean().item()))

    def contrast(i, p, *negatives):  # Equation 4.
        positive = math.exp(score(i, p) / tau)
        return -math.log(positive / (positive + sum(math.exp(score(i, n) / tau) for n in negatives if n != NO_SAMPLE)))

    def mean(values):
        return sum(values) / len(values)

    def transfer(pairs):  # Equations 5 and 6, aggregated as in B.3.2.
        return mean([e for i, number, r in pairs for e in errors(r, z(i, number)[1], batch.within)])

    return {
        "flow": mean([e for i in range(6) for e in errors(i, z(i)[1], batch.valid)]),
        "skill": mean([contrast(*comparison) for comparison in batch.comparisons]),
        "change": transfer(batch.changing),
        "preserve": transfer(batch.preserving),
        **{
            lesson.term: mean(
                [
                    error
                    for (i, number), actions, keep in zip(lesson.sources, lesson.actions, lesson.counts, strict=True)
                    for error in errors(i, z(i, number)[1], keep.expand(7, -1), actions)
                ]
            )
            for lesson in batch.lessons
        },
    }


@pytest.mark.parametrize("name", ALL_BACKBONES)
@torch.no_grad()
def test_the_losses_are_equations_3_to_8(name):
    backbone = make_backbone(name).eval()
    batch = make_batch(backbone)
    found = {term: value.item() for term, value in losses(backbone, batch, temperature=0.1).items()}
    assert found == pytest.approx(literal(backbone, batch, tau=0.1), rel=2e-4)
    uninformed = (math.log(4) + math.log(3) + math.log(2)) / 3  # What any mix-up of donors would still give.
    assert abs(found["skill"] - uninformed) > 1e-3


# Term: whether it reaches the skill representation, the state representation and the expert.
TABLE_B2 = {
    "flow": (True, True, True),
    "skill": (True, False, True),
    "change": (True, False, False),
    "preserve": (True, False, False),
    "blend": (True, True, True),
    "bridge": (True, True, True),
}


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("name", ALL_BACKBONES)
def test_each_cell_of_table_b2(name, checkpointing):
    backbone = make_backbone(name).train()
    if checkpointing:
        backbone.use_checkpointing()
    batch = make_batch(backbone)
    expert = [p for n, p in backbone.named_parameters() if "action_" in n or "expert." in n.replace("with_expert.", "")]
    for term, expected in TABLE_B2.items():
        backbone.zero_grad()
        losses(backbone, batch)[term].backward()
        parts = ([backbone.skill_queries], [backbone.state_queries], expert)
        assert tuple(any(p.grad is not None and p.grad.abs().sum() > 0 for p in part) for part in parts) == expected, (
            term
        )
    assert all(parameter.requires_grad for parameter in expert)


def test_a_fixed_expert_passes_the_true_gradient_on():
    backbone = make_backbone("nano").eval()
    batch = make_batch(backbone)
    losses(backbone, batch)["change"].backward()
    direction, values = backbone.skill_queries.grad / backbone.skill_queries.grad.norm(), []
    with torch.no_grad():
        for nudge in (1e-3, -2e-3):
            backbone.skill_queries += nudge * direction
            values.append(losses(backbone, batch)["change"].item())
    assert (values[0] - values[1]) / 2e-3 == pytest.approx(backbone.skill_queries.grad.norm().item(), rel=0.02)


def test_equation_7_and_its_ramp_are_the_papers():
    recipe = Recipe()
    assert recipe.weights_at(0) == {"flow": 1, "skill": 0, "change": 0, "preserve": 0}
    assert recipe.weights_at(1500) == pytest.approx({"flow": 1, "skill": 0.015, "change": 0.5, "preserve": 0.5})
    assert (
        recipe.weights_at(3000) == recipe.weights_at(19_999) == {"flow": 1, "skill": 0.03, "change": 1, "preserve": 1}
    )
    assert Recipe(method="ft").weights_at(9000) == {"flow": 1}
    assert Recipe(method="craft-plus").weights_at(1500)["blend"] == 0.25


def test_the_learning_rate_warms_up_then_follows_a_cosine():
    rates = [Recipe().learning_rate_at(step) / 2.5e-5 for step in (0, 499, 999, 10_500, 19_999)]
    assert rates == pytest.approx([0.001, 0.5, 1, 0.55, 0.1], abs=1e-6)
    assert Recipe().ema_decay == 0.999
    assert Recipe(steps=200).ema_decay == pytest.approx(0.9)


def test_a_blend_takes_whole_cells_from_either_image():
    own = torch.ones(3000, 8, 12, 3, dtype=torch.uint8)
    cells = blend(own, 0 * own, torch.Generator().manual_seed(0)).view(-1, 4, 2, 4, 3, 3).float()
    assert torch.equal(cells.amin(dim=(2, 4, 5)), cells.amax(dim=(2, 4, 5)))
    shares = cells.flatten(1).mean(dim=1)
    whole = (0.2 + 1 / 17) / 1.4  # A share past 1, or all 16 cells by chance.
    assert [shares.mean(), (shares == 1).float().mean(), (shares == 0).float().mean()] == pytest.approx(
        [0.5, whole, whole], abs=0.025
    )
