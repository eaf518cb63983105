"""`quantize_` with calibration, and `measure_quality`. formats/test_rounding.py has GPTQ itself."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tilewright as tw
from tilewright.formats.rounding import quantize_with_search
from tilewright.torch import calibration, measure_quality, quantize_

K = 32


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inputs(rows=40):
    return torch.randn(rows, K) + torch.randn(rows, 1) * torch.linspace(-3, 3, K)


def rounded(weight, *seen):
    """For a layer that saw these inputs."""
    hessian = sum(x.T @ x for x in seen).detach().numpy() if seen else None
    return torch.from_numpy(quantize_with_search(weight, "mxfp4", hessian).dequantize())


def values(layer):
    return torch.from_numpy(layer.weights.dequantize())


def has_hooks(model):
    return any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


class Pair(nn.Module):
    """With no list of blocks."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.unused = (nn.Linear(K, K) for _ in range(3))

    def forward(self, x, attention_mask=None):
        return self.second(input=self.first(x).relu())


class Stack(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.blocks, self.run = nn.ModuleList(nn.Linear(K, K) for _ in range(2)), run

    def forward(self, x):
        return self.run(self.blocks, x)


def test_each_block_sees_what_the_rounded_blocks_before_it_give():
    model = nn.Sequential(nn.Linear(K, K), nn.ReLU(True), nn.Dropout(), nn.Linear(K, 8))
    batches, original = [inputs(), inputs(7)], copy.deepcopy(model)
    report = quantize_(model, "mxfp4", calibration=iter(batches))
    first = rounded(original[0].weight, *batches)
    hidden = [functional.linear(x, first, original[0].bias).relu() for x in batches]
    assert torch.equal(values(model[0]), first)
    assert torch.equal(values(model[3]), rounded(original[3].weight, *hidden))
    assert all(m.training for m in model.modules()) and not has_hooks(model)
    assert report.uncalibrated == ()


@pytest.mark.parametrize("budget", [1, 1 << 30])
def test_a_model_with_no_blocks_and_a_layer_that_is_never_reached(budget, monkeypatch):
    monkeypatch.setattr(calibration, "_HESSIAN_BYTES", budget)
    model, x = Pair(), inputs()
    original = copy.deepcopy(model)
    report = quantize_(model, "mxfp4", calibration=[{"x": x}])
    assert torch.equal(values(model.first), rounded(original.first.weight, x))
    hidden = original.first(x).relu()
    assert torch.equal(values(model.second), rounded(original.second.weight, hidden))
    assert torch.equal(values(model.unused), rounded(original.unused.weight))
    assert report.uncalibrated == ("unused",) and "'unused'" in str(report)


@pytest.mark.parametrize(
    ("run", "seen"),
    [
        (lambda b, x: b[1](b[0](x).mul_(x)), lambda b, x: [b[0](x) * x]),
        (lambda b, x: b[1](b[1](x)), lambda b, x: [x, b[1](x)]),
        (lambda b, x: b[1](input=b[0](x)), lambda b, x: [b[0](x)]),
    ],
    ids=["changed between blocks", "run twice", "by keyword"],
)
def test_blocks_that_are_no_simple_chain_see_the_float_models_inputs(run, seen):
    model, x = Stack(run), inputs()
    expected = rounded(model.blocks[1].weight, *seen(model.blocks, x))
    quantize_(model, "mxfp4", calibration=[x])
    assert torch.equal(values(model.blocks[1]), expected)


def test_padding_and_rows_with_nan_are_left_out():
    model, x, mask = Pair(), inputs(), torch.ones(1, 40)
    x[0, 3], x[1, 5], mask[0, 30:] = torch.nan, torch.inf, 0
    expected = rounded(model.first.weight, x[2:30])
    quantize_(model, "mxfp4", calibration=[{"x": x[None], "attention_mask": mask}])
    assert torch.equal(values(model.first), expected)


@pytest.mark.parametrize("fill", [0, torch.nan, 1e30])
def test_inputs_that_tell_nothing(fill):
    model = nn.Sequential(nn.Linear(K, 8))
    expected = rounded(model[0].weight)
    report = quantize_(model, "mxfp4", calibration=[torch.full((4, K), float(fill))])
    assert torch.equal(values(model[0]), expected) and report.uncalibrated == ("0",)


def test_tied_layers_pool_their_inputs_and_stay_tied():
    model, x = Stack(lambda b, x: b[0](x) + b[1](x.relu())), inputs()
    model.blocks[1].weight = model.blocks[0].weight
    expected = rounded(model.blocks[0].weight, x, x.relu())
    quantize_(model, "mxfp4", calibration=[x])
    assert model.blocks[0].weights is model.blocks[1].weights
    assert torch.equal(values(model.blocks[0]), expected)


def test_an_embedding_and_its_tied_head_get_only_the_search():
    model = nn.Sequential(nn.Embedding(50, K), nn.Linear(K, 50))
    model[1].weight = model[0].weight
    expected = rounded(model[0].weight)
    report = quantize_(model, "mxfp4", embeddings="mxfp4", calibration=[torch.arange(20)])
    assert model[0].weights is model[1].weights and report.uncalibrated == ()
    assert torch.equal(values(model[0]), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@torch.inference_mode()
def test_other_dtypes(dtype):
    model, x = nn.Sequential(nn.Linear(K, K), nn.Linear(K, K)).to(dtype), inputs().to(dtype)
    expected = rounded(model[0].weight, x.float())
    quantize_(model, "mxfp4", calibration=[x])
    assert torch.equal(values(model[0]), expected) and model[1].weight.dtype == dtype


def test_without_calibration_only_the_search_changes_weights():
    plain = nn.Sequential(nn.Linear(K, 64))
    weight = nn.init.normal_(plain[0].weight)
    searched = copy.deepcopy(plain)
    quantize_(plain, "mxfp4")
    quantize_(searched, "mxfp4", search_scales=True)
    assert np.array_equal(values(plain[0]), tw.quantize(weight, "mxfp4").dequantize())
    assert torch.equal(values(searched[0]), rounded(weight))
    assert not torch.equal(values(searched[0]), values(plain[0]))
    with pytest.raises(tw.Error, match="search_scales must be True or False"):
        quantize_(Pair(), "mxfp4", search_scales="no")


@pytest.mark.parametrize("call", range(6))
def test_an_interrupt_leaves_the_model_as_it_was(call):
    countdown = iter(range(call, -1, -1))

    class Interrupts(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(K, K)

        def forward(self, x):
            if not next(countdown):
                raise KeyboardInterrupt
            return self.layer(x)

    model = nn.Sequential(Interrupts(), Interrupts().eval())
    parameters, state = list(model.parameters()), copy.deepcopy(model.state_dict())
    with pytest.raises(KeyboardInterrupt):
        quantize_(model, "mxfp4", calibration=[inputs()])
    assert not has_hooks(model) and (model[0].training, model[1].training) == (True, False)
    assert [*map(id, model.parameters())] == [*map(id, parameters)]
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (torch.ones(2, K), "put a single batch in a list"),
        ({"x": torch.ones(2, K)}, "put a single batch in a list"),
        ("text", "list of tensors or of dicts, not str"),
        (8, "not int"),
        ([], "holds no batch"),
        (["text"], r"calibration\[0\] .* tokenize it first"),
        ([np.ones((2, K))], "not ndarray"),
        ([{"x": [1, 2]}], "holds no tensor"),
        ([torch.ones(0, K)], "holds no tensor"),
        ([torch.ones(2, K), torch.ones(2, 5)], r"cannot run on calibration\[1\]: RuntimeError"),
        ([{"y": torch.ones(2, K)}], "cannot run on .* 'y'"),
    ],
)
def test_bad_calibration(batches, message):
    model = Pair()
    with pytest.raises(tw.Error, match=message):
        quantize_(model, "mxfp4", calibration=batches)
    assert type(model.first) is nn.Linear and not has_hooks(model)


def tiny(family):
    import transformers

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    if family != "gpt2":
        sizes |= {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 32}
    if family in ("mixtral", "gpt_oss", "llama4_text"):
        sizes |= {"num_local_experts": 4, "num_experts_per_tok": 2}
    config = transformers.AutoConfig.for_model(family, vocab_size=50, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()


@pytest.mark.exhaustive  # importing transformers takes seconds
@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral", "gpt_oss"])
def test_calibration_brings_a_language_model_closer(family):
    original, ids = tiny(family), torch.randint(50, (8, 32))
    searched, calibrated = copy.deepcopy(original), copy.deepcopy(original)
    quantize_(searched, "mxfp4", search_scales=True)
    report = quantize_(calibrated, "mxfp4", calibration=[ids[:4], {"input_ids": ids[4:]}])
    before, after = (measure_quality(m, original, [ids]) for m in (searched, calibrated))
    assert after.kl_divergence < 0.8 * before.kl_divergence
    assert report.uncalibrated == ()
    loss = calibrated(ids, labels=ids, output_router_logits=False).loss
    assert after.perplexity == pytest.approx(loss.exp().item(), rel=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_each_expert_is_calibrated_on_its_own_tokens(family):
    experts = tiny(family).model.layers[0].mlp.experts
    for parameter in experts.parameters():
        nn.init.normal_(parameter, std=0.1)
    x, chosen = torch.randn(30, 64), torch.tensor([[0, 1], [2, 0], [1, 2]]).repeat(10, 1)
    up, down = (
        p.detach().mT if experts.is_transposed else p.detach()
        for p in (experts.gate_up_proj, experts.down_proj)
    )
    bias = experts.gate_up_proj_bias.detach()[1] if experts.has_bias else 0
    own = x[(chosen == 1).any(dim=1)]
    expected = rounded(up[1], own), rounded(down[1], experts._apply_gate(own @ up[1].T + bias))

    model = Stack(lambda blocks, x: blocks[0](x, chosen, torch.ones(30, 2)))
    model.blocks = nn.ModuleList([experts])
    report = quantize_(model, "mxfp4", calibration=[x])
    stacks = model.blocks[0].weights.values()
    for stack, floats, wanted in zip(stacks, (up, down), expected, strict=True):
        assert np.array_equal(stack[1].dequantize(), wanted)
        assert np.array_equal(stack[3].dequantize(), rounded(floats[3]))
    assert report.uncalibrated == ("blocks.0[3]",)


@pytest.mark.exhaustive
def test_llama_4s_experts_are_calibrated_without_the_padding():
    experts = tiny("llama4_text").model.layers[0].feed_forward.experts
    x, scores = torch.randn(1, 30, 64), torch.eye(4)[:3].repeat(10, 1).T
    own, up, down = x[0, 1:21:3], experts.gate_up_proj.detach()[1], experts.down_proj.detach()[1]
    gate, rows = (own @ up).chunk(2, dim=1)
    expected = rounded(up.T, own), rounded(down.T, rows * nn.functional.silu(gate))

    class Padded(nn.Sequential):
        def forward(self, x, attention_mask):
            return self[0]((x * scores[..., None]).flatten(0, 1))

    batch = {"x": x, "attention_mask": torch.arange(30)[None] < 21}
    report = quantize_(model := Padded(experts), "mxfp4", calibration=[batch])
    for stack, wanted in zip(model[0].weights.values(), expected, strict=True):
        assert np.array_equal(stack[1].dequantize(), wanted)
    assert report.uncalibrated == ("0[3]",)


class Bigram(nn.Embedding):
    def forward(self, input_ids, attention_mask=None):
        return super().forward(input_ids)


def test_quality_is_torchs_divergence_and_cross_entropy():
    model, reference, ids = Bigram(9, 9), Bigram(9, 9), torch.randint(9, (2, 150))
    found = measure_quality(model, reference, [ids])
    log_q, log_p = (m(ids).log_softmax(-1) for m in (model, reference))
    divergence = functional.kl_div(log_q, log_p, log_target=True, reduction="sum") / 300
    perplexities = [functional.nll_loss(p[:, :-1].mT, ids[:, 1:]).exp() for p in (log_q, log_p)]
    assert (found.kl_divergence, found.perplexity, found.reference_perplexity) == pytest.approx(
        [each.item() for each in (divergence, *perplexities)], rel=1e-5
    )
    assert found.tokens == 300

    mask = functional.pad(torch.ones_like(ids), (3, 4))
    padded = {"input_ids": functional.pad(ids, (3, 4)), "attention_mask": mask}
    assert measure_quality(model, reference, [padded]) == found


@pytest.mark.parametrize(
    ("reference", "batch", "message"),
    [
        (Bigram(9, 9), torch.ones(1, 4), "must be token ids"),
        (Bigram(9, 9), torch.tensor([[1]]), "at least 2 tokens"),
        (Bigram(9, 9), torch.tensor([[1, 9]]), r"cannot run on batches\[0\]"),
        (Bigram(9, 8), torch.tensor([[1, 2]]), "vocabularies differ"),
        (nn.Identity(), torch.tensor([[1, 2]]), "does not give logits"),
        ("name", torch.tensor([[1, 2]]), "reference must be a torch.nn.Module"),
    ],
)
def test_what_cannot_be_measured(reference, batch, message):
    with pytest.raises(tw.Error, match=message):
        measure_quality(Bigram(9, 9), reference, [batch])
