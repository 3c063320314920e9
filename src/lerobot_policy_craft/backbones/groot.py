"""GR00T N1.7, over LeRobot's modules."""

from collections.abc import Sequence
from contextlib import nullcontext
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
_NEW_ROBOT = N1_7_EMBODIMENT_MAPPING["new_embodiment"]


class Groot(Pretrained):
    """Its VLM is causal, so the images are read once and every instruction follows them in the same sequence."""

    default_base = GROOT_N1_7_BASE_MODEL
    normalization = NormalizationMode.MIN_MAX
    flow = FlowConvention.NOISE_AT_ZERO
    zeroes_past_the_end = True
    lora_alpha = 32
    # Its expert alone has 1.3 billion weights, whose two moments would take 10 GiB.
    presets = {**Pretrained.presets, "24gb": {**Pretrained.presets["24gb"], "adam_on_cpu": True}}
    recipe = {
        "method": "craft",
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
        settings = architecture["groot"] | {"max_num_embodiments": 1, "use_flash_attention": False, "load_bf16": False}
        with TemporaryDirectory() as scratch, nullcontext() if architecture["random"] else no_init_weights():
            if architecture["qwen"]:  # Otherwise LeRobot knows the VLM by name.
                settings["model_name"] = f"{scratch}/Qwen/Qwen3-VL"
                Qwen3VLConfig.from_dict(architecture["qwen"]).save_pretrained(settings["model_name"])
            self.model = GR00TN17(GR00TN17Config(**settings), load_backbone_weights=False).float()
        self.vlm.lm_head = None
        for parent in list(self.head.modules()):
            for name, child in parent.named_children():
                if isinstance(child, CategorySpecificLinear):
                    setattr(parent, name, _OneRobot(child))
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
            base, self.model.state_dict(), names, lambda name: _NEW_ROBOT if name[-2:] in (".W", ".b") else None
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

    def _patches(self, images: Tensor) -> Tensor:
        """Crop the centre, and lay the pixels out as Qwen's image processor does."""
        architecture, eye = self.spec.architecture, self.vision.config
        size, patch, merge = architecture["image_size"], eye.patch_size, eye.spatial_merge_size
        crop = round(size * architecture["crop"])
        edge = (size - crop) // 2
        images = self.resize(images[..., edge : edge + crop, edge : edge + crop]) * 2 - 1
        cells = images.reshape(len(images), 3, 1, -1, merge, patch, size // patch // merge, merge, patch)
        cells = cells.expand(-1, -1, eye.temporal_patch_size, *[-1] * 6).permute(0, 3, 6, 4, 7, 1, 2, 5, 8)
        return cells.flatten(5).flatten(0, 4)

    def encode(
        self, observation: Observation, instructions: Sequence[Sequence[str]]
    ) -> tuple[Representation, Representation]:
        spec, batch, slots = self.spec, len(instructions), max(map(len, instructions))
        images = torch.stack([self.resize(camera) for camera in observation.images], dim=1).flatten(0, 1)
        seen = self.vision(self._patches(images), grid_thw=self.grid.repeat(len(images), 1))
        texts = [text for row in instructions for text in (*row, *[row[0]] * (slots - len(row)))]
        ids, real = self.tokens([self.prompt(spec, text, None) for text in texts])

        # The opening with its images, the state queries, then each instruction with its skill queries.
        opening = self.embedding(self.opening).repeat(batch, 1, 1)
        opening[:, self._image_places] = seen.pooler_output.view(batch, -1, opening.shape[-1]).to(opening.dtype)
        turns = torch.cat([self.embedding(ids), self.skill_queries.expand(len(ids), -1, -1)], dim=1)
        x = torch.cat(
            [opening, self.state_queries.expand(batch, -1, -1), turns.view(batch, -1, turns.shape[-1])], dim=1
        )
        shared = len(self.opening) + spec.state_queries
        real = functional.pad(real, (0, spec.skill_queries), value=True)
        positions, visible = self._layout(ids.shape[1], slots)
        visible = visible & functional.pad(real.view(batch, -1), (shared, 0), value=True)[:, None, None]

        language = self.vlm.model.language_model
        rope = language.rotary_emb(x, positions[:, None])
        for number, layer in enumerate(language.layers):
            x = self.checkpointed(layer, x, rope, visible)
            if number < len(seen.deepstack_features):
                x = x.clone()
                x[:, self._image_places] += seen.deepstack_features[number].view(batch, -1, x.shape[-1])

        used = [row * slots + slot for row, texts in enumerate(instructions) for slot in range(len(texts))]
        turns = x[:, shared:].reshape(turns.shape)[used]
        state = {"robot": pad_vector(observation.state.clamp(-1, 1), spec.architecture["max_state_dim"])}
        if spec.skill_queries:
            return state | {"tokens": x[:, len(self.opening) : shared]}, {"tokens": turns[:, ids.shape[1] :]}
        tokens = torch.cat([x[[number // slots for number in used], :shared], turns], dim=1)
        return state, {"tokens": tokens, "real": functional.pad(real[used], (shared, 0), value=True)}

    def _layout(self, words: int, slots: int) -> tuple[Tensor, Tensor]:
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

    def velocities(self, noisy: Tensor, time: Tensor, state: Representation, skill: Representation) -> Tensor:
        count = len(noisy)
        variants = len(next(iter(skill.values()))) // count
        if variants == 1 or not (self.training and self.spec.architecture["dropout"]):
            return self._denoise(noisy, time, state, skill, variants)
        # Rows of one batch never share a dropout mask, so each variant runs alone from the same random state.
        results = []
        for variant in range(variants):
            rows = {name: value[variant * count : (variant + 1) * count] for name, value in skill.items()}
            devices = [] if noisy.device.type == "cpu" else [noisy.device]
            with torch.random.fork_rng(devices, enabled=variant < variants - 1, device_type=noisy.device.type):
                results.append(self._denoise(noisy, time, state, rows, 1))
        return torch.cat(results)

    def _denoise(
        self, noisy: Tensor, time: Tensor, state: Representation, skill: Representation, variants: int
    ) -> Tensor:
        head, state, skill = self.head, self.ready(state), self.ready(skill)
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
        hidden = head.model(
            torch.cat([robot, actions], dim=1).repeat(variants, 1, 1),
            tokens,
            bucket.repeat(variants),
            image_mask=is_image,
            backbone_attention_mask=skill.get("real", is_image.new_ones(tokens.shape[:2])),
        )
        return head.action_decoder(hidden[:, 1:], None).unflatten(0, (variants, -1))

    def integrate(self, field: Field, noise: Tensor, **guidance: Any) -> Tensor:
        return super().integrate(field, noise, **guidance).clamp(-1, 1)


class _OneRobot(nn.Module):
    """The slot that GR00T keeps for a new robot. LeRobot holds all 32 and copies one out for every sample."""

    def __init__(self, layer: CategorySpecificLinear) -> None:
        super().__init__()
        _, inputs, outputs = layer.W.shape
        self.W, self.b = nn.Parameter(torch.randn(inputs, outputs) * inputs**-0.5), nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, _: None) -> Tensor:
        return functional.linear(x, self.W.T, self.b)
