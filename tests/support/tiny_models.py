"""Small random transformers models, and the float models that swapped ones stand for."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from tilewright.torch.modules import float_matrices, swappable
from tilewright.torch.packed import PackedModule

TOKENS = torch.tensor([[5, 9, 33, 7, 61, 20, 4]])
WORDS = [f"w{number}" for number in range(96)]

_COMMON = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
_COMMON |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_GATED = {"intermediate_size": 96, "num_key_value_heads": 2}
_ROUTED = _GATED | {"num_local_experts": 11, "num_experts_per_tok": 2}  # 10 sorts before 2
_FIELDS = {
    "llama": _GATED | {"tie_word_embeddings": True},
    "qwen2": _GATED,
    "qwen3": _GATED | {"head_dim": 32},
    "phi3": _GATED,
    "gemma": _GATED | {"head_dim": 16},
    "mixtral": _ROUTED,
    "qwen3_moe": _ROUTED | {"moe_intermediate_size": 32, "norm_topk_prob": True},
    "gpt_oss": _ROUTED | {"head_dim": 16},
    "llama4_text": _ROUTED | {"head_dim": 16, "intermediate_size_mlp": 96},
    "jetmoe": _ROUTED | {"kv_channels": 16},
    "gpt2": {"n_inner": 96},
    "bert": {"intermediate_size": 96},
    "nomic_bert": {"intermediate_size": 96, "head_dim": 16},  # its checkpoints fuse q, k and v
}


def tiny(kind, **fields):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **_COMMON | _FIELDS[kind] | fields)
    auto = (
        transformers.AutoModelForMaskedLM if "bert" in kind else transformers.AutoModelForCausalLM
    )
    model = auto.from_config(config).eval()
    for parameter in model.parameters():  # biases start as 0 and norms as 1, which hides mix-ups
        parameter.data += torch.randn_like(parameter) / 10
    return model


def tokenizer():
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.TokenizersBackend(tokenizer_object=words)


def take_dequantized(floats, swapped):
    """Gives the float model the values of the swapped one's packed weights, which must be near."""
    for place, module in swapped.named_modules():
        if isinstance(module, PackedModule):
            twin = floats.get_submodule(place)
            for name in swappable(twin):
                setattr(twin, name, torch.nn.Parameter(getattr(twin, name).clone()))  # unties it
                values = [torch.from_numpy(w.dequantize()) for w in module.matrices()[name]]
                exact, rounded = float_matrices(twin, name), torch.stack(values).squeeze(0)
                assert (rounded - exact).norm() < 0.15 * exact.norm()
                exact[...] = rounded
    return floats


def formats(model):
    modules = (module for module in model.modules() if isinstance(module, PackedModule))
    return {w.format for module in modules for each in module.matrices().values() for w in each}


@torch.no_grad()
def assert_same_logits(model, reference, tolerance=1e-4):
    found, expected = (each(TOKENS).logits.float() for each in (model, reference))
    assert (found - expected).abs().max() <= tolerance * expected.abs().max()
