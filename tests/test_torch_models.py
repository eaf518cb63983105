"""Whole transformers models after `quantize_`, against the same models on dequantized weights."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import tilewright as tw
from tilewright.formats.catalog import MADE_FORMATS
from tilewright.torch import QuantizedEmbedding, QuantizedExperts, quantize_

from support.planes import WITH_PLANES, random_weights

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 1, "vocab_size": 70}
DECODER = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}
EXPERTS = DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2}
CONFIGS = {
    "llama": DECODER | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    "gpt_oss": EXPERTS,
    "mixtral": EXPERTS,
    "qwen3_moe": EXPERTS | {"moe_intermediate_size": 32},
    "llama4_text": EXPERTS | {"intermediate_size_mlp": 48},
    "phi3": DECODER,
    "gpt2": {"n_positions": 16},
    "bert": {"intermediate_size": 48, "max_position_embeddings": 16},
}
TOKENS = torch.tensor([[3, 69, 17, 5, 40, 16], [1, 2, 33, 64, 9, 9]])


def tiny(kind, seed=0):
    import transformers

    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **CONFIGS[kind])
    auto = "AutoModelForMaskedLM" if kind == "bert" else "AutoModelForCausalLM"
    model = getattr(transformers, auto).from_config(config).eval()
    for parameter in model.parameters():  # biases start as zeros, which would hide their loss
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def dequantized(kind, format):
    """Rounded by the parameters' names alone, without the code that swaps modules."""
    model = tiny(kind)
    for name, parameter in model.named_parameters():
        kept = "norm", "bias", "router", ".gate.", "wpe", "position", "token_type"
        if parameter.ndim < 2 or any(word in name for word in kept):
            continue
        is_wide = any(word in name for word in ("embed", "wte", "lm_head"))
        is_transposed = ".c_" in name or (
            kind in ("gpt_oss", "llama4_text") and parameter.ndim == 3
        )
        view = parameter.data.mT if is_transposed else parameter.data
        for matrix in view if view.ndim == 3 else [view]:
            rounded = tw.quantize(matrix, "mxint8" if is_wide else format)
            matrix.copy_(torch.from_numpy(rounded.dequantize()))
    return model


def swapped(kind, format="mxfp4", seed=0):
    quantize_(model := tiny(kind, seed), format, skip=())
    return model


@torch.no_grad()
def logits(model, tokens=TOKENS):
    return model(tokens).logits


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=3e-5)


@pytest.mark.first_tier("gpt_oss", "llama4_text", "gpt2")
@pytest.mark.parametrize("kind", CONFIGS)
def test_logits_are_those_of_dequantized_weights(kind):
    report = quantize_(model := tiny(kind), "mxfp4", skip=())
    reference = dequantized(kind, "mxfp4")
    for tokens in TOKENS, TOKENS[:1, :1], TOKENS[:, :2]:
        assert_close(logits(model, tokens), logits(reference, tokens))
    assert_close(model(TOKENS).logits, logits(reference))  # with gradients on
    floats, total = (sum(map(torch.numel, each.parameters())) for each in (model, reference))
    assert report.reached == pytest.approx(1 - floats / total) and report.reached > 0.9
    assert f"{report.reached:.1%} of the weights" in str(report)


@pytest.mark.first_tier("gpt2")
@pytest.mark.parametrize("kind", CONFIGS)
def test_states_and_copies(kind):
    model = swapped(kind)
    expected = logits(model)
    state = {key: value.clone() for key, value in model.state_dict().items()}
    for each in safetensors.torch.load(safetensors.torch.save(state)), tiny(kind).state_dict():
        logits(other := swapped(kind, seed=1))
        other.load_state_dict(each)
        assert torch.equal(logits(other), expected)
    for each in other, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        is_shared = each.get_output_embeddings().weights is each.get_input_embeddings().weights
        assert is_shared == model.config.tie_word_embeddings
        each.tie_weights()
        assert torch.equal(logits(each), expected)
        assert logits(each.bfloat16()).dtype == torch.bfloat16
    assert torch.equal(logits(model), expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["gpt_oss", "mixtral", "gpt2"])
def test_the_state_of_plain_floats_is_the_originals(kind):
    state = swapped(kind, "f32").state_dict()
    torch.testing.assert_close(dict(state), dict(tiny(kind).state_dict()), rtol=0, atol=0)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["llama", "gpt_oss", "llama4_text", "gpt2"])
def test_a_model_compiles_as_one_graph(kind):
    torch.compiler.reset()
    model = swapped(kind)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert_close(logits(compiled), logits(model))
    model.load_state_dict(tiny(kind, seed=1).state_dict())
    assert_close(logits(compiled), logits(model))


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_operators_keep_torchs_rules():
    model = nn.Sequential(nn.Embedding(70, 32), nn.LayerNorm(32), nn.Linear(32, 8))
    quantize_(model, "mxfp4")
    table, layer, operators = model[0], model[2], torch.ops.tilewright
    x, bias = torch.randn(2, 3, 32), layer.bias.detach()
    torch.library.opcheck(operators.linear.default, (x, 8, layer._handle, bias))
    torch.library.opcheck(operators.embedding.default, (TOKENS, 32, table._handle, table._like))
    y = torch.compile(model, backend="aot_eager", fullgraph=True)(TOKENS)
    assert_close(y, model(TOKENS))
    with pytest.raises(tw.Error, match="inference"):
        y.sum().backward()
    with pytest.raises(tw.Error, match=r"torch\.export cannot hold"):
        torch.export.export(model, (TOKENS,))


def test_the_defaults_keep_a_tied_head_and_its_embedding():
    report = quantize_(model := tiny("llama"), "mxfp4")
    assert report.left.keys() == {"lm_head", "model.embed_tokens"}
    assert model.lm_head.weight is model.model.embed_tokens.weight


@pytest.mark.parametrize(
    "format, wanted, expected",
    [("nvfp4", None, "mxint8"), ("fp8_e4m3", None, "fp8_e4m3"), ("bf16", "nvfp4", "nvfp4")],
)
def test_embeddings_and_heads_get_eight_bits_and_routers_keep_their_floats(
    format, wanted, expected
):
    def block(other):
        return nn.ModuleDict({"gate": nn.Linear(8, 2), other: nn.Sequential(nn.Linear(8, 8))})

    tables = {"words": nn.Embedding(9, 8), "normed": nn.Embedding(9, 8, max_norm=1)}
    others = {"lm_head": nn.Linear(8, 9), "moe": block("experts"), "mlp": block("up")}
    report = quantize_(model := nn.ModuleDict(tables | others), format, skip=(), embeddings=wanted)
    assert report.left.keys() == {"normed", "moe.gate"}
    assert model.words.weights.format == model.lm_head.weights.format == expected
    assert model.mlp.gate.weights.format == format


def test_a_state_of_the_first_release_may_have_a_narrow_head():
    old, new = (nn.ModuleDict({"lm_head": nn.Linear(32, 9, bias=False)}) for _ in range(2))
    quantize_(old, "mxfp4", skip=(), embeddings="mxfp4")
    quantize_(new, "mxfp4", skip=())
    state = old.state_dict()
    new.load_state_dict({key.replace(":", ":mxfp4:"): state[key] for key in state if ":" in key})
    assert np.array_equal(new.lm_head.weight, old.lm_head.weight)


@pytest.mark.parametrize("format", sorted({*MADE_FORMATS, *WITH_PLANES}))
def test_an_embedding_gives_its_rows(format):
    is_made = format in MADE_FORMATS
    w = tw.quantize(torch.randn(70, 40), format) if is_made else random_weights(format, 70, 256)
    table = QuantizedEmbedding(w, None, torch.float32)
    for tokens in TOKENS, TOKENS.T.int(), TOKENS[0, 0], TOKENS[:0]:
        assert np.array_equal(table(tokens), w.dequantize()[tokens.numpy()], equal_nan=True)
    for tokens in TOKENS + 1, -TOKENS, TOKENS.float(), [1]:
        with pytest.raises(tw.Error, match="embedding"):
            table(tokens)


def test_experts_refuse_what_does_not_fit():
    experts = swapped("gpt_oss").model.layers[0].mlp.experts
    assert isinstance(experts, QuantizedExperts)
    x, weights = torch.randn(1, 64), torch.ones(1, 2)
    assert experts(x[:0], TOKENS[:0, :2], weights[:0]).shape == (0, 64)
    with pytest.raises(tw.Error, match="expert 4 of 4"):
        experts(x, torch.tensor([[0, 4]]), weights)
    with pytest.raises(RuntimeError, match="has shape"):
        experts.load_state_dict({"down_proj": torch.zeros(3, 48, 64)}, strict=False)
