"""llama.cpp, as llama-cpp-python builds it, on a GGUF file with one of our models' own values."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import gguf
import numpy as np

from tilewright.formats.dtypes import F16, F32, U8, Array
from tilewright.formats.weights import Weights
from tilewright.torch.packed import PackedModule

from peers import ggml
from peers.contender import Unavailable

_TYPES = gguf.GGMLQuantizationType
_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "gpt_oss": gguf.MODEL_ARCH.GPT_OSS}
_MXINT8_STEP = 2.0**-6


def write_gguf(model: Any, path: Path) -> None:
    config, architecture = model.config, _ARCHITECTURES[model.config.model_type]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    _describe(writer, config)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, (type, data) in _tensors(model):
        leaf = "bias" if name.endswith("bias") else "weight"
        place = name.removesuffix(f".{leaf}").removesuffix(f"_{leaf}")
        if place.endswith("experts.gate_up_proj"):  # gpt-oss takes their rows in turn
            layer = place.split(".")[2]
            parts = {
                f"blk.{layer}.ffn_gate_exps": data[:, ::2],
                f"blk.{layer}.ffn_up_exps": data[:, 1::2],
            }
        else:
            if config.model_type == "llama" and place.endswith(("q_proj", "k_proj")):
                halves = data.reshape(-1, 2, config.head_dim // 2, data.shape[1])
                data = halves.swapaxes(1, 2).reshape(data.shape)  # it rotates neighbouring rows
            parts = {str(names.get_name(place)): data}
        for part, array in parts.items():
            writer.add_tensor(f"{part}.{leaf}", np.ascontiguousarray(array), raw_dtype=type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: gguf.GGUFWriter, config: Any) -> None:
    rope = config.rope_parameters
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if config.model_type == "gpt_oss":
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.intermediate_size)
        writer.add_sliding_window(config.sliding_window)
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def _tensors(model: Any) -> Iterator[tuple[str, tuple[gguf.GGMLQuantizationType, Array]]]:
    for name, parameter in model.named_parameters():
        yield name, (_TYPES.F32, parameter.detach().numpy())
    written: set[Weights] = set()  # a tied head is left out
    for place, module in model.named_modules():
        for name, stack in module.matrices().items() if isinstance(module, PackedModule) else ():
            if stack[0] not in written:
                written.add(stack[0])
                types, arrays = zip(*map(_blocks, stack), strict=True)
                yield f"{place}.{name}", (types[0], np.stack(arrays) if stack[1:] else arrays[0])


def _blocks(w: Weights) -> tuple[gguf.GGMLQuantizationType, Array]:
    """Rows of bytes that hold exactly these values."""
    n, scales = w.shape[0], w.scales
    if scales is None:
        return getattr(_TYPES, w.format.upper()), w.elements.view(U8)
    if w.format == "mxfp4":
        return _TYPES.MXFP4, ggml.mxfp4_blocks(w).reshape(n, -1)
    steps = (scales.astype(F32) * _MXINT8_STEP).astype(F16)[..., None].view(U8)
    codes = w.elements.view(U8).reshape(n, -1, 32)
    return _TYPES.Q8_0, np.concatenate([steps, codes], axis=2).reshape(n, -1)


class Llama:
    """A loaded model. Close it to free its memory."""

    def __init__(self, path: Path) -> None:
        ggml.library()  # refuses a build that leaves out features of this CPU
        import llama_cpp

        self._api = api = llama_cpp
        self._quiet = api.llama_log_callback(ggml.log_warnings)
        api.llama_log_set(self._quiet, ctypes.c_void_p())
        api.llama_backend_init()
        self._model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        if not self._model:
            raise Unavailable(f"llama.cpp cannot load {path}")
        self._words = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self._model))

    def close(self) -> None:
        self._api.llama_model_free(self._model)

    def generate(
        self, prompt: Sequence[int], count: int, threads: int, flash: bool
    ) -> tuple[list[float], Array]:
        """When the prompt went in and each likeliest token came out, and the first one's logits."""
        with self._context(len(prompt) + count, threads, flash) as context:
            self._decode(context, prompt[:1])  # a new context's first call sets it up
            self._api.llama_memory_clear(self._api.llama_get_memory(context), False)
            times = [perf_counter()]
            first = logits = self._decode(context, prompt).copy()
            for _ in range(count - 1):
                token = int(logits.argmax())
                times.append(perf_counter())
                logits = self._decode(context, [token])
            return [*times, perf_counter()], first

    @contextmanager
    def _context(self, length: int, threads: int, flash: bool) -> Iterator[Any]:
        api, options = self._api, self._api.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = length, threads, threads
        options.flash_attn_type = int(flash)
        with ExitStack() as stack:
            if not (context := api.llama_init_from_model(self._model, options)):
                raise Unavailable("llama.cpp cannot make a context")
            stack.callback(api.llama_free, context)
            yield context

    def _decode(self, context: Any, tokens: Sequence[int]) -> Array:
        api = self._api
        ids = (api.llama_token * len(tokens))(*tokens)
        if status := api.llama_decode(context, api.llama_batch_get_one(ids, len(ids))):
            raise Unavailable(f"llama_decode failed with status {status}")
        return np.ctypeslib.as_array(api.llama_get_logits_ith(context, -1), (self._words,))
