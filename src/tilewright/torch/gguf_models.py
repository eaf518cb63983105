"""A GGUF file as a transformers model: its config, and where its tensors go.

transformers' own reading of the metadata loses the size of a head, Mixtral's experts, and the
scaling of rotary embeddings.
"""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import torch
from torch import Tensor
from transformers import AutoConfig
from transformers.integrations.gguf.reader import read_gguf_metadata

from tilewright.checkpoints.reader import Checkpoint
from tilewright.errors import Error
from tilewright.torch.conversions import Conversion, renaming
from tilewright.torch.sources import explained

# llama.cpp's architectures, and transformers' model types. Others change weights in their own ways.
_MODEL_TYPES = {
    "llama": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3moe": "qwen3_moe",
    "phi3": "phi3",
    "gpt2": "gpt2",
    "gpt-oss": "gpt_oss",
}
_FIELDS = {
    "context_length": "max_position_embeddings",
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
}
_ROPE_FIELDS = {
    "rope.freq_base": "rope_theta",
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.attn_factor": "attention_factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
# Tensors that divide each frequency, in long and in short contexts. They become part of the config.
_ROPE_FACTORS = [
    ("rope_freqs.weight",) * 2,
    ("rope_factors_long.weight", "rope_factors_short.weight"),
]
IN_CONFIG = {name for pair in _ROPE_FACTORS for name in pair}
_EXPERTS = re.compile(r".*\.(\d+)\.mlp\.experts\.(gate_up|down)_proj(_bias)?")


def gguf_config(path: Path, checkpoint: Checkpoint) -> Any:
    with explained(f"cannot read the metadata of {path}"):
        metadata, _ = read_gguf_metadata(str(checkpoint.files[0]))
        if (architecture := metadata["general.architecture"]) not in _MODEL_TYPES:
            raise Error(
                f"the architecture of {path} is {architecture!r}. From GGUF, these can be loaded: "
                + ", ".join(_MODEL_TYPES)
            )
        own = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
        fields = {field: own[key] for key, field in _FIELDS.items() if own.get(key)}
        fields["vocab_size"] = (checkpoint.shape("token_embd.weight") or [0])[0]
        fields["tie_word_embeddings"] = "output.weight" not in checkpoint
        for token in "bos", "eos":
            fields[f"{token}_token_id"] = own.get(f"tokenizer.ggml.{token}_token_id")
        fields["pad_token_id"] = None
        if (turn_end := own.get("tokenizer.ggml.eot_token_id")) is not None:
            fields["eos_token_id"] = sorted({fields["eos_token_id"], turn_end} - {None})

        kind = _MODEL_TYPES[architecture]
        if kind == "gpt2":
            fields["n_inner"] = fields.pop("intermediate_size")
        else:
            fields["rope_parameters"] = _rope(own, fields, checkpoint)
        if kind == "llama" and "num_local_experts" in fields:
            kind = "mixtral"
        elif kind == "qwen3_moe":
            fields["norm_topk_prob"] = True  # as llama.cpp always does
        elif kind == "gpt_oss" and fields["rope_parameters"]["rope_type"] == "yarn":
            fields["rope_parameters"]["truncate"] = False  # as in its makers' config
        elif kind == "phi3" and (length := own.get("rope.scaling.original_context_length")):
            fields["original_max_position_embeddings"] = length
        return AutoConfig.for_model(kind, **fields)


def _rope(own: dict[str, Any], fields: dict[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
    rope = {field: own[key] for key, field in _ROPE_FIELDS.items() if key in own}
    head = fields.get("head_dim", fields["hidden_size"] // fields["num_attention_heads"])
    base = {"rope_theta": rope.get("rope_theta", 10000.0)}
    if (rotated := own.get("rope.dimension_count", head)) != head:
        base["partial_rotary_factor"] = rotated / head
    for pair in _ROPE_FACTORS:
        if pair[0] in checkpoint:
            long, short = (checkpoint.load(name).dequantize()[0].tolist() for name in pair)
            length = rope.get("original_max_position_embeddings", own["context_length"])
            return base | {
                "rope_type": "longrope",
                "long_factor": long,
                "short_factor": short,
                "factor": own["context_length"] / length,
                "attention_factor": rope.get("attention_factor", 1.0),
                "original_max_position_embeddings": length,
            }
    if rope.get("rope_type", "none") == "none":
        return base | {"rope_type": "default"}
    return rope | base


def gguf_conversions(model: Any, checkpoint: Checkpoint) -> list[Conversion]:
    config = model.config
    kind = "llama" if config.model_type == "mixtral" else config.model_type
    architecture = next(k for k, v in gguf.MODEL_ARCH_NAMES.items() if _MODEL_TYPES.get(v) == kind)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)

    conversions = []
    for target in model.state_dict():
        source = names.get_name(target, try_suffixes=(".weight", ".bias")) or ""
        if experts := _EXPERTS.fullmatch(target):
            layer, parts, bias = experts.groups()
            leaf = "bias" if bias else "weight"
            sources = [f"blk.{layer}.ffn_{part}_exps.{leaf}" for part in parts.split("_")]
            conversions.append(Conversion(partial(_joined, target, kind == "gpt_oss"), sources))
        elif kind == "llama" and re.search(r"\.attn_[qk]\.", source):
            heads = config.num_key_value_heads if "attn_k" in source else config.num_attention_heads
            conversions.append(Conversion(partial(_unpermuted, target, heads), [source]))
        else:
            is_sinks = source.endswith("attn_sinks")
            conversions.append(renaming(source + ".weight" * is_sinks, target))
    return [each for each in conversions if all(name in checkpoint for name in each.sources)]


def _joined(target: str, interleaves: bool, stacks: Sequence[Tensor]) -> dict[str, Tensor]:
    """Each expert's gate and up. gpt-oss takes their rows in turn."""
    return {target: torch.stack(list(stacks), 2 if interleaves else 1).flatten(1, 2)}


def _unpermuted(target: str, heads: int, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    """llama.cpp rotates neighbouring rows of a head together, and transformers its two halves."""
    return {target: tensors[0].unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)}
