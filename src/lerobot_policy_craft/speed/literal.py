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

from lerobot_policy_craft.backbones.groot import Groot
from lerobot_policy_craft.backbones.keys_values import KeyValueBackbone, rotations, vlm_layer
from lerobot_policy_craft.backbones.seam import Backbone, Observation, Representation, detached, take
from lerobot_policy_craft.method.losses import NO_SAMPLE, Batch


def literal_losses(backbone: Backbone, batch: Batch, temperature: float = 0.1) -> dict[str, Tensor]:
    """The four terms of the paper, for a batch that feeds them all."""
    dims, seen = batch.actions.shape[-1], batch.observation
    actions = batch.actions * batch.valid[..., None] if backbone.zeroes_past_the_end else batch.actions
    actions = functional.pad(actions, (0, backbone.action_width - dims))
    noisy, target, time = make_flow_matching_inputs(actions, batch.noise, batch.time, convention=backbone.flow)

    def errors(rows: Tensor, state: Representation, skill: Representation, fixed: bool = False) -> Tensor:
        predicted = backbone.predict(noisy[rows], time[rows], take(state, rows), skill, fixed_expert=fixed)[0]
        return (predicted - target[rows])[..., :dims].square().mean(dim=-1)

    state, skill = one_pass(backbone, seen, None), one_pass(backbone, seen, [texts[0] for texts in batch.instructions])
    terms = {"flow": errors(torch.arange(len(noisy), device=noisy.device), state, skill)[batch.valid].mean()}

    anchors, *donors = table = torch.tensor(batch.comparisons, device=noisy.device).T
    valid = batch.valid[anchors]
    scale = ((1 + batch.actions[anchors].square().mean(dim=-1)) * valid).sum(dim=1)
    misses = [(errors(anchors, detached(state), take(skill, rows.clamp(0))) * valid).sum(dim=1) for rows in donors]
    logits = (-torch.stack(misses) / scale / temperature).masked_fill(table[1:] == NO_SAMPLE, -torch.inf)
    terms["skill"] = functional.cross_entropy(logits.T, torch.zeros_like(anchors))

    for name, transfers in (("change", batch.changing), ("preserve", batch.preserving)):
        sources, _, references = torch.tensor(transfers, device=noisy.device).T
        some = Observation([images[sources] for images in seen.images], seen.state[sources])
        other = one_pass(backbone, some, [batch.instructions[row][number] for row, number, _ in transfers])
        terms[name] = errors(references, detached(state), other, fixed=True)[batch.within[references]].mean()
    return terms


@singledispatch
def one_pass(backbone: Backbone, seen: Observation, texts: Sequence[str] | None) -> Representation:
    """The skill representation under `texts`, or without any the state representation."""
    state, skill = backbone.encode(seen, [[text] for text in texts or [""] * len(seen.state)])
    return skill if texts else state


@one_pass.register
def _(backbone: KeyValueBackbone, seen: Observation, texts: Sequence[str] | None) -> Representation:
    spec, images = backbone.spec, backbone.image_tokens(seen)
    count, limit = images.shape[1], spec.architecture["text_limit"]
    robot = pad_vector(seen.state, spec.architecture["max_state_dim"])
    queries = (backbone.skill_queries if texts else backbone.state_queries) * backbone.embedding_scale
    own, group = backbone.state_tokens(robot), queries.expand(len(robot), -1, -1)
    if texts:
        prompts, start = [backbone.prompt(spec, text, None) for text in texts], own.shape[1] + spec.state_queries
    else:
        prompts, start, group = backbone.state_prompts(seen.state), 0, torch.cat([own, group], dim=1)

    x, real = images, torch.ones_like(images[..., 0], dtype=torch.bool)
    if prompts:
        ids, mask = (functional.pad(t, (0, limit - t.shape[1])) for t in backbone.tokens(prompts))
        x = torch.cat([x, functional.embedding(ids, backbone.embedding.weight) * backbone.embedding_scale], dim=1)
        real = torch.cat([real, mask], dim=1)
    first, x = x.shape[1], torch.cat([x, group], dim=1)
    real, places = functional.pad(real, (0, group.shape[1]), value=True), torch.arange(x.shape[1], device=x.device)
    positions = torch.where(places < first, places, places - first + count + limit + start)[None]
    block = (places >= first).int() + (places >= count) * bool(spec.architecture.get("shared_prefix"))
    visible = real[:, None, None] & (block <= block[:, None])
    rope, memory = rotations(positions, backbone.vlm_layers[0].self_attn.head_dim), []
    for layer in backbone.vlm_layers:
        x, keys_values = backbone.checkpointed(vlm_layer, layer, x, rope, visible, slice(None), slice(first, None))
        memory.append(keys_values)
    after = positions[:, -1:].expand(len(x), 1) + 1
    return {"memory": torch.stack(memory, dim=1), "real": real[:, first:], "next": after, "robot": robot}


@one_pass.register
def _(backbone: Groot, seen: Observation, texts: Sequence[str] | None) -> Representation:
    spec, (opening, deeper) = backbone.spec, backbone.opening_tokens(seen)
    batch, length = opening.shape[:2]
    if texts:
        ids, real = backbone.tokens([backbone.prompt(spec, text, None) for text in texts])
        words, queries, start = backbone.embedding(ids), backbone.skill_queries, length + spec.state_queries
    else:
        words, queries, start = opening[:, :0], backbone.state_queries, length
        real = torch.ones_like(words[..., 0], dtype=torch.bool)
    x = torch.cat([opening, words, queries.expand(batch, -1, -1)], dim=1)
    positions, visible = backbone.layout(words.shape[1], slots=1)
    present = [*range(length), *range(start, start + x.shape[1] - length)]
    visible = visible[present][:, present] & functional.pad(real, (length, len(queries)), value=True)[:, None, None]
    tokens = backbone.read(x, deeper, positions[:, present], visible)[:, -len(queries) :]
    robot = pad_vector(seen.state.clamp(-1, 1), spec.architecture["max_state_dim"])
    return {"tokens": tokens} | ({} if texts else {"robot": robot})
