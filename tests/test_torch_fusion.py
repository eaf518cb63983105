"""Fused calls give what separate ones would, however the layers are called."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import tilewright as tw
from tilewright.api.gemvs import Product, gemvs
from tilewright.torch import FusedForward, layer, quantize_

from support.float64 import normal


@pytest.fixture(autouse=True)
def inference(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(layer, "threads_for", lambda work, most: most)  # as if layers were large
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def calls(monkeypatch):
    """The epilogue of each product, for each call."""
    seen = []

    def spy(x, products, threads):
        seen.append([product.epilogue for product in products])
        return gemvs(x, products, threads)

    monkeypatch.setattr(layer, "gemvs", spy)
    return seen


def attention():
    sizes = {"q_proj": 40, "k_proj": 19, "v_proj": 19}
    model = nn.ModuleDict({name: nn.Linear(64, n) for name, n in sizes.items()})
    quantize_(model, "mxfp4", "mxint8")
    return model.values()


def alone(each, x):
    return tw.linear(x, each.weights, bias=each.bias, activations=each.activations).to(x.dtype)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
@pytest.mark.parametrize("activations", [None, "mxint8", "bf16", "f32", "nvfp4"])
def test_gemvs_have_the_bits_of_linear(activations, dtype):
    big, small = tw.quantize(normal(4000, 512), "mxfp4"), tw.quantize(normal(19, 512), "mxfp4")
    products = [
        Product(big, None, activations, "silu"),
        Product(small, normal(19), activations, None),
    ]
    for m in 1, 3:
        x = normal(512, m).astype(dtype).T
        for threads in 1, 2:
            results = gemvs(x, products, threads)
            assert results or dtype != "float32" or activations in ("bf16", "nvfp4")
            for y, (w, bias, _, epilogue) in zip(results or [], products, strict=False):
                expected = tw.linear(x, w, bias=bias, activations=activations, epilogue=epilogue)
                assert np.array_equal(y, expected)


def test_siblings_make_one_call(calls):
    layers = attention()
    for x in torch.randn(1, 1, 64), torch.randn(3, 64).bfloat16():
        assert all(torch.equal(each(x), alone(each, x)) for each in layers)
    assert calls == [[None] * 3] * 2


def test_siblings_stay_apart_on_one_thread(calls, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    x = torch.randn(1, 64)
    assert all(torch.equal(each(x), alone(each, x)) for each in attention())
    assert calls == [[None]] * 3


CHANGES = {
    "input": lambda x, k: x.mul_(2),
    "input's memory": lambda x, k: x.numpy().fill(1),
    "shape": lambda x, k: x.unsqueeze_(0),
    "bias": lambda x, k: k.bias.data.add_(1),
    "weight": lambda x, k: setattr(k, "weight", torch.randn(19, 64)),
    "activations": lambda x, k: setattr(k, "activations", None),
    "an earlier result": lambda x, k: k(x).zero_(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_result_is_stale(change):
    q, k, v = attention()
    with torch.inference_mode():
        x = torch.randn(1, 64)
        for _ in range(2):
            q(x)
            CHANGES[change](x, k)
            assert torch.equal(k(x), alone(k, x)) and torch.equal(v(x), alone(v, x))


def test_cross_attention_stops_the_guessing(calls):
    q, k, v = attention()
    x, memory = torch.randn(2, 1, 64)
    for _ in range(2):
        calls.clear()
        for each, given in (q, x), (k, memory), (v, memory):
            assert torch.equal(each(given), alone(each, given))
    assert calls == [[None]] * 3


class Gated(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.a, self.b, self.down, self.act = *(nn.Linear(64, 64) for _ in range(3)), act

    def forward(self, x):
        return self.down(self.act(self.a(x)) * self.b(x))


class Chain(Gated):
    def forward(self, x):
        hidden = self.act(self.a(x))
        return self.down(self.b(hidden))


class Residual(Gated):
    def forward(self, x):
        return self.down(self.act(self.a(x))) * x


class Branching(Gated):
    def forward(self, x):
        return x if self.training else self.act(self.a(x))


class Unused(Gated):
    def forward(self, x):
        hidden = self.a(x)
        _ = self.act(hidden)
        return hidden


def mlps(kind, act):
    original = nn.Sequential(kind(act)).eval()
    quantize_(model := copy.deepcopy(original), "f32")
    return model, original


@pytest.mark.first_tier("silu-Gated")
@pytest.mark.parametrize("kind", [Gated, Chain])
@pytest.mark.parametrize("epilogue", ["silu", "relu", "gelu", "gelu_tanh"])
def test_activations_become_epilogues(calls, epilogue, kind):
    acts = {"silu": nn.SiLU(), "relu": nn.ReLU(), "gelu": nn.GELU(), "gelu_tanh": nn.GELU("tanh")}
    model, original = mlps(kind, acts[epilogue])
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert list(each.state_dict()) == list(original.state_dict())
        each[0].a.bias += 1
        original[0].a.bias.copy_(each[0].a.bias)
        for x in torch.randn(1, 64), torch.randn(2, 9, 64):
            calls.clear()
            torch.testing.assert_close(each(x), original(x))
            assert calls[0] == ([epilogue, None] if kind is Gated else [epilogue])
        torch.testing.assert_close(each[0].a(x), original[0].a(x))


@pytest.mark.parametrize("kind", [Residual, Branching, Unused])
def test_any_other_forward_is_left(kind):
    model, original = mlps(kind, nn.SiLU())
    assert not isinstance(model[0].forward, FusedForward)
    torch.testing.assert_close(model(x := torch.randn(1, 64)), original(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda mlp: mlp.a.register_forward_hook(lambda module, x, y: y + 1),
        lambda mlp: mlp.act.register_forward_pre_hook(lambda module, x: x[0] + 1),
        lambda mlp: setattr(mlp, "act", nn.Tanh()),
        lambda mlp: setattr(mlp, "b", nn.Sequential(mlp.b, nn.Tanh())),
        lambda mlp: setattr(mlp.b, "forward", torch.cos),
    ],
)
def test_later_changes_to_an_mlp_count(change):
    model, original = mlps(Gated, nn.SiLU())
    change(model[0])
    change(original[0])
    torch.testing.assert_close(model(x := torch.randn(1, 64)), original(x))


def test_a_shallow_copy_works_while_the_original_lives():
    model, original = mlps(Gated, nn.SiLU())
    twin, x = copy.copy(model[0]), torch.randn(1, 64)
    torch.testing.assert_close(twin(x), original(x))
    del model
    with pytest.raises(tw.Error, match="deepcopy"):
        twin(x)


def test_a_deleted_model_is_freed_at_once():
    model, _ = mlps(Gated, nn.SiLU())
    gc.collect()
    first = weakref.ref(model[0].a)
    del model
    assert first() is None
