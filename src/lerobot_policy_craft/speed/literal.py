"""CRAFT as one would first write it from the paper: the baseline of `craft bench`, and the tests' reference.

It is batched, and uses the same layers and kernels. But there is one whole pass of the backbone for each group of
queries and each instruction, text is padded as LeRobot pads it, and each prediction has its own call of the expert.
"""

from collections.abc import Sequence
from functools import singledispatch

import torch
from lerobot.policies.common.flow_matching import make_flow_matching_inputs
from lerobot.policies.common.vla_utils import pad_vector
from torch import Tensor
from torch.nn import functional

from lerobot_policy_craft.backbones.builtin.groot import Groot
from lerobot_policy_craft.backbones.decoder_layers import vlm_layer
from lerobot_policy_craft.backbones.keys_values import KeyValueBackbone
from lerobot_policy_craft.backbones.seam import Backbone, Observation, Representation, detached, take
from lerobot_policy_craft.method.batch import NO_SAMPLE, Batch, Transfer
from lerobot_policy_craft.method.losses import TEMPERATURE


def literal_losses(backbone: Backbone, batch: Batch, temperature: float = TEMPERATURE) -> dict[str, Tensor]:
    """The four terms of the paper, for a batch that has examples of them all."""
    step = _LiteralStep(backbone, batch)
    return {
        "flow": step.flow_loss(),
        "skill": step.skill_loss(temperature),
        "change": step.counterfactual_loss(batch.changing),
        "preserve": step.counterfactual_loss(batch.preserving),
    }


class _LiteralStep:
    def __init__(self, backbone: Backbone, batch: Batch) -> None:
        self.backbone = backbone
        self.batch = batch
        self.device = batch.noise.device
        actions = batch.actions
        if backbone.zeroes_past_the_end:
            actions = torch.where(batch.valid[..., None], actions, 0)
        self.noisy, self.u, self.time = make_flow_matching_inputs(
            pad_vector(actions, backbone.action_width), batch.noise, batch.time, convention=backbone.flow
        )
        self.z_state = one_pass(backbone, batch.observation, None)
        self.z_skill = one_pass(backbone, batch.observation, [texts[0] for texts in batch.instructions])

    def flow_loss(self) -> Tensor:
        every_row = torch.arange(len(self.noisy), device=self.device)
        return self._errors(every_row, self.z_state, self.z_skill)[self.batch.valid].mean()

    def skill_loss(self, temperature: float) -> Tensor:
        """Equations 3, 4 and 8. The first donor of each anchor is its positive."""
        table = torch.tensor(self.batch.comparisons, device=self.device).T
        anchors = table[0]
        donors = table[1:]
        valid = self.batch.valid[anchors]
        sigma = torch.where(valid, 1 + self.batch.actions[anchors].square().mean(dim=-1), 0).sum(dim=1)
        scores = []
        for rows in donors:
            errors = self._errors(anchors, detached(self.z_state), take(self.z_skill, rows.clamp(min=0)))
            scores.append(-torch.where(valid, errors, 0).sum(dim=1) / sigma)
        logits = (torch.stack(scores) / temperature).masked_fill(donors == NO_SAMPLE, -torch.inf)
        return functional.cross_entropy(logits.T, torch.zeros_like(anchors))

    def counterfactual_loss(self, transfers: Sequence[Transfer]) -> Tensor:
        """Equation 5 or 6."""
        rows, _, references = torch.tensor(transfers, device=self.device).T
        texts = [self.batch.instructions[row][number] for row, number, _ in transfers]
        z_skill = one_pass(self.backbone, _observations_at(self.batch.observation, rows), texts)
        errors = self._errors(references, detached(self.z_state), z_skill, fixed_expert=True)
        return errors[self.batch.within[references]].mean()

    def _errors(
        self, rows: Tensor, z_state: Representation, z_skill: Representation, fixed_expert: bool = False
    ) -> Tensor:
        """(row, chunk): the squared error at `rows` of the batch. `z_skill` has a row for each of those."""
        (velocity,) = self.backbone.predict(
            self.noisy[rows], self.time[rows], take(z_state, rows), z_skill, fixed_expert=fixed_expert
        )
        return (velocity - self.u[rows])[..., : self.backbone.spec.action_dim].square().mean(dim=-1)


def _observations_at(observation: Observation, rows: Tensor) -> Observation:
    return Observation([images[rows] for images in observation.images], observation.state[rows])


@singledispatch
def one_pass(backbone: Backbone, observation: Observation, texts: Sequence[str] | None) -> Representation:
    """The skill representation under `texts`, or with None the state representation."""
    if texts is None:
        state, _ = backbone.encode(observation, [[""]] * len(observation.state))
        return state
    _, skill = backbone.encode(observation, [[text] for text in texts])
    return skill


@one_pass.register
def _key_value_pass(
    backbone: KeyValueBackbone, observation: Observation, texts: Sequence[str] | None
) -> Representation:
    spec = backbone.spec
    images = backbone.image_tokens(observation)
    robot = pad_vector(observation.state, spec.architecture["max_state_dim"])
    robot_tokens = backbone.state_tokens(robot)
    queries = backbone.state_queries if texts is None else backbone.skill_queries
    query_tokens = (queries * backbone.embedding_scale).expand(len(robot), -1, -1)
    state_position = images.shape[1] + spec.architecture["text_limit"]
    if texts is None:
        group = torch.cat([robot_tokens, query_tokens], dim=1)
        prompts = backbone.state_prompts(observation.state)
        return _run_vlm(backbone, images, prompts, group, state_position) | {"robot": robot}
    prompts = [backbone.prompt(spec, text, None) for text in texts]
    skill_position = state_position + robot_tokens.shape[1] + spec.state_queries
    return _run_vlm(backbone, images, prompts, query_tokens, skill_position)


def _run_vlm(
    backbone: KeyValueBackbone, images: Tensor, prompts: Sequence[str], group: Tensor, group_position: int
) -> Representation:
    """Every layer, whole and under a square mask. `images` and `group` are (batch, token, width)."""
    architecture = backbone.spec.architecture
    parts = [images]
    real = images.new_ones(images.shape[:2], dtype=torch.bool)
    if prompts:
        ids, real_text = backbone.tokens(prompts)
        padding = (0, architecture["text_limit"] - ids.shape[1])
        parts.append(backbone.text_tokens(functional.pad(ids, padding)))
        real = torch.cat([real, functional.pad(real_text, padding)], dim=1)
    x = torch.cat([*parts, group], dim=1)
    group_start = real.shape[1]
    real = functional.pad(real, (0, group.shape[1]), value=True)

    index = torch.arange(x.shape[1], device=x.device)
    in_group = index >= group_start
    positions = torch.where(in_group, index - group_start + group_position, index)[None]
    block = in_group.int()  # A token attends to its own block and to earlier ones.
    if architecture.get("shared_prefix"):
        block[images.shape[1] :] += 1
    visible = real[:, None, None] & (block <= block[:, None])

    rope = backbone.rope(positions)
    memory = []
    for layer in backbone.vlm_layers:
        x, keys_values = backbone.checkpointed(vlm_layer, layer, x, rope, visible=visible, first_kept=group_start)
        memory.append(keys_values)
    return {
        "memory": torch.stack(memory, dim=1),
        "real": real[:, group_start:],
        "next_position": positions[:, -1:].expand(len(x), 1) + 1,
    }


@one_pass.register
def _groot_pass(backbone: Groot, observation: Observation, texts: Sequence[str] | None) -> Representation:
    opening, deepstack = backbone.opening_tokens(observation)
    batch, opening_length, width = opening.shape
    if texts is None:
        words = opening.new_zeros(batch, 0, width)
        real_words = opening.new_ones(batch, 0, dtype=torch.bool)
        queries = backbone.state_queries
        left_out = 0
    else:
        ids, real_words = backbone.tokens([backbone.prompt(backbone.spec, text, None) for text in texts])
        words = backbone.embedding(ids)
        queries = backbone.skill_queries
        left_out = backbone.spec.state_queries
    x = torch.cat([opening, words, queries.expand(batch, -1, -1)], dim=1)

    # The layout is that of a sequence with both groups of queries, of which this pass has one.
    positions, allowed = backbone.layout(words.shape[1], turns=1)
    present = [*range(opening_length), *range(opening_length + left_out, x.shape[1] + left_out)]
    real = functional.pad(real_words, (opening_length, len(queries)), value=True)
    visible = allowed[present][:, present] & real[:, None, None]
    tokens = backbone.read(x, deepstack, positions[:, present], visible)[:, -len(queries) :]
    if texts is None:
        return {"tokens": tokens, "robot": backbone.robot_input(observation)}
    return {"tokens": tokens}
