"""Layouts written by hand from their makers' sources. test_makers.py has the libraries' own."""

import pickle
from random import Random

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import tilewright as tw

from support.number_formats import code_values

E4M3, E5M2, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu
RANDOM = np.random.default_rng(0)


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(tensors, name, **options):
        save_file({key: np.array(value) for key, value in tensors.items()}, tmp_path / "m")
        return tw.load(tmp_path / "m", name, **options)

    return saved_and_loaded


def codes(*shape, low=0, high=256):
    return RANDOM.integers(low, high, shape, np.uint8)


def nibbles(packed):
    pairs = np.stack([packed & 15, packed >> 4], axis=-1).reshape(len(packed), -1)
    return np.float64(code_values("e2m1"))[pairs]


@pytest.mark.parametrize("separator", "_.")
def test_gpt_oss(load, separator):
    blocks, scales = codes(3, 5, 90, 16), codes(3, 5, 90, low=100, high=150)
    w = load({f"up{separator}blocks": blocks, f"up{separator}scales": scales}, "up", expert=2)
    assert (w.format, w.shape) == ("mxfp4", (5, 2880))
    powers = np.repeat(scales[2], 32, axis=1) - 127.0
    assert_array_equal(w.dequantize(), nibbles(blocks[2]) * 2**powers)


def test_modelopt_multiplies_and_compressed_tensors_divides(load, tmp_path):
    packed, scales = codes(32, 32), np.arange(128, dtype=np.uint8).reshape(32, 4).view(E4M3)
    elements, blocks = np.float32(nibbles(packed)), np.repeat(np.float32(scales), 16, axis=1)
    shared = {"q.weight_scale": scales, "q.input_scale": np.float32(7)}
    for outer in np.float32(2 ** RANDOM.uniform(-100, 100, 30)):
        w = load({"q.weight": packed, "q.weight_scale_2": outer, **shared}, "q.weight")
        assert w.global_scale == float(outer)
        assert_array_equal(w.dequantize(), elements * (blocks * outer))
        w = load({"q.weight_packed": packed, "q.weight_global_scale": outer, **shared}, "q.weight")
        tw.save(tmp_path / "ours", {"w": w})
        rebuilt = tw.Weights.from_parts("nvfp4", w.elements, w.scales, global_scale=w.global_scale)
        for same in w, rebuilt, tw.load(tmp_path / "ours"), pickle.loads(pickle.dumps(w)):
            assert same.global_scale == 1 / float(outer)
            assert_array_equal(same.dequantize(), elements * (blocks / outer))


@pytest.mark.parametrize("suffix", ["weight_scale", "weight_scale_inv", "qscale_weight"])
@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (6,), (6, 1)])
@pytest.mark.parametrize("dtype, format", [(E4M3, "fp8_e4m3"), (E5M2, "fp8_e5m2")])
def test_fp8(load, dtype, format, shape, suffix):
    elements, scales = codes(6, 6, high=120).view(dtype), RANDOM.uniform(1, 2, shape)
    scales = np.asarray(scales, ml_dtypes.bfloat16)
    w = load({"q.weight": elements, f"q.{suffix}": scales}, "q.weight")
    assert w.format == format
    assert_array_equal(w.dequantize(), elements.astype(float) * np.float64(scales).reshape(-1, 1))


@pytest.mark.parametrize("shape", [(3,), (3, 1, 1), (3, 4), (3, 4, 1)])
def test_a_stack_of_fp8(load, shape):
    elements, scales = codes(3, 4, 5, high=120).view(E4M3), np.float32(codes(*shape))
    w = load({"up": elements, "up_scale": scales}, "up", expert=1)
    assert_array_equal(w.dequantize(), elements[1].astype(float) * scales[1].reshape(-1, 1))


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("format", ["fp8_e4m3_b128", "int8_row"])
def test_stacks_in_either_order(load, format, is_transposed):
    """DeepSeek's last blocks may be short."""
    dtype, suffix = (E4M3, "scale_inv") if format.startswith("fp8") else (np.int8, "scale")
    tensors, expected = {}, {}
    for name, (n, k) in {
        "experts.gate_up_proj": (260, 300),
        "experts.down_proj": (300, 130),
    }.items():
        rows, columns = (128, 128) if dtype is E4M3 else (1, k)
        elements = codes(2, n, k, high=120).view(dtype)
        scales = np.float32(codes(2, -(-n // rows), -(-k // columns)))
        expected[name] = (
            np.float32(elements[1]) * np.kron(scales[1], np.ones((rows, columns)))[:n, :k]
        )
        for key, array in (name, elements), (f"{name}_{suffix}", scales):
            tensors[key] = array.mT.copy() if is_transposed else array
    for name, values in expected.items():
        w = load(tensors, name, expert=1)
        assert w.format == format
        assert_array_equal(w.dequantize(), values)


def test_a_grid_of_scales_that_the_config_explains_otherwise(load, tmp_path):
    tensors = layer(weight=(E4M3, 192, 192), weight_scale_inv=("f4", 2, 2))
    (tmp_path / "config.json").write_text(
        '{"quantization_config": {"weight_block_size": [96, 96]}}'
    )
    with pytest.raises(tw.Error, match="size of a block in its config"):
        load(tensors, "q.weight")


@pytest.mark.parametrize(
    "dtype, scale, scale_dtype",
    [
        ("u1", "weight_scale", "u1"),  # Quark and ModelOpt
        ("i1", "scale", E8M0),  # DeepSeek
        ("i1", "weight_scale_inv", E8M0),  # the same, as transformers saves it
        ("u4", "scales", "u1"),  # MLX
    ],
)
def test_mxfp4_under_other_names(load, dtype, scale, scale_dtype):
    packed, scales = codes(2, 5, 48), codes(2, 5, 3, low=100, high=150)
    expected = nibbles(packed[1]) * 2 ** (np.repeat(scales[1], 32, axis=1) - 127.0)
    for index, expert in (1, None), (slice(None), 1):
        tensors = {
            "q.weight": packed[index].view(dtype),
            f"q.{scale}": scales[index].view(scale_dtype),
        }
        w = load(tensors, "q.weight", expert=expert)
        assert w.format == "mxfp4"
        assert_array_equal(w.dequantize(), expected)


def test_modelopts_experts_are_packed_along_their_rows(load):
    packed, scales = codes(2, 32, 16), codes(2, 32, 2, high=120).view(E4M3)
    tensors = {
        "experts.down_proj": packed.mT.copy(),
        "experts.down_proj_weight_scale": scales.mT.copy(),
        "experts.down_proj_weight_scale_2": np.float32([2, 4]),
        "experts.down_proj_input_scale": np.float32(3),
        "experts.down_proj_bias": np.ones((2, 32), np.float32),
    }
    expected = nibbles(packed[1]) * np.repeat(np.float64(scales[1]), 16, axis=1) * 4
    assert_array_equal(load(tensors, "experts.down_proj", expert=1).dequantize(), expected)


@pytest.mark.parametrize(
    "other",
    [
        "bias",
        "input_scale",
        "input_global_scale",
        "qscale_act",
        "k_scale",
        "e_score_correction_bias",
    ],
)
def test_what_does_not_bear_on_a_weight_is_a_tensor_of_its_own(load, other):
    for weight in layer(weight=("f4", 2, 2)), layer(weight=(E4M3, 2, 2), weight_scale=F32):
        tensors = weight | {f"q.{other}": np.float32([[3]])}
        assert load(tensors, "q.weight").dequantize().tolist() == [[1, 1], [1, 1]]
        assert load(tensors, f"q.{other}").dequantize() == 3


def test_float_tensors_with_suggestive_names_stay_plain(load):
    names = ["a_blocks", "a_scales", "q.scale", "q.biases", "q.qweight", "w", "w_2"]
    for name in names:
        assert load(dict.fromkeys(names, np.float32([[2]])), name).dequantize() == 2


def layer(**parts):
    """Arrays of ones, named from `q.`. A double underscore stands for a dot."""
    return {
        f"q.{name.replace('__', '.')}": np.ones(shape, dtype)
        for name, (dtype, *shape) in parts.items()
    }


PACKED, FP8, F32 = ("u1", 4, 32), (E4M3, 256, 256), ("f4",)
NVFP4 = {"weight_packed": PACKED, "weight_scale": (E4M3, 4, 4)}
REFUSED = [
    ("scales are missing.*weight_scales", layer(weight_blocks=("u1", 4, 2, 16))),
    ("scales do not match", layer(weight_blocks=("u1", 4, 2, 16), weight_scales=("u1", 2, 4))),
    ("needs E8M0", layer(weight_blocks=("u1", 4, 2, 16), weight_scales=("f4", 4, 2))),
    ("not made of MXFP4", layer(weight_blocks=("u1", 4, 4, 8), weight_scales=("u1", 4, 2))),
    ("scales are missing.*weight_scale", layer(weight_packed=PACKED)),
    ("scales do not match", layer(weight_packed=PACKED, weight_scale=("u1", 4, 4))),
    ("does not hold", layer(weight_packed=("u1",), weight_scale=("u1",))),
    ("MXFP6", layer(weight_packed=("u1", 4, 48), weight_scale=("u1", 4, 2))),
    ("missing.*weight_global_scale", layer(**NVFP4)),
    ("one float for each", layer(**NVFP4, weight_global_scale=("f4", 4))),
    ("is zero", layer(**NVFP4) | {"q.weight_global_scale": np.float32([0])}),
    ("zero points", layer(**NVFP4, weight_global_scale=F32, weight_zero_point=(E4M3, 4, 4))),
    ("missing.*weight_scale_2", layer(weight=PACKED, weight_scale=(E4M3, 4, 4))),
    ("missing.*weight_scale'", layer(weight=PACKED, weight_scale_2=F32)),
    ("scales are missing", layer(weight=FP8)),
    ("scales do not match", layer(weight=FP8, weight_scale=("f4", 1, 256))),
    ("scales do not match", layer(weight=FP8, weight_scale=("f4", 255))),
    ("needs float scales", layer(weight=FP8, weight_scale=("u1", 256))),
    ("block-wise FP8", layer(weight=FP8, weight_scale_inv=("f4", 4, 4))),
    ("block-wise FP8", layer(weight=(E5M2, 256, 256), weight_scale_inv=("f4", 2, 2))),
    ("scales do not match", layer(weight=FP8, weight_scale_inv=("f4", 2, 3))),
    ("block-wise FP8", layer(weight=FP8, weight_scale=("f4", 256, 8))),
    ("FNUZ", layer(weight=(ml_dtypes.float8_e4m3fnuz, 4, 4), weight_scale=F32)),
    (
        "GPTQ without its config",
        layer(qweight=("i4", 8, 4), qzeros=("i4", 1, 1), scales=("f2", 1, 4)),
    ),
    ("bitsandbytes", layer(weight=("u1", 128, 1), weight__absmax=("f4", 4))),
    ("bitsandbytes", layer(weight=("f2", 64, 1), weight__absmax=("f4", 4))),
    ("bitsandbytes", layer(weight=("i1", 4, 4), SCB=("f4", 4))),
    ("AWQ", layer(weight=FP8, weight_scale=F32, pre_quant_scale=("f2", 256))),
    ("MLX", layer(weight=("u4", 4, 8), scales=("f2", 4, 1), biases=("f2", 4, 1))),
    ("missing.*weight_shape", layer(weight_packed=("i4", 4, 8), weight_scale=("f2", 4, 2))),
    ("I8 without scales", layer(weight=("i1", 4, 4))),
    ("scales do not match", layer(weight=("i1", 4, 4), weight_scale=("f4", 3, 1))),
    ("equal groups", layer(weight=("i1", 4, 65), weight_scale=("f4", 4, 2))),
    ("torchao's description", layer(_weight_qdata=PACKED, _weight_scale=("u1", 4, 2))),
    ("int8", layer(weight=("i1", 4, 64), scale=(E8M0, 4, 2))),
    ("scale beside F16", layer(weight=("f2", 4, 4), weight_scale=("f4", 4, 1))),
    ("scale beside F32", layer(weight=("f4", 4, 4), scale_weight=F32)),
    ("smoothing", layer(weight=("f4", 4, 4), smooth_scale=("f4", 4))),
    ("smoothing", layer(weight=("f4", 4, 4), input_quantizer___pre_quant_scale=("f4", 4))),
    ("rotation", layer(weight=("f4", 4, 4), v_input__weight=("f4", 4, 4))),
    ("rotation", layer(weight=FP8, weight_scale=F32, u_output__weight=("f4", 4, 4))),
    ("rotation", layer(weight=PACKED, weight_scale=("u1", 4, 2), input_rotation=("?", 4, 4))),
    ("low-rank", layer(weight=FP8, weight_scale=F32, svdquant_lora_a=("f4", 4, 4))),
    ("unknown array.*q.twist", layer(weight=("f4", 4, 4), twist=("f4", 4))),
    ("unknown array.*q.twist", layer(weight=FP8, weight_scale=F32, twist__weight=("f4", 4, 4))),
    ("unknown array.*_inv", layer(weight=FP8, weight_scale=F32, weight_scale_inv=F32)),
    ("second scale", layer(weight=FP8, weight_scale=F32, weight_scale_2=F32)),
    ("recorded shape", layer(**NVFP4, weight_global_scale=F32, weight_shape=("i8", 2))),
    ("stored twice", layer(weight=("f4", 4, 64), weight_packed=PACKED, weight_scale=("u1", 4, 2))),
]


@pytest.mark.parametrize("message, tensors", REFUSED, ids=[message for message, _ in REFUSED])
def test_refusals_name_the_cause_and_spare_other_tensors(load, message, tensors):
    tensors = tensors | {"other": np.float32([[1]])}
    with pytest.raises(tw.Error, match=message):
        load(tensors, "q.weight")
    assert load(tensors, "other").shape == (1, 1)


def test_arrays_of_any_dtype_and_shape_raise_only_our_error(command):
    random, statuses = Random(0), []
    dtypes = ["u1", "i1", "f4", "f2", "i4", "?", E4M3, ml_dtypes.float8_e8m0fnu]
    shapes = [(), (0,), (1,), (4,), (4, 0), (0, 2), (4, 1), (4, 2), (4, 32), (2, 4, 2), (4, 2, 16)]
    for _, tensors in REFUSED * 3:
        changed = dict(tensors)
        for name in random.choices(list(tensors), k=2):
            old = tensors[name]
            dtype, shape = random.choice(dtypes), random.choice(shapes)
            changed[name] = np.ones(*random.choice([(shape, old.dtype), (old.shape, dtype)]))
        save_file(changed, "m")
        statuses.append(command("quantize", "m", "--weights", "nvfp4", "-o", "out.safetensors")[0])
    assert set(statuses) == {0, 2}
