"""The two places a vision-language model can be: on a server that the user names, or in this process."""

import io
import os
import string
from collections.abc import Sequence
from typing import Any

from PIL import Image

from lerobot_craft.errors import CraftError, needs_extra
from lerobot_craft.support.urls import data_url

type Parts = Sequence[str | bytes]
"""Text and JPEG images, in order."""

_OPENING = '{"transitions": ['
_REPLY = r'\d{1,6}(, \d{1,6}){%d}\], "uncertain": (true|false)\}'
"""What may follow the opening. `%d` is the number of frames after the first."""
_REPLY_CHARACTERS = set(_REPLY + string.digits)
_TOKENS_FOR_A_FRAME = 8
_TOKENS_FOR_THE_REST = 24


class ServedModel:
    """A model behind an OpenAI-compatible server."""

    def __init__(self, model: str, server: str) -> None:
        if not server.startswith(("http://", "https://")):
            raise CraftError(f"--server takes a URL such as http://localhost:8000/v1, not {server!r}.")
        with needs_extra("--server", "vlm"):
            import openai
        # Not OPENAI_API_KEY, which would hand that key to whichever server was named.
        self._client = openai.OpenAI(base_url=server, api_key=os.environ.get("CRAFT_VLM_KEY", "none"), max_retries=4)
        self._model = model
        self._server = server
        self._client_error = openai.OpenAIError

    def answer(self, parts: Parts, count: int) -> str:
        """Servers differ in the reply formats that they can enforce, so the prompt alone asks for `count` frames."""
        content: list[Any] = [_chat_part(part) for part in parts]
        try:
            reply = self._client.chat.completions.create(
                model=self._model, messages=[{"role": "user", "content": content}]
            )
            return reply.choices[0].message.content or ""
        except (self._client_error, AttributeError, IndexError, TypeError) as error:
            raise CraftError(
                f"{self._server} gave no chat completion: {error}. Check --server, --vlm and CRAFT_VLM_KEY. "
                "The replies so far are cached, so repeating the command goes on from here."
            ) from error


def _chat_part(part: str | bytes) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": data_url(part, "image/jpeg")}}


class LocalModel:
    """A Transformers model that runs in this process."""

    def __init__(self, model: str) -> None:
        try:
            import torch
            from transformers import AutoModelForImageTextToText, AutoProcessor

            self._processor: Any = AutoProcessor.from_pretrained(model)
            self._model: Any = AutoModelForImageTextToText.from_pretrained(model, dtype="auto")
        except ImportError as error:
            raise CraftError(
                f"A local model needs more packages: {error} Install CRAFT with its `vlm` extra."
            ) from error
        except (OSError, ValueError) as error:
            raise CraftError(
                f"Cannot load {model}: {str(error).splitlines()[0]} Check --vlm, or add --server."
            ) from error
        self._model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
        tokenizer = self._processor.tokenizer
        pieces = enumerate(tokenizer.batch_decode([[number] for number in range(len(tokenizer))]))
        self._pieces = {number: text for number, text in pieces if text and set(text) <= _REPLY_CHARACTERS}
        """The text of each token that could be part of a reply."""
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False  # It would make 17 tiles of every frame.

    def answer(self, parts: Parts, count: int) -> str:
        """The model may write only JSON with `count` frame numbers, which a small model does not manage by itself."""
        import regex  # Unlike `re`, it matches the start of a reply.

        content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]
        prompt = self._processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        images = [Image.open(io.BytesIO(part)) for part in parts if isinstance(part, bytes)]
        inputs = self._processor(text=prompt + _OPENING, images=[images], return_tensors="pt")
        inputs = inputs.to(self._model.device, self._model.dtype)
        pattern = regex.compile(_REPLY % (count - 1))
        prompt_length = inputs["input_ids"].shape[1]

        def written(tokens: Any) -> str:
            return "".join(self._pieces.get(token, "") for token in tokens[prompt_length:].tolist())

        def allowed(_: int, tokens: Any) -> list[int]:
            text = written(tokens)
            fitting = [n for n, piece in self._pieces.items() if pattern.fullmatch(text + piece, partial=True)]
            return fitting or [self._processor.tokenizer.eos_token_id]

        most_tokens = _TOKENS_FOR_A_FRAME * count + _TOKENS_FOR_THE_REST
        tokens = self._model.generate(
            **inputs, max_new_tokens=most_tokens, do_sample=False, prefix_allowed_tokens_fn=allowed
        )
        return _OPENING + written(tokens[0])
