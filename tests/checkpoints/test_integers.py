"""GPTQ, AWQ and compressed-tensors' integers: what their libraries wrote, and changes to that."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tilewright as tw

from support.float64 import assert_matches, varied
from support.planes import contents, shuffled_groups, words

# Random matrices, as AutoGPTQ 0.7.1, GPTQModel 7.7.0, AutoAWQ 0.2.9 and compressed-tensors 0.13.0
# packed and decoded them. The header has each layer's config. GPTQModel's have zero points of 0.
RECORDED = Path(__file__).with_name("integer_makers.safetensors")
ARRAYS = load_file(RECORDED)
LAYERS = {  # the format, and whether it has zero points and a g_idx
    "autogptq_sym": ("int4_g128", False, False),
    "autogptq_desc_act": ("int4_g32", True, True),
    "autogptq_rows": ("int4_g128", True, False),
    "autogptq_8_bits": ("int8_g32", False, True),
    "gptqmodel_v1": ("int4_g64", True, True),
    "gptqmodel_v2": ("int4_g64", True, True),
    "autoawq": ("int4_g64", True, False),
    "compressed_tensors_actorder": ("int4_g32", True, True),
}
SYM, DESC_ACT, _, EIGHT, V1, V2, AWQ, ACTORDER = LAYERS


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def recorded(layer):
    with safe_open(RECORDED, "np") as file:
        config = json.loads(file.metadata()[layer])
    prefix = f"{layer}."
    return {k.removeprefix(prefix): v for k, v in ARRAYS.items() if k.startswith(prefix)}, config


def write(arrays, config=None):
    Path("m").mkdir(exist_ok=True)
    present = {f"q.{leaf}": array.copy() for leaf, array in arrays.items() if array is not None}
    save_file(present, "m/model.safetensors")
    Path("m/config.json").write_text(json.dumps({"quantization_config": config}))


def load(arrays, config=None, **options):
    write(arrays, config)
    return tw.load("m", "q.weight", **options)


def assert_decodes_to(w, layer):
    assert_array_equal(np.float16(w.dequantize()), ARRAYS[f"decoded/{layer}"])


@pytest.mark.parametrize("layer", LAYERS)
def test_values_are_the_makers(layer):
    w = load(*recorded(layer))
    assert (w.format, w.zero_points is not None, w.g_idx is not None) == LAYERS[layer]
    assert w.scales.dtype == np.float16
    assert_decodes_to(w, layer)


@pytest.mark.first_tier(V1)
@pytest.mark.parametrize("layer", LAYERS)
def test_products(layer):
    w = load(*recorded(layer))
    x = varied(5, w.shape[1])
    assert_matches(tw.linear(x, w), x, w)


@pytest.mark.parametrize("layer", LAYERS)
def test_the_commands(command, layer):
    w = load(*recorded(layer))
    assert f"{w.shape[0]}x{w.shape[1]} {w.format} " in " ".join(command("inspect", "m")[1].split())
    for options in ["--weights", w.format], ["--weights", "mxfp4", "--skip", "q"]:
        assert command("quantize", "m", *options, "-o", "kept.safetensors")[0] == 0
        assert contents(tw.load("kept.safetensors")) == contents(w)
        assert ("q.weight:g_idx" in load_file("kept.safetensors")) == LAYERS[layer][2]
    assert command("quantize", "m", "--weights", "int8_row", "-o", "again.safetensors")[0] == 0
    assert contents(tw.load("again.safetensors")) == contents(
        tw.quantize(w.dequantize(), "int8_row")
    )


@pytest.mark.parametrize(
    "layer, file, config",
    [
        (SYM, "quantize_config.json", {"bits": 4, "group_size": 128, "desc_act": False}),
        (V2, "quantize_config.json", recorded(V2)[1]),
        (AWQ, "quant_config.json", {"w_bit": 4, "q_group_size": 64, "version": "GEMM"}),
        (AWQ, "unrelated.json", {}),
        (ACTORDER, "quantize_config.json", {"checkpoint_format": "marlin"}),
    ],
)
def test_without_an_entry_in_config_json(layer, file, config):
    write(recorded(layer)[0])
    Path("m", file).write_text(json.dumps(config))
    assert_decodes_to(tw.load("m", "q.weight"), layer)


def test_the_two_conventions_are_never_guessed():
    arrays, config = recorded(V2)
    with pytest.raises(tw.Error, match=r"GPTQ without its config.*two kinds of zero points"):
        load(arrays)
    Path("m/quantize_config.json").write_text('{"checkpoint_format": "gptq"}')
    with pytest.raises(tw.Error, match="both gptq and gptq_v2"):
        load(arrays, config)


def test_a_layer_may_have_its_own_width_and_groups():
    arrays, config = recorded(EIGHT)
    config |= {"bits": 4, "group_size": 128, "dynamic": {"+:q": {"bits": 8, "group_size": 64}}}
    assert_decodes_to(load(arrays, config), EIGHT)


@pytest.mark.parametrize("group, format", [(96, "int4_g32"), (256, "int4_g128")])
@pytest.mark.parametrize("layout", ["gptq", "gptq_v2"])
def test_a_stack_with_larger_groups_and_every_zero_point(command, layout, group, format):
    random, (n, k) = np.random.default_rng(0), (312, 600)  # several chunks of rows
    codes, zeros = random.integers(0, 16, (2, k, n)), random.integers(0, 16, (2, -(-k // group), n))
    scales, zeros[0] = np.float16(random.standard_normal(zeros.shape)), 8
    g_idx = np.int32([np.arange(k) // group, shuffled_groups(k, group)])
    stored = (zeros - (layout == "gptq")) % 16
    write(
        {"qweight": words(codes, 1), "qzeros": words(stored, 2), "scales": scales, "g_idx": g_idx},
        {"quant_method": "gptq", "group_size": group, "checkpoint_format": layout},
    )
    assert command("quantize", "m", "--weights", format, "-o", "kept.safetensors")[0] == 0
    for i, groups in enumerate(g_idx):
        w = tw.load("m", expert=i)
        assert (w.format, w.zero_points is None) == (format, False)
        assert_array_equal(w.dequantize().T, (codes[i] - zeros[i, groups]) * scales[i, groups])
        assert contents(tw.load("kept.safetensors", expert=i)) == contents(w)


def test_loading_takes_little_more_memory_than_the_weights():
    random, (n, k) = np.random.default_rng(0), (2048, 4096)
    codes, zeros = random.integers(0, 16, (k, n), np.uint8), random.integers(0, 16, (k // 128, n))
    scales, order = np.ones(zeros.shape, np.float16), [0, 2, 4, 6, 1, 3, 5, 7]
    qweight, qzeros = (words(a.reshape(-1, 8)[:, order].reshape(-1, n), 1) for a in (codes, zeros))
    write({"qweight": qweight, "qzeros": qzeros, "scales": scales})
    tracemalloc.start()
    w = tw.load("m")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * w.nbytes
    assert_array_equal(w.elements, codes.T)
    assert_array_equal(w.zero_points, zeros.T)


def test_what_older_releases_of_compressed_tensors_wrote():
    arrays, _ = recorded(ACTORDER)
    w = load(arrays)
    unpacked = {"weight_zero_point": w.zero_points.astype(np.int8) - 8}
    assert contents(load(arrays | unpacked)) == contents(w)
    assert load(arrays | {"weight_g_idx": np.full(96, -1, np.int32)}).g_idx is None


def scheme(**weights):
    return {"config_groups": {"group_0": {"weights": weights}}}


def changed(layer, leaf, change):
    return {leaf: change(ARRAYS[f"{layer}.{leaf}"])}


REFUSED = [
    ("GPTQ's marlin layout", SYM, {}, {"is_marlin_format": True}),
    ("GPTQ's gptq_p layout", SYM, {}, {"checkpoint_format": "gptq_p"}),
    ("AWQ's gemv layout", AWQ, {}, {"version": "GEMV"}),
    ("AWQ's gemv_fast layout", AWQ, changed(AWQ, "qweight", np.int16), {"version": "gemv_fast"}),
    ("AWQ's llm-awq layout", AWQ, {}, {"backend": "llm-awq"}),
    ("the method auto-round", SYM, {}, {"quant_method": "auto-round"}),
    ("low-rank adapter", V2, {}, {"adapter": {"name": "lora", "rank": 8}}),
    ("rotation", V2, {}, {"rotation": "hadamard"}),
    ("packing into I16", SYM, changed(SYM, "qweight", np.int16), {}),
    ("not GPTQ's", AWQ, {}, {"quant_method": "gptq", "version": None}),
    ("not AWQ's", SYM, {}, {"quant_method": "awq"}),
    ("zero points are all 7 and not 8", SYM, {}, {"checkpoint_format": "gptq_v2"}),
    ("zero points are all 9", SYM, changed(SYM, "qzeros", lambda z: z + 0x11111111), {}),
    (r"no width in its config \(8\)", SYM, {}, {"bits": 8}),
    ("int2", SYM, changed(SYM, "qzeros", lambda z: z[:, :2]), {"bits": 2}),
    ("int8 with zero points", EIGHT, changed(EIGHT, "qzeros", lambda z: z + 3), {"sym": False}),
    (r"no group size in its config \(32\)", SYM, {}, {"group_size": 32}),
    ("more than one group size", SYM, {}, {"dynamic": {"+:k": {"group_size": 96}}}),
    ("int4 in groups of 80", SYM, {"g_idx": None}, {"group_size": 80}),
    ("each group its 96 columns", SYM, {}, {"group_size": 96}),
    ("each group its 32 columns", DESC_ACT, changed(DESC_ACT, "g_idx", lambda g: g % 2), {}),
    ("a group for each of 96", DESC_ACT, changed(DESC_ACT, "g_idx", lambda g: g[:80]), {}),
    ("missing.*q.g_idx", DESC_ACT, {"g_idx": None}, {}),
    ("missing.*q.qzeros", AWQ, {"qzeros": None}, {}),
    ("scales are missing.*q.scales", SYM, {"scales": None}, {}),
    ("zero points do not match", SYM, changed(SYM, "qzeros", lambda z: z[:1]), {}),
    ("need float scales", SYM, changed(SYM, "scales", np.int32), {}),
    ("unknown array.*g_idx", AWQ, {"g_idx": np.zeros(128, np.int32)}, {}),
    ("unknown array.*input_scale", AWQ, {"input_scale": np.ones(128, np.float16)}, {}),
    ("missing.*weight_zero_point", ACTORDER, {"weight_zero_point": None}, {}),
    ("missing.*weight_g_idx", ACTORDER, {"weight_g_idx": None}, {}),
    ("missing.*weight_shape", ACTORDER, {"weight_shape": None}, {}),
    ("recorded shape", ACTORDER, {"weight_shape": np.int64([20, 96])}, {}),
    ("no width", ACTORDER, {"weight_shape": np.int64([19, 128])}, {}),
    ("int3", ACTORDER, {"weight_shape": np.int64([19, 128])}, scheme(num_bits=3)),
    ("groups of 128", ACTORDER, {}, scheme(num_bits=4, group_size=128)),
    ("not packed for 19", ACTORDER, changed(ACTORDER, "weight_zero_point", lambda z: z[:2]), {}),
    (
        "one for each scale",
        ACTORDER,
        changed(ACTORDER, "weight_zero_point", lambda z: z[:, 1:]),
        {},
    ),
    ("from 0 to 15", ACTORDER, {"weight_zero_point": np.full((19, 3), 8, np.int8)}, {}),
    ("Marlin", ACTORDER, {"weight_scale": None, "scale_packed": np.ones(1, np.float16)}, {}),
]


@pytest.mark.parametrize("message, layer, arrays, config", REFUSED, ids=[r[0] for r in REFUSED])
def test_refusals_name_the_cause(message, layer, arrays, config):
    original, its_config = recorded(layer)
    with pytest.raises(tw.Error, match=message):
        load(original | arrays, its_config | config)


@pytest.mark.parametrize(
    "message, layer, arrays, config",
    [
        ("zero points are all 7", SYM, {}, {"checkpoint_format": "gptq_v2"}),
        ("each group its 32 columns", DESC_ACT, changed(DESC_ACT, "g_idx", np.zeros_like), {}),
    ],
)
def test_the_commands_name_a_tensor_whose_values_are_wrong(command, message, layer, arrays, config):
    original, its_config = recorded(layer)
    write(original | arrays, its_config | config)
    quantize = "quantize", "m", "--weights", "mxfp4", "-o", "out"
    for arguments in ("inspect", "m"), quantize:
        status, _, error = command(*arguments)
        assert status == 2 and "'q.weight'" in error and message in error
    assert command(*quantize, "--skip", "q")[0] == 0
    with pytest.raises(tw.Error, match=message):
        tw.load("out")


def test_a_gptq_embedding_is_refused():
    arrays, config = recorded(SYM)
    renamed = {f"embed_tokens.{leaf}": array for leaf, array in arrays.items()}
    write(renamed, config)
    with pytest.raises(tw.Error, match="a GPTQ embedding"):
        tw.load("m")


@pytest.mark.first_tier(DESC_ACT, ACTORDER)
@pytest.mark.parametrize("layer", LAYERS)
def test_any_array_or_entry_raises_only_our_error(layer):
    arrays, config = recorded(layer)
    changes = [np.ravel, np.transpose, np.float32, np.int8, np.int64, np.zeros_like, np.negative]
    changes += [
        lambda a: a[:0],
        lambda a: a[..., :0],
        lambda a: a[None],
        lambda a: np.array(a.max()),
    ]
    cases = [(changed(layer, leaf, change), {}) for leaf in arrays for change in changes]
    cases += [({leaf: change(a) for leaf, a in arrays.items()}, {}) for change in changes]
    keys = "bits", "num_bits", "group_size", "desc_act", "format", "actorder", "block_structure"
    for value in 0, -7, 2**70, 1.5, "x", [[]], {"a": {}}, None:
        cases += [({}, {key: value} | scheme(**{key: value})) for key in keys]
    refused = 0
    for new_arrays, new_config in cases:
        try:
            load(arrays | new_arrays, config | new_config).dequantize()
        except tw.Error:
            refused += 1
    assert 30 < refused < len(cases)
