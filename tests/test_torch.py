import copy
import io
import pickle
import weakref
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import tilewright as tw
from tilewright.formats.arrays import as_array
from tilewright.torch import QuantizedLinear, quantize_

from support.float64 import assert_matches, normal
from support.planes import WITH_PLANES, contents, random_weights, shuffled_groups

X, W, BIAS = (torch.from_numpy(normal(*shape)) for shape in [(2, 3, 40), (19, 40), (19,)])
PACKED = tw.quantize(W.numpy(), "mxfp4")
FLOATS = torch.float32, torch.bfloat16, torch.float16, torch.float64


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_tensors_in_and_out(dtype):
    x, bias = X.to(dtype).transpose(0, 1).requires_grad_(), nn.Parameter(BIAS.to(dtype))
    y = tw.linear(x, PACKED, bias=bias)
    assert (type(y), y.dtype, y.requires_grad) == (torch.Tensor, torch.float32, False)
    assert_matches(y.numpy(), x.detach().float(), PACKED, bias.detach().float().numpy())
    assert np.array_equal(tw.quantize(W.to(dtype), "f32").dequantize(), W.to(dtype).float())


@pytest.mark.parametrize("dtype", FLOATS)
def test_tensors_are_not_copied(dtype):
    tensor = W.to(dtype).T[1:]
    assert as_array(tensor, "w").ctypes.data == tensor.data_ptr()


def test_plain_weights_integers_and_out():
    w, out = W.bfloat16(), torch.empty(2, 3, 19)
    assert tw.linear(X, w, out=out) is out
    assert_matches(out.numpy(), X, w.float().numpy())
    assert type(tw.linear(X.numpy(), w)) is np.ndarray
    a = torch.tensor([[1, -2], [3, 4]], dtype=torch.int8)
    assert torch.equal(tw.matmul(a, a), a.int() @ a.int())


@pytest.mark.parametrize(
    "x, options, message",
    [
        (X.to("meta"), {}, "device meta"),
        (X.to_sparse(), {}, "dense"),
        (X.to(torch.float8_e4m3fn), {}, "dtype float8_e4m3fn"),
        (X.long(), {}, "dtype int64"),
        (X, {"out": torch.empty(2, 3, 19, requires_grad=True)}, "gradient"),
        (X, {"out": torch.empty(2, 3, 19).bfloat16()}, "must be float32"),
    ],
)
def test_tensors_that_are_refused(x, options, message):
    with pytest.raises(tw.Error, match=message):
        tw.linear(x, PACKED, **options)


def mlp():
    return nn.Sequential(nn.Linear(40, 19), nn.ReLU(), nn.Linear(19, 5, bias=False)).eval()


def swapped(format="mxfp4"):
    quantize_(model := mlp(), format)
    return model


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_swapped_layer_is_linear_in_its_inputs_dtype(dtype):
    model, x = mlp().to(dtype), X.to(dtype)
    w, bias = tw.quantize(model[0].weight, "mxfp4"), model[0].bias
    assert quantize_(model, "mxfp4", "mxint8").swapped == ("0", "2")
    y = model[0](x)
    assert (y.dtype, model[0].weight.dtype, model[0].training) == (dtype, dtype, False)
    assert torch.equal(y, tw.linear(x, w, bias=bias, activations="mxint8").to(dtype))
    assert model(x[:0]).shape == (0, 3, 5)


def test_the_logits_of_a_language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 48, "intermediate_size": 80, "vocab_size": 99, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, **sizes)).bfloat16().float().eval()
    tokens = torch.randint(99, (2, 11))
    expected = model(tokens).logits
    report = quantize_(model, "bf16")
    assert (len(report.swapped), report.left) == (15, {"lm_head": "skipped"})
    torch.testing.assert_close(model(tokens).logits, expected, rtol=0, atol=1e-6)


def test_what_is_left_alone_is_reported(capsys):
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layers = {
        "lm_head": nn.Linear(4, 4),
        "block": nn.ModuleDict({"lm_head": nn.Linear(4, 4), "lm_header": nn.Linear(4, 4)}),
        "own": Doubling(4, 4),
        "hooked": nn.Linear(4, 4),
        "normed": nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
        "lazy": nn.LazyLinear(4),
        "meta": nn.Linear(4, 4, device="meta"),
        "complex": nn.Linear(4, 4, dtype=torch.complex64),
        "attention": nn.MultiheadAttention(4, 2),
    }
    layers["hooked"].register_forward_hook(lambda *arguments: None)
    report = quantize_(model := nn.ModuleDict(layers), "mxfp4")
    assert report.swapped == ("block.lm_header",)
    assert all(isinstance(model.get_submodule(name), nn.Linear) for name in report.left)
    printed = capsys.readouterr().err
    assert len(report.left) == 9
    assert all(f"{name!r}" in printed and why in printed for name, why in report.left.items())
    assert quantize_(model, "f16", skip="*_head").left["block.lm_header"] == "already quantized"


def test_shared_layers_and_tied_weights():
    shared, tied, embedding = nn.Linear(8, 8), nn.Linear(8, 8), nn.Embedding(8, 8)
    tied.weight = shared.weight = embedding.weight
    model = nn.Sequential(embedding, shared, shared, tied)
    assert quantize_(model, "mxfp4", skip=["2"]).left.keys() == {"0", "1", "2"}
    model[3] = tied
    quantize_(model, "mxfp4")
    assert isinstance(model[1], QuantizedLinear)
    assert model[1] is model[2] and model[1].weights is model[3].weights
    assert model[3].bias is tied.bias and model[0].weights is model[3].weights


def test_the_float_weights_are_freed():
    model = mlp()
    weight = weakref.ref(model[0].weight)
    quantize_(model, "mxfp4")
    assert weight() is None


@torch.no_grad()
def test_a_transformer_layer_does_not_bypass_the_swapped_ones():
    layer = nn.TransformerEncoderLayer(40, 2, 32, batch_first=True)
    model = nn.TransformerEncoder(layer, 1).eval()
    mask = torch.tensor([[False] * 3, [False, False, True]])
    expected, calls = model(X), []
    quantize_(model, "f32")
    model.layers[0].linear1.register_forward_hook(lambda *arguments: calls.append(1))
    torch.testing.assert_close(model(X), expected)
    torch.testing.assert_close(model(X, src_key_padding_mask=mask)[0], expected[0])
    assert len(calls) == 2


def test_code_that_reads_the_weight(monkeypatch):
    layer = swapped()[0]
    values = torch.from_numpy(layer.weights.dequantize())
    assert torch.equal(nn.functional.linear(X, layer.weight), nn.functional.linear(X, values))
    assert torch.equal(torch.cat([layer.weight.T, layer.weight.data.T]), values.T.repeat(2, 1))
    assert layer.weight.tolist() == layer.weight.detach().numpy().tolist() == values.tolist()
    assert torch.equal(torch.empty(19, 40).copy_(layer.weight), values)
    for write in (
        nn.init.zeros_,
        lambda w: w.data.mul_(2),
        lambda w: w.__setitem__(0, 1),
        lambda w: setattr(w, "data", W),
        lambda w: torch.add(W, 1, out=w),
        lambda w: torch._foreach_mul_([w], 2),
        lambda w: w[0].zero_(),
        lambda w: w.data[:2].copy_(W[:2]),
        lambda w: w.T[1].__setitem__(0, 1),
        lambda w: w.reshape(-1).add_(1),
        lambda w: w.chunk(2)[1].detach().mul_(2),
        lambda w: next(iter(w)).fill_(0),
    ):
        for mode in torch.no_grad, torch.inference_mode:
            with mode(), pytest.raises(tw.Error, match="read-only"):
                write(layer.weight)
    with pytest.raises(ValueError, match="read-only"):
        layer.weight[0].numpy()[0] = 1
    row = layer.weight[1]
    assert f"{row[2]:.3f}" == f"{values[1, 2]:.3f}"
    for own in row.clone(), row.double(), pickle.loads(pickle.dumps(row)), copy.deepcopy(row):
        assert torch.equal(own.mul_(2), 2 * values[1])
    monkeypatch.delattr(tw.Weights, "dequantize")
    weight = layer.bfloat16().weight
    assert (weight.dtype, weight.shape, weight.device.type) == (torch.bfloat16, (19, 40), "cpu")


def test_training_fails_loudly():
    model = swapped()
    y = model(X.clone().requires_grad_())
    with torch.inference_mode():
        assert torch.equal(y, model(X.clone()))
    with pytest.raises(tw.Error, match="inference"):
        y.sum().backward()


@pytest.mark.first_tier("nvfp4")
@pytest.mark.parametrize("format", ["bf16", "fp8_e4m3", "mxfp6_e2m3", "nvfp4"])
def test_state_dicts(format):
    model, other = swapped(format), swapped(format)
    state = safetensors.torch.load(safetensors.torch.save(model.state_dict()))
    other.load_state_dict(state)
    assert torch.equal(other(X), model(X))
    original = mlp()
    other.load_state_dict(original.state_dict())
    quantize_(original, format)
    assert torch.equal(other(X), original(X))


@pytest.mark.parametrize(
    "format, changes",
    [
        *((format, {}) for format in WITH_PLANES),
        ("int4_g32", {"zero_points": None, "g_idx": shuffled_groups(256, 32)}),
        ("int4_g128", {"scales": normal(130, 2).astype(ml_dtypes.bfloat16)}),
    ],
)
def test_a_state_dict_holds_every_plane(format, changes):
    w = random_weights(format, 130, 256, **changes)
    layer = QuantizedLinear(w, None, None, torch.float32)
    other = QuantizedLinear(random_weights(format, 130, 256, seed=1), None, None, torch.float32)
    other.load_state_dict(safetensors.torch.load(safetensors.torch.save(layer.state_dict())))
    assert contents(other.weights) == contents(w)


@pytest.mark.parametrize("format", ["bf16", "fp8_e4m3", "mxfp6_e2m3", "nvfp4", "int4_g32"])
def test_a_state_dict_is_what_the_command_writes(command, format):
    safetensors.torch.save_file((model := mlp()).state_dict(), "floats")
    assert command("quantize", "floats", "--weights", format, "-o", "out")[0] == 0
    quantize_(model, format)
    written = safetensors.torch.load_file("out")
    torch.testing.assert_close(written, dict(model.state_dict()), rtol=0, atol=0)
    safetensors.torch.save_file(model.state_dict(), "state")
    assert np.array_equal(tw.load("state", "2.weight").dequantize(), model[2].weights.dequantize())


def test_a_state_dict_with_the_format_in_its_names(tmp_path):
    """As the first release made them."""
    model, other = swapped(), swapped()
    state = {key.replace(":", ":mxfp4:"): value for key, value in model.state_dict().items()}
    del state["0.weight"], state["2.weight"]
    other.load_state_dict(state)
    assert torch.equal(other(X), model(X))
    safetensors.torch.save_file(state, tmp_path / "m")
    assert np.array_equal(tw.load(tmp_path / "m", "0.weight").dequantize(), model[0].weight)


def tied_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 21, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes))


@pytest.mark.parametrize("format, skip", [("fp8_e4m3", "lm_head"), ("mxfp4", "model")])
def test_save_pretrained_never_comes_back_with_random_layers(tmp_path, format, skip):
    report = quantize_(model := tied_llama(), format, skip=skip)
    model.save_pretrained(tmp_path, max_shard_size=1000, save_original_format=False)
    for name in report.swapped:
        w = tw.load(tmp_path, f"{name}.weight")
        assert np.array_equal(w.dequantize(), model.get_submodule(name).weight)
    with pytest.raises(RuntimeError, match="mismatched"):
        type(model).from_pretrained(tmp_path)


def test_tying_quantizes_the_embedding_again():
    quantize_(model := tied_llama(), "mxfp4", skip="embed_tokens", embeddings="mxfp4")
    nn.init.normal_(embedding := model.model.embed_tokens.weight)
    model.tie_weights()
    assert np.array_equal(model.lm_head.weight, tw.quantize(embedding, "mxfp4").dequantize())
    assert "weight" not in dict(model.lm_head.named_parameters())


def small_model(kind, type):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 21, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(type, num_hidden_layers=1, **sizes)
    return getattr(transformers, kind).from_config(config)


@pytest.mark.parametrize("name", ["vit", "nomic_bert"])
def test_save_pretrained_neither_renames_nor_joins_layers(tmp_path, name):
    model, other = small_model("AutoModel", name), small_model("AutoModel", name)
    report = quantize_(model, "nvfp4")
    model.save_pretrained(tmp_path, save_original_format=False)
    quantize_(other, "nvfp4")
    other.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    for layer in report.swapped:
        w = tw.load(tmp_path, f"{layer}.weight")
        assert np.array_equal(w.dequantize(), model.get_submodule(layer).weight)
    with pytest.raises(RuntimeError, match="mismatched"):
        type(model).from_pretrained(tmp_path)


def test_tying_a_head_that_is_found_by_a_pattern():
    quantize_(model := small_model("AutoModelForMaskedLM", "bert"), "mxint8", skip="embeddings")
    head, keys = model.cls.predictions.decoder, list(model.state_dict())
    for _ in range(2):
        nn.init.normal_(embedding := model.get_input_embeddings().weight)
        model.tie_weights()
        assert np.array_equal(head.weight, tw.quantize(embedding, "mxint8").dequantize())
    assert list(model.state_dict()) == keys


def test_uses_of_a_weight_that_go_straight_to_its_memory():
    layer = swapped()[0]
    assert np.array_equal(np.from_dlpack(layer.weight), layer.weights.dequantize())
    for weight in layer.weight, layer.weight[0]:
        with pytest.raises(tw.Error, match="read-only"):
            weight.apply_(abs)
        with pytest.raises(tw.Error, match="read-only"):
            weight.map_(weight.clone(), max)
        with pytest.raises(tw.Error, match="read-only"):
            weight.share_memory_()


def test_assigning_a_weight():
    layer, other = swapped()[0], swapped()[0]
    for value in W, nn.Parameter(W), PACKED:
        layer.weight = other.weight
        assert layer.weights is other.weights
        layer.weight = value
        assert torch.equal(layer(X), tw.linear(X, PACKED, bias=layer.bias))
    for value in None, BIAS, W.to("meta"), W.int(), tw.Weights.from_parts("i8", np.int8([[1]])):
        with pytest.raises(tw.Error):
            layer.weight = value


def test_state_dicts_that_do_not_fit():
    model = swapped("mxfp6_e2m3")
    with pytest.raises(RuntimeError, match=r"is mxfp6_e3m2 .*, not mxfp6_e2m3"):
        model.load_state_dict(swapped("mxfp6_e3m2").state_dict())
    with pytest.raises(RuntimeError, match=r'Missing key.*"0.weight"'):
        model.load_state_dict({})
    for state in mlp().state_dict(), model.state_dict():
        cut = {key: value[1:] if value.ndim == 2 else value for key, value in state.items()}
        with pytest.raises(RuntimeError, match=r"not \(19, 40\)|do not match"):
            model.load_state_dict(cut)


def test_copies():
    model, file = swapped(), io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    for other in *copies, torch.load(file, weights_only=False):
        assert torch.equal(other(X), model(X))
    assert copies[0][0].weights is model[0].weights


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compiling_keeps_the_meaning_and_tracing_is_refused():
    model = swapped()
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert all(torch.equal(compiled(x), model(x)) for x in (X, X + 1))
    with pytest.raises(tw.Error, match="as a constant"):
        torch.jit.trace(model, X)


@pytest.mark.exhaustive
def test_weights_kernels_and_models_travel_to_a_worker():
    kernel, model = tw.kernel("host", weights="mxfp4"), swapped()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert torch.equal(pool.submit(tw.linear, X, PACKED).result(), tw.linear(X, PACKED))
        assert pool.submit(kernel.emit, "header").result() == kernel.emit("header")
        assert torch.equal(pool.submit(model[0], X).result(), model[0](X))


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("fp5",), "unknown format"),
        (("mxfp4", "i8"), "unknown activations"),
        (("mxfp4", None, [1]), "skip must hold"),
    ],
)
def test_bad_arguments_leave_the_model_alone(arguments, message):
    with pytest.raises(tw.Error, match=message):
        quantize_(model := mlp(), *arguments)
    assert type(model[0]) is nn.Linear


def test_a_model_must_hold_its_layers():
    for model in nn.Linear(2, 2), None:
        with pytest.raises(tw.Error, match=r"nn\.(Sequential|Module)"):
            quantize_(model, "mxfp4")
