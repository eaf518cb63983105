"""Replayed decoder layers give what their own `forward` does, whatever happens between tokens."""

import copy
import gc
import inspect
import logging
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import tilewright as tw
from tilewright.api import steps
from tilewright.formats.weights import panels_of
from tilewright.runtime.sequence import Steps
from tilewright.torch import ReplayedForward, quantize_
from tilewright.torch.replay import caches
from tilewright.torch.replay.lowering import lower
from tilewright.torch.replay.program import Program
from tilewright.torch.replay.recording import Declined, Recorder, record

from support.planes import WITH_PLANES, random_weights
from support.tiny_models import take_dequantized, tiny

TOKENS = torch.tensor([[5, 9, 33, 7, 61, 20, 4, 8, 90, 11], [0, 0, 3, 70, 14, 6, 6, 41, 2, 9]])
PROMPT = 3
FIELDS = {
    "llama": {"attention_bias": True},
    "qwen3": {},
    "phi3": {"sliding_window": 5},
    "gemma": {},
    "gpt_oss": {"sliding_window": 4},
    "mixtral": {},
    "qwen3_moe": {},
    "gpt2": {},
}


@pytest.fixture(autouse=True)
def inference(monkeypatch):
    monkeypatch.setattr(caches, "_SPARE_TOKENS", 3)  # so that buffers fill up
    with torch.no_grad():
        yield


@pytest.fixture
def runs(monkeypatch):
    """An item for each native call of a sequence."""
    seen, run = [], Steps.run
    monkeypatch.setattr(Steps, "run", lambda *given: seen.append(run(*given)))
    return seen


def swapped(kind="llama", activations=None, dtype=torch.float32, **fields):
    model = tiny(kind, num_hidden_layers=2, **FIELDS.get(kind, {}) | fields).to(dtype)
    quantize_(model, "mxfp4", activations, skip=())
    return model


def op_by_op(model):
    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(vars(module).get("forward"), ReplayedForward):
            del module.forward
    return model


def step(model, cache, tokens=TOKENS[:1], count=1):
    start = cache.get_seq_length()
    mask = (tokens != 0)[:, : start + count]
    return model(tokens[:, start : start + count], attention_mask=mask, cache=cache).logits[:, -1]


def prompted(model, tokens=TOKENS[:1]):
    step(model, cache := transformers.DynamicCache(config=model.config), tokens, PROMPT)
    return cache


def decode(model, tokens=TOKENS[:1]):
    cache = prompted(model, tokens)
    return torch.stack([step(model, cache, tokens) for _ in range(PROMPT, tokens.shape[1])])


def assert_close(actual, expected, atol=5e-5):
    torch.testing.assert_close(actual, expected, rtol=0, atol=atol)


@pytest.mark.first_tier("llama", "gpt_oss")
@pytest.mark.parametrize("kind", FIELDS)
def test_logits_are_those_of_transformers_on_dequantized_weights(kind, runs):
    model, floats = swapped(kind), tiny(kind, num_hidden_layers=2, **FIELDS[kind])
    take_dequantized(floats, model)
    for tokens in TOKENS[:1], TOKENS:  # the second row is padded
        runs.clear()
        assert_close(decode(model, tokens), decode(floats, tokens))
        assert len(runs) >= 2 * (TOKENS.shape[1] - PROMPT)


def test_a_dense_layer_is_one_native_call(runs):
    cache = prompted(model := swapped(activations="mxint8"))
    step(model, cache)
    assert len(runs) == len(model.model.layers)


@pytest.mark.first_tier("llama-dtype0")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_narrow_floats_lose_no_more_than_torch(kind, dtype, runs):
    model = swapped(kind, dtype=dtype, num_experts_per_tok=5)
    exact, found = decode(op_by_op(model).float()), decode(model)
    assert runs and found.dtype == dtype
    assert (found - exact).abs().median() < 1.5 * (decode(op_by_op(model)) - exact).abs().median()


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_threads_change_no_bit(kind, monkeypatch):
    monkeypatch.setattr(steps, "_WORK_PER_THREAD", 1)
    model, results = swapped(kind, "mxint8"), []
    for threads in 1, 2, 3:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(decode(model, TOKENS))
    assert all(torch.equal(each, results[0]) for each in results)
    assert_close(results[0], decode(op_by_op(model), TOKENS), atol=0.1)


def test_callers_on_several_threads_get_their_own_results():
    model, rows = swapped(), [TOKENS[:1].roll(shift, 1) for shift in range(4)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(torch.inference_mode()(lambda row: decode(model, row)), rows))
    assert all(torch.equal(y, decode(model, row)) for y, row in zip(found, rows, strict=True))


@pytest.mark.first_tier("options0", "options2")
@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3},
        {"prompt_lookup_num_tokens": 2},
        {"cache_implementation": "static"},
        {"output_hidden_states": True},
        {"use_cache": False},
    ],
)
def test_other_ways_to_generate(options):
    options |= {"max_new_tokens": 8, "do_sample": False, "return_dict_in_generate": True}
    model = swapped()
    found, expected = (m.generate(TOKENS[:1], **options) for m in (model, op_by_op(model)))
    assert torch.equal(found.sequences, expected.sequences)
    if options.get("output_hidden_states"):
        assert_close(found.hidden_states, expected.hidden_states)


def halve(module, inputs, output):
    return output / 2


def first(model):
    return model.model.layers[0]


CHANGES = {
    "hook": lambda model: first(model).mlp.down_proj.register_forward_hook(halve),
    "pre_hook": lambda model: first(model).mlp.register_forward_pre_hook(lambda m, x: x[0] * 2),
    "attribute": lambda model: setattr(first(model).self_attn, "scaling", 3.0),
    "module": lambda model: setattr(first(model).mlp, "act_fn", nn.Tanh()),
    "forward": lambda model: setattr(first(model).mlp.up_proj, "forward", lambda x: x[..., :1]),
    "activations": lambda model: setattr(first(model).mlp.up_proj, "activations", "mxfp4"),
    "weight": lambda model: setattr(first(model).self_attn.o_proj, "weight", torch.eye(64)),
    "weights": lambda model: setattr(
        first(model).self_attn.o_proj, "weights", tw.quantize(torch.eye(64), "int8_row")
    ),
    "bias": lambda model: setattr(first(model).mlp.up_proj, "bias", nn.Parameter(torch.ones(96))),
    "in_place": lambda model: first(model).input_layernorm.weight.mul_(2),
    "data": lambda model: setattr(first(model).input_layernorm.weight, "data", torch.ones(64)),
    "class": lambda model: setattr(first(model).mlp.act_fn, "__class__", nn.Tanh),
    "state": lambda model: model.load_state_dict(
        {name: -value for name, value in tiny("llama", **FIELDS["llama"]).state_dict().items()},
        strict=False,
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_tokens_is_seen(change):
    model, results = swapped(), []
    unchanged = decode(model)[1]
    for each in op_by_op(model), model:
        step(each, cache := prompted(each))
        CHANGES[change](each)
        results.append(step(each, cache))
    assert_close(*results)
    assert (results[0] - unchanged).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["rotate_half", "LlamaRMSNorm.forward"])
def test_patched_code_runs_for_every_token(name, monkeypatch, caplog):
    step(model := swapped(), cache := prompted(model))
    *holder, name = name.split(".")
    source = sys.modules[type(model).__module__]
    source = getattr(source, *holder) if holder else source
    calls, original = [], getattr(source, name)
    monkeypatch.setattr(source, name, lambda *given: calls.append(1) or original(*given))
    with caplog.at_level(logging.INFO, "tilewright.replay"):
        counts = [(step(model, cache), len(calls))[1] for _ in range(3)]
    assert counts == [counts[0] * n for n in (1, 2, 3)] and counts[0] >= 4
    assert f"LlamaDecoderLayer runs op by op: `{name}` is not from" in caplog.text


def short_sighted(own):
    return lambda *given, **options: own(
        *given[:-2], *(x[:, :, -2:] for x in given[-2:]), **options
    )


def rounding(own):
    return lambda *given, **_: own(*(x.round() if torch.is_tensor(x) else x for x in given))


PATCHES = {
    "sdpa": lambda cache: (nn.functional, "scaled_dot_product_attention", short_sighted),
    "rsqrt": lambda cache: (torch, "rsqrt", lambda own: torch.sigmoid),
    "cache_class": lambda cache: (transformers.DynamicLayer, "update", rounding),
    "cache": lambda cache: (cache, "update", rounding),
    "cache_layer": lambda cache: (cache.layers[0], "update", rounding),
    "interface": lambda cache: (
        transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS,
        "sdpa",
        lambda own: lambda module, q, *rest, **options: own(module, -q, *rest, **options),
    ),
}


@pytest.mark.parametrize("patch", PATCHES)
def test_a_patch_outside_the_model_is_seen(patch, monkeypatch):
    model, results = swapped(), []
    unchanged = decode(model)[1]
    for each in op_by_op(model), model:
        step(each, cache := prompted(each))
        holder, name, change = PATCHES[patch](cache)
        with monkeypatch.context() as patcher:
            if patch == "interface":
                patcher.setitem(holder._local_mapping, name, change(holder[name]))
            else:
                patcher.setattr(holder, name, change(getattr(holder, name)))
            results.append(step(each, cache))
    assert_close(*results)
    assert (results[0] - unchanged).abs().max() > 1e-3


class Counter:
    calls = 0

    def __call__(self, x):
        self.calls += 1
        return x


def test_the_users_own_objects_are_called_and_not_looked_into(runs):
    model, counters = swapped(), [Counter(), Counter()]
    del first(model).mlp.act_fn
    first(model).mlp.act_fn = counters[0]
    adapter = model.model.layers[1].mlp.act_fn = Function(counters[1])
    adapter.config, adapter._original = {"rank": 4}, torch.ones(2)
    adapter.register_buffer("sparse", torch.eye(4).to_sparse())
    tokens = 1 + len(decode(model))
    assert [each.calls for each in counters] == [tokens, tokens] and not runs


def test_a_compiled_child_is_left_to_torch(runs):
    expected = decode(op_by_op(model := swapped()))
    first(model).input_layernorm.compile(fullgraph=True, backend="eager")
    assert_close(decode(model), expected)
    assert len(runs) == len(expected)


def test_hooks_that_collect_outputs_matter_only_while_they_do(runs):
    model = swapped()
    model.set_attn_implementation("eager")
    for _ in range(2):
        step(model, cache := prompted(model))
        output = model(TOKENS[:1, :1], cache=cache, output_attentions=True)
        assert [each.shape[-1] for each in output.attentions] == [PROMPT + 2] * 2
    assert len(runs) == 2 * 2


def test_calls_that_keep_changing_are_not_all_recorded(runs):
    model, tokens = swapped(), TOKENS[:1].repeat(8, 1)
    cache, replayed = prompted(model, tokens), []
    for batch in 8, 7, 6, 5, 4, 3, 3:
        cache.batch_select_indices(torch.arange(batch))
        runs.clear()
        step(model, cache, tokens[:batch])
        replayed.append(bool(runs))
    assert replayed == [True] * 4 + [False, False, True]
    assert len(first(model).forward._recordings._by_key) == 3


def test_a_layer_is_replayed_again_once_a_hook_is_gone(runs):
    cache = prompted(model := swapped())
    with first(model).mlp.register_forward_hook(halve):
        step(model, cache)
    step(model, cache)
    assert len(runs) == 1 + 2


def test_what_follows_each_op_sees_them_all(runs):
    cache = prompted(model := swapped())
    with FlopCounterMode(display=False):
        step(model, cache)
    with torch.enable_grad():
        assert step(model, cache).requires_grad
    with torch.nn.modules.module.register_module_forward_hook(lambda *given: None):
        step(model, cache)
    assert not runs


def test_capped_scores_are_left_to_the_model(runs, caplog):
    config = transformers.Gemma2Config(
        vocab_size=96, hidden_size=64, intermediate_size=32, num_hidden_layers=1, head_dim=16
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    quantize_(model.eval(), "mxfp4")
    with caplog.at_level(logging.INFO, "tilewright.replay"):
        decode(model)
    assert not runs and "not a plain softmax" in caplog.text


@pytest.mark.parametrize("planes", WITH_PLANES)
def test_weights_of_other_makers(planes, runs):
    model = swapped(activations="mxint8", hidden_size=256, num_attention_heads=8)
    first(model).mlp.up_proj.weight = random_weights(planes, 96, 256)
    found, expected = decode(model), decode(op_by_op(model))
    assert runs and (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("kind", ["llama", "phi3"])
def test_copies_of_a_cache_go_their_own_ways(kind):
    model, other = swapped(kind), TOKENS[:1].clone()
    other[:, PROMPT + 1 :] += 1
    step(model, cache := prompted(model))
    shallow = copy.copy(cache)
    shallow.layers = list(map(copy.copy, cache.layers))
    copies = shallow, copy.deepcopy(cache), pickle.loads(pickle.dumps(cache))
    ours, theirs = decode(model), decode(model, other)
    for index in range(1, len(ours)):
        assert torch.equal(step(model, cache), ours[index])
        assert all(torch.equal(step(model, each, other), theirs[index]) for each in copies)


@pytest.mark.parametrize("kind", ["llama", "phi3"])
def test_the_cache_is_as_transformers_leaves_it(kind):
    models = (model := swapped(kind)), op_by_op(model)
    ours, theirs = map(prompted, models)
    for count in 1, 1, 2, 1, 1, 1:
        for each, cache in zip(models, (ours, theirs), strict=True):
            step(each, cache, count=count)
        for found, expected in zip(ours.layers, theirs.layers, strict=True):
            assert vars(found).keys() == vars(expected).keys()
            assert found.get_seq_length() == expected.get_seq_length()
            assert_close((found.keys, found.values), (expected.keys, expected.values))


def test_cropping_writes_over_nothing_that_was_handed_out():
    step(model := swapped(), cache := prompted(model))
    kept = (keys := cache.layers[0].keys).clone()
    cache.crop(-1)
    other = TOKENS[:1].clone()
    other[0, PROMPT] += 1
    assert torch.equal(step(model, cache, other), decode(model, other)[0])
    assert torch.equal(keys, kept)


def crop_data(cache):
    for layer in cache.layers:
        layer.keys.data, layer.values.data = layer.keys[:, :, :2], layer.values[:, :, :2]


@pytest.mark.parametrize(
    "edit",
    [
        lambda cache: cache.crop(-cache.get_seq_length()),
        crop_data,
        lambda c: c.layers[0].keys.mul_(2),
    ],
)
def test_a_cache_may_be_edited_between_tokens(edit):
    model, results = swapped(), []
    for each in op_by_op(model), model:
        with torch.inference_mode():
            step(each, cache := prompted(each))
        step(each, cache)
        edit(cache)
        results.append(torch.stack([step(each, cache) for _ in range(2)]))
    assert_close(*results)


def test_a_model_whose_hook_holds_it_can_be_collected():
    model = swapped()
    first(model).register_forward_hook(lambda *given, owner=model: None)
    decode(model)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_a_layer_keeps_its_signature():
    layer = first(swapped())
    assert inspect.signature(layer.forward) == inspect.signature(type(layer).forward.__get__(layer))


def test_copies_and_pickles_of_a_model_replay_too(runs):
    expected = decode(model := swapped())
    for each in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        runs.clear()
        assert torch.equal(decode(each), expected) and runs


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_recordings_keep_no_weights_alive(kind):
    gc.disable()
    try:
        decode(model := swapped(kind))
        old = weakref.ref(panels_of(first(model).self_attn.o_proj.weights).words)
        model.load_state_dict(model.state_dict())
        assert old() is None
        decode(model)
        packed = [each for each in first(model).modules() if hasattr(each, "matrices")]
        held = [
            weakref.ref(panels_of(stack[0]).words)
            for each in packed
            for stack in each.matrices().values()
        ]
        del model.model.layers, packed
        assert held and all(each() is None for each in held)
    finally:
        gc.enable()


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def in_place(x):
    y = x * 2
    y[:, 1].copy_(x[:, 0])
    return y.add_(x).clamp_(min=0.1).masked_fill_(x > 1, 7)


NATIVE = {
    "arithmetic": lambda x: (2 - x) * x[:, :1] / (x[..., :1] ** 2 + 1e-3) - (-x) ** 3,
    "norm": lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True)) + x.sum(-1)[..., None],
    "gates": lambda x: x[..., ::2].clamp(max=0.5).sigmoid() * x[..., 1::2].clamp(-1, 1).tanh(),
    "activations": lambda x: torch.cat(
        [x.relu(), nn.functional.silu(x), nn.GELU()(x), nn.GELU("tanh")(x)], dim=1
    ),
    "conversions": lambda x: (x.half().mT.contiguous() + x.bfloat16().mT.float()).clone(),
}
IN_TORCH = {
    "options": lambda x: torch.add(x, x, alpha=3).div(2, rounding_mode="floor") + x.abs() ** 0.5,
    "axes": lambda x: x.sum(1) + x.mean() + x.mT.mean(-1) + x.sum(1, dtype=torch.float64).float(),
    "integers": lambda x: x[:, x[0, 0].topk(2).indices % 3] + torch.ones(1, dtype=torch.int64),
    "doubles": lambda x: x.double() * 1e300 * 1e-300,
    "rank": lambda x: x.view(2, 3, 2, 19).permute(2, 1, 0, 3) + x.view(2, 3, 2, 19),
    "in_place": in_place,
}


@pytest.mark.parametrize("name", NATIVE | IN_TORCH)
def test_each_rule_gives_torchs_result_for_new_inputs(name):
    function, recorder, program = (NATIVE | IN_TORCH)[name], Recorder(), Program(1)
    generator, x = torch.Generator().manual_seed(0), torch.zeros(2, 3, 38)
    y = record(Function(function), recorder, lambda forward: forward(x))
    for op in recorder.ops:
        lower(program, op)
    program.close()
    assert bool(program._pauses) == (name in IN_TORCH)
    for _ in range(2):
        x.normal_(generator=generator)
        program(0)
        torch.testing.assert_close(y, function(x))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * x.max().item(), "cannot be replayed"),
        (lambda x: x if x.sum() > 0 else -x, "cannot be replayed"),
        (lambda x: x[x > 0], "cannot be replayed"),
        (lambda x: x + torch.rand(3), "cannot be replayed"),
        (lambda x: x * x.tolist()[0], "reads a tensor's values"),
        (lambda x: x.add_(1), "writes to an input"),
        (lambda x: (x, x), "returns a tuple"),
        (lambda x: x.repeat(2**19), "too large to keep"),
    ],
)
def test_what_a_later_token_could_do_otherwise_is_declined(function, reason):
    x, state = torch.ones(3), torch.get_rng_state()
    with pytest.raises(Declined, match=reason):
        record(Function(function), Recorder(), lambda forward: forward(x))
    assert torch.equal(x, torch.ones(3)) and torch.equal(state, torch.get_rng_state())
