"""Streaming text through transformers' `generate`, against the clock."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import torch
from transformers import TextStreamer
from transformers.generation.streamers import BaseStreamer

from tilewright.errors import Error
from tilewright.torch.sources import explained


@dataclass(frozen=True)
class Timing:
    prompt_tokens: int
    times: list[float]  # when the prompt went in, and when each token came out

    @property
    def prompt_rate(self) -> float:
        return self.prompt_tokens / (self.times[1] - self.times[0])

    @property
    def decoding_rate(self) -> float:
        return (len(self.times) - 2) / (self.times[-1] - self.times[1])

    def __str__(self) -> str:
        text = f"prompt: {self.prompt_tokens} tokens, {self.prompt_rate:.1f} tokens/s"
        if decoded := len(self.times) - 2:
            text += f"; decoding: {decoded} tokens, {self.decoding_rate:.1f} tokens/s"
        return text


class Clock(BaseStreamer):
    """Notes when the prompt and each new token come by, and hands them on."""

    def __init__(self, *streamers: Any) -> None:
        self.streamers = streamers
        self.times: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.times.append(perf_counter())
        for streamer in self.streamers:
            streamer.put(value)

    def end(self) -> None:
        for streamer in self.streamers:
            streamer.end()


class _Text(TextStreamer):
    def __init__(self, tokenizer: Any, write: Callable[[str], None]) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.write = write

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        self.write(text + "\n" * stream_end)


def stream(
    model: Any, tokenizer: Any, prompt: str, tokens: int, write: Callable[[str], None]
) -> Timing:
    """The prompt is a user's message if the tokenizer has a chat template."""
    if not model.can_generate() or model.config.is_encoder_decoder:
        raise Error(f"{type(model).__name__} does not continue a text")
    with explained("cannot encode the prompt"):
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": prompt}]
            ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        else:
            ids = tokenizer(prompt)["input_ids"]
    context = getattr(model.config.get_text_config(), "max_position_embeddings", len(ids) + tokens)
    if not 0 < len(ids) < context:
        raise Error(f"the prompt has {len(ids)} tokens, and must have from 1 to {context - 1}")

    inputs, streamer = torch.tensor([ids]), Clock(_Text(tokenizer, write))
    options = {"attention_mask": torch.ones_like(inputs), "max_length": None, "num_beams": 1}
    with torch.inference_mode(), explained("cannot generate"):
        # Kernels are compiled on first use, for a prompt and for one token, which is not timed.
        model.generate(inputs, max_new_tokens=min(2, context - len(ids)), **options)
        count = min(tokens, context - len(ids))
        model.generate(inputs, max_new_tokens=count, streamer=streamer, **options)
    return Timing(len(ids), streamer.times)
