"""GR00T N1.7, over LeRobot's modules."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lerobot.configs import NormalizationMode
from lerobot.policies.common.flow_matching import FlowConvention
from lerobot.policies.common.vla_utils import pad_vector
from lerobot.policies.groot.configuration_groot import GROOT_N1_7_BASE_MODEL
from lerobot.policies.groot.groot_n1_7 import GR00TN17, CategorySpecificLinear, GR00TN17Config
from lerobot.policies.groot.processor_groot import N1_7_EMBODIMENT_MAPPING
from lerobot.policies.groot.utils import prepare_n1_7_language_batch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as pictures
from transformers import PreTrainedModel, Qwen3VLConfig
from transformers.initialization import no_init_weights

from lerobot_policy_craft.backbones import groot_sources
from lerobot_policy_craft.backbones.pretrained import Pretrained, beta_time
from lerobot_policy_craft.backbones.seam import Field, Observation, Representation, Source, Spec
from lerobot_policy_craft.backbones.weights import load_strictly

_EMBEDDING = "backbone.model.model.language_model.embed_tokens.weight"
NEW_ROBOT = N1_7_EMBODIMENT_MAPPING["new_embodiment"]


def stock_model(architecture: Mapping[str, Any], **changes: Any) -> GR00TN17:
    settings = architecture["groot"] | {"use_flash_attention": False, "load_bf16": False} | changes
    with TemporaryDirectory() as scratch, nullcontext() if architecture["random"] else no_init_weights():
        if architecture["qwen"]:  # Otherwise LeRobot knows the VLM by name.
            settings["model_name"] = f"{scratch}/Qwen/Qwen3-VL"
            Qwen3VLConfig.from_dict(architecture["qwen"]).save_pretrained(settings["model_name"])
        return GR00TN17(GR00TN17Config(**settings), load_backbone_weights=False).float()


class Groot(Pretrained):
    """Its VLM is causal, so the images are read once and every instruction follows them in the same sequence."""

    default_base = GROOT_N1_7_BASE_MODEL
    normalization = NormalizationMode.MIN_MAX
    flow = FlowConvention.NOISE_AT_ZERO
    zeroes_past_the_end = True
    clamps_actions = True
    lora_alpha = 32
    # Its expert alone has 1.3 billion weights, whose two moments would take 10 GiB.
    presets = {**Pretrained.presets, "24gb": {**Pretrained.presets["24gb"], "adam_on_cpu": True}}
    recipe = {
        "method": "craft-plus",
        "learning_rate": 5e-5,
        "final_learning_rate": 0.0,
        "adam_betas": (0.9, 0.999),
        "weight_decay": 1e-5,
        "ema": 0.0,
    }

    @classmethod
    def random_source(cls, texts: Sequence[str], tiny: bool) -> Source:
        return groot_sources.random_source(texts, tiny)

    @classmethod
    def base_source(cls, base: str, config: dict[str, Any]) -> Source:
        return groot_sources.base_source(base, config)

    @classmethod
    def prompt(cls, spec: Spec, text: str, state: Tensor | None) -> str:
        return prepare_n1_7_language_batch(text, 1, formalize_language=True)[0] + spec.architecture["after_text"]

    def __init__(self, spec: Spec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        architecture = spec.architecture
        self.model = stock_model(architecture, max_num_embodiments=1)
        self.vlm.lm_head, self._variants = None, _Variants()
        for parent in list(self.head.modules()):
            for name, child in parent.named_children():
                if isinstance(child, CategorySpecificLinear):
                    setattr(parent, name, _OneRobot(child))
                elif isinstance(child, nn.Dropout):
                    setattr(parent, name, _SharedDropout(child.p, self._variants))
        self.integration_steps, self.action_width = self.head.num_inference_timesteps, self.head.action_dim

        # What comes before the instruction is the same for every sample.
        eye = self.vision.config
        side = architecture["image_size"] // eye.patch_size
        image = groot_sources.IMAGE.replace("<|image_pad|>", "<|image_pad|>" * (side // eye.spatial_merge_size) ** 2)
        ids = torch.tensor([tokenizer.encode(architecture["before_images"] + image * spec.cameras).ids])
        is_image, grid = ids.eq(tokenizer.get_vocab()["<|image_pad|>"]), torch.tensor([[1, side, side]])
        positions, _ = self.vlm.model.get_rope_index(ids, is_image.int(), image_grid_thw=grid.repeat(spec.cameras, 1))
        self.opening, self.is_image = nn.Buffer(ids[0], persistent=False), nn.Buffer(is_image[0], persistent=False)
        self.positions, self.grid = nn.Buffer(positions[:, 0], persistent=False), nn.Buffer(grid, persistent=False)
        self._image_places, self._text_start = is_image[0].nonzero()[:, 0].tolist(), int(positions.max()) + 1
        self.add_queries()

    def load_base(self, base: str) -> None:
        def names(keys: list[str]) -> dict[str, str]:
            found = {key: key.removeprefix("_groot_model.") for key in keys}
            if _EMBEDDING not in found.values():  # Tied to the output layer, and saved under that name alone.
                found = {key: _EMBEDDING if name.endswith("lm_head.weight") else name for key, name in found.items()}
            return {key: name for key, name in found.items() if not name.endswith("lm_head.weight")}

        load_strictly(
            base, self.model.state_dict(), names, lambda name: NEW_ROBOT if name[-2:] in (".W", ".b") else None
        )
        self.add_queries()

    @property
    def vlm(self) -> Any:
        return self.model.backbone.model

    @property
    def head(self) -> Any:
        return self.model.action_head

    @property
    def vision(self) -> PreTrainedModel:
        return self.vlm.model.visual

    @property
    def embedding(self) -> nn.Embedding:
        return self.vlm.model.language_model.embed_tokens

    def unused(self) -> list[nn.Module]:
        return [self.vlm.model.language_model.norm]

    def flow_time(self, uniform: Tensor) -> Tensor:
        return (1 - beta_time(uniform)) * self.head.config.noise_s

    def resize(self, images: Tensor) -> Tensor:
        size = self.spec.architecture["image_size"]
        if images.shape[-2:] == (size, size):
            return images
        return pictures.resize((images * 255).round().byte(), [size, size], InterpolationMode.BICUBIC) / 255

    def patches(self, observation: Observation) -> tuple[Tensor, Tensor]:
        """Crop the centre, and lay the pixels out as Qwen's image processor does, with each image's grid."""
        images = torch.stack([self.resize(camera) for camera in observation.images], dim=1).flatten(0, 1)
        architecture, eye = self.spec.architecture, self.vision.config
        size, patch, merge = architecture["image_size"], eye.patch_size, eye.spatial_merge_size
        crop = round(size * architecture["crop"])
        edge = (size - crop) // 2
        images = self.resize(images[..., edge : edge + crop, edge : edge + crop]) * 2 - 1
        cells = images.reshape(len(images), 3, 1, -1, merge, patch, size // patch // merge, merge, patch)
        cells = cells.expand(-1, -1, eye.temporal_patch_size, *[-1] * 6).permute(0, 3, 6, 4, 7, 1, 2, 5, 8)
        return cells.flatten(5).flatten(0, 4), self.grid.repeat(len(images), 1)

    def encode(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Representation, Representation]:
        spec, robot = self.spec, observation.state.clamp(-1, 1)
        opening, deeper = self.opening_tokens(observation)
        groups = defaultdict(list)  # Rows with equally many instructions go together, so that none is padded with more.
        for row, texts in enumerate(instructions):
            groups[len(texts)].append(row)
        order = [row for rows in groups.values() for row in rows]
        ids, real = self.tokens([self.prompt(spec, text, None) for row in order for text in instructions[row]])
        turns = torch.cat([self.embedding(ids), self.skill_queries.expand(len(ids), -1, -1)], dim=1)
        real, shared = functional.pad(real, (0, spec.skill_queries), value=True), len(self.opening) + spec.state_queries

        heads, tails, counts = [], [], [slots * len(rows) for slots, rows in groups.items()]
        for (slots, rows), own, mask in zip(groups.items(), turns.split(counts), real.split(counts), strict=True):
            # The opening with its images, the state queries, then each instruction with its skill queries.
            queries = self.state_queries.expand(len(rows), -1, -1)
            x = torch.cat([opening[rows], queries, own.reshape(len(rows), -1, own.shape[-1])], dim=1)
            positions, visible = self.layout(ids.shape[1], slots)
            visible = visible & functional.pad(mask.view(len(rows), -1), (shared, 0), value=True)[:, None, None]
            x = self.read(x, [features[rows] for features in deeper], positions, visible)
            heads.append(x[:, :shared])
            tails.append(x[:, shared:].reshape(own.shape))

        owners = torch.tensor([row for row in order for _ in instructions[row]], device=ids.device)
        head, back = torch.cat(heads)[owners.new_tensor(order).argsort()], owners.argsort(stable=True)
        state, tail = {"robot": pad_vector(robot, spec.architecture["max_state_dim"])}, torch.cat(tails)[back]
        if spec.skill_queries:
            return state | {"tokens": head[:, len(self.opening) :]}, {"tokens": tail[:, ids.shape[1] :]}
        tokens = torch.cat([head[owners[back]], tail], dim=1)
        return state, {"tokens": tokens, "real": functional.pad(real[back], (shared, 0), value=True)}

    def opening_tokens(self, observation: Observation) -> tuple[Tensor, list[Tensor]]:
        """All that comes before the instruction, and the image features that join it after each of the first layers."""
        batch, width = len(observation.state), self.embedding.embedding_dim
        pixels, grid = self.patches(observation)
        seen = self.vision(pixels, grid_thw=grid)
        opening = self.embedding(self.opening).repeat(batch, 1, 1)
        opening[:, self._image_places] = seen.pooler_output.view(batch, -1, width).to(opening.dtype)
        return opening, [features.view(batch, -1, width) for features in seen.deepstack_features]

    def read(self, x: Tensor, deeper: Sequence[Tensor], positions: Tensor, visible: Tensor) -> Tensor:
        language = self.vlm.model.language_model
        rope = language.rotary_emb(x, positions[:, None])
        for number, layer in enumerate(language.layers):
            x = self.checkpointed(layer, x, rope, visible)
            if number < len(deeper):
                x = x.clone()
                x[:, self._image_places] += deeper[number]
        return x

    def layout(self, words: int, slots: int) -> tuple[Tensor, Tensor]:
        """Positions (3, token), and which token may attend to which. Queries sit at fixed positions."""
        spec, opening = self.spec, len(self.opening)
        queries = spec.architecture["text_limit"]
        turn = [*range(words), *range(queries + spec.state_queries, queries + spec.state_queries + spec.skill_queries)]
        later = torch.tensor([*range(queries, queries + spec.state_queries), *turn * slots], device=self.grid.device)
        positions = torch.cat([self.positions, (self._text_start + later).expand(3, -1)], dim=1)
        groups = [0] * opening + [1] * spec.state_queries + [2 + slot for slot in range(slots) for _ in turn]
        group, is_query = later.new_tensor(groups), functional.pad(later >= queries, (opening, 0))
        places = torch.arange(len(group), device=group.device)
        related = (group == 0) | (group == group[:, None])
        return positions, related & ((places <= places[:, None]) | is_query[:, None])

    def ready(self, representation: Representation) -> Representation:
        """The head's own self-attention, over one group alone: across both it would leak the skill into the state."""
        if "tokens" not in representation:
            return representation
        x, real = self.head.vlln(representation["tokens"]), representation.get("real")
        for block in getattr(self.head.vl_self_attention, "transformer_blocks", ()):
            x = block(x, attention_mask=real)  # LeRobot leaves padding in, so there a result depends on its batch.
        return {name: value for name, value in representation.items() if name != "tokens"} | {"mixed": x}

    def expert_given(self, state: Representation, skill: Representation) -> Field:
        state = self.ready(state)
        with self._variants.of(len(skill["tokens"]) // len(state["robot"])):
            skill = self.ready(skill)
        return lambda noisy, time: self._velocities(noisy, time, state, skill)

    def _velocities(self, noisy: Tensor, time: Tensor, state: Representation, skill: Representation) -> Tensor:
        head, state = self.head, self.ready(state)
        variants = len(next(iter(skill.values()))) // len(noisy)
        with self._variants.of(variants):
            skill = self.ready(skill)
        bucket = (time * head.num_timestep_buckets).long()
        robot = head.state_encoder(state["robot"][:, None], None)
        if self.training:
            robot = robot * (torch.rand(len(robot), 1, 1, device=robot.device) >= head.state_dropout_prob)
        actions = head.action_encoder(noisy, bucket, None)
        if head.config.add_pos_embed:
            actions = actions + head.position_embedding.weight[: noisy.shape[1]]
        tokens = skill["mixed"]
        if "mixed" in state:  # The blocks that would read images read the state queries.
            tokens = torch.cat([state["mixed"].repeat(variants, 1, 1), tokens], dim=1)
            is_image = torch.arange(tokens.shape[1], device=tokens.device) < self.spec.state_queries
        else:
            is_image = functional.pad(self.is_image, (0, tokens.shape[1] - len(self.is_image)))
        with self._variants.of(variants):
            hidden = head.model(
                torch.cat([robot, actions], dim=1).repeat(variants, 1, 1),
                tokens,
                bucket.repeat(variants),
                image_mask=is_image,
                backbone_attention_mask=skill.get("real", is_image.new_ones(tokens.shape[:2])),
            )
        return head.action_decoder(hidden[:, 1:], None).unflatten(0, (variants, -1))


class _OneRobot(nn.Module):
    """The slot that GR00T keeps for a new robot. LeRobot holds all 32 and copies one out for every sample."""

    def __init__(self, layer: CategorySpecificLinear) -> None:
        super().__init__()
        _, inputs, outputs = layer.W.shape
        self.W, self.b = nn.Parameter(torch.randn(inputs, outputs) * inputs**-0.5), nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, _: None) -> Tensor:
        return functional.linear(x, self.W.T, self.b)


class _Variants:
    """How many copies of a batch, one after another, the head is running."""

    count = 1

    @contextmanager
    def of(self, count: int) -> Iterator[None]:
        self.count = count
        try:
            yield
        finally:
            self.count = 1


class _SharedDropout(nn.Dropout):
    """Drops the same elements in every variant of a sample."""

    def __init__(self, p: float, variants: _Variants) -> None:
        super().__init__(p)
        self.variants = variants

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        copies = x.unflatten(0, (self.variants.count, -1))
        return (copies * super().forward(torch.ones_like(copies[0]))).flatten(0, 1)
