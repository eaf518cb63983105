"""Language models with published shapes and random weights: MXFP4 layers and an 8-bit head."""

import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from tilewright.torch import load_model, quantize_

_SCALE_CODES = 118, 121  # MXFP4 values of about the size that transformers starts weights at


@dataclass(frozen=True)
class Model:
    config: Callable[[], Any]
    prompt_goal: float  # our tokens a second over llama.cpp's
    decoding_goal: float
    is_compiled: bool = False  # too, by torch.compile
    is_loaded: bool = False  # from a checkpoint, since its floats would not fit in memory


def _llama(hidden: int, inner: int, layers: int, heads: int, shared: int, words: int) -> Any:
    return transformers.LlamaConfig(
        hidden_size=hidden,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=shared,
        vocab_size=words,
        tie_word_embeddings=True,
    )


MODELS = {
    "llama-3.2-1b": Model(lambda: _llama(2048, 8192, 16, 32, 8, 128256), 2.0, 1.4),
    "smollm2-135m": Model(lambda: _llama(576, 1536, 30, 9, 3, 49152), 1.5, 1.0, is_compiled=True),
    "gpt-oss-6-layers": Model(
        lambda: transformers.GptOssConfig(num_hidden_layers=6, num_local_experts=32),
        1.5,
        1.2,
        is_loaded=True,
    ),
}


def quantized(config: Any) -> Any:
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    quantize_(model, "mxfp4", "mxint8", skip=())
    return model


def loaded(folder: Path) -> Any:
    return load_model(folder, activations="mxint8", weights="mxfp4", head="mxint8")


def write_checkpoint(config: Any, folder: Path) -> None:
    """In gpt-oss's own layout: MXFP4 experts, and all else in bfloat16."""
    torch.manual_seed(0)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    config.architectures, config.dtype = [type(model).__name__], torch.bfloat16
    config.quantization_config = {"quant_method": "mxfp4"}
    folder.mkdir(exist_ok=True)
    for number, (name, empty) in enumerate(model.state_dict().items()):
        if empty.ndim == 3:
            experts, k, n = empty.shape
            blocks = experts, n, k // 32
            arrays = {
                f"{name}_blocks": torch.empty(*blocks, 2, dtype=torch.int64)
                .random_(-(2**63), None)
                .view(torch.uint8),
                f"{name}_scales": torch.randint(*_SCALE_CODES, blocks, dtype=torch.uint8),
            }
        else:
            mean = 1.0 if "norm" in name else 0.0
            values = torch.empty(empty.shape).normal_(mean, config.initializer_range)
            arrays = {name: values.bfloat16()}
        save_file(arrays, folder / f"part-{number}.safetensors")
    config.save_pretrained(folder)  # last, so that it marks a whole folder


@dataclass(frozen=True)
class Loading:
    size: int
    seconds: float
    peak: int  # bytes of memory, with torch itself and a few generated tokens


def measure_loading(folder: Path) -> Loading:
    """In a new process, whose peak is its own."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as processes:
        return processes.submit(_load_and_generate, folder).result()


def _load_and_generate(folder: Path) -> Loading:
    config = transformers.AutoConfig.from_pretrained(folder)
    getattr(transformers, config.architectures[0])  # importing it is no part of loading
    start = perf_counter()
    model = load_model(folder, activations="mxint8")
    seconds = perf_counter() - start
    model.generate(torch.tensor([[1, 2, 3]]), max_new_tokens=3)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return Loading(sum(file.stat().st_size for file in folder.iterdir()), seconds, peak)
