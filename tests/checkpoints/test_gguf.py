import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from numpy.testing import assert_array_equal

import tilewright as tw

from support.float64 import assert_matches, varied
from support.planes import contents

VALUES = varied(3, 5, 96)
# The format of each type, and where its blocks have float16 numbers.
INTEGER_TYPES = {
    "Q4_0": ("int4_g32", [0]),
    "Q4_1": ("q4_1", [0, 1]),
    "Q5_0": ("q5_0", [0]),
    "Q5_1": ("q5_1", [0, 1]),
    "Q8_0": ("int8_g32", [0]),
    "Q4_K": ("q4_k", [0, 1]),
    "Q5_K": ("q5_k", [0, 1]),
    "Q6_K": ("q6_k", [-1]),
}


def write(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_array("words", ["a", "bcd", ""])
    writer.add_array("scores", [1.0, 2.0])
    writer.add_array("nested", [[1, 2], [3]])
    for name, (data, type) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("type", [Type.F32, Type.F16, Type.BF16, Type.MXFP4], ids=lambda t: t.name)
def test_values_are_the_librarys(tmp_path, type):
    data = gguf.quantize(VALUES, type)
    path = write(tmp_path / "m.GGUF", {"one": (data[0], type), "stack": (data, type)})
    expected = gguf.dequantize(data, type)
    assert tw.load(path, "one").format == type.name.lower()
    assert_array_equal(tw.load(path, "one").dequantize(), expected[0])
    assert_array_equal(tw.load(tmp_path, "stack", expert=2).dequantize(), expected[2])


def random_blocks(name, *shape):
    """Any bytes at all, but for finite scales. The last size counts blocks."""
    random, places = np.random.default_rng(0), INTEGER_TYPES[name][1]
    blocks = random.integers(0, 256, (*shape, gguf.GGML_QUANT_SIZES[Type[name]][1]), np.uint8)
    sizes = *shape, len(places)
    scales = np.ldexp(random.uniform(-1, 1, sizes), random.integers(-20, 5, sizes))
    blocks.view(np.float16)[..., places] = scales
    return blocks.reshape(*shape[:-1], -1)


@pytest.mark.parametrize("name", INTEGER_TYPES)
def test_integer_types_stay_packed_with_the_librarys_values(command, name):
    data, type = random_blocks(name, 2, 208, 3), Type[name]
    write("m.gguf", {"token_embd.weight": (data[0], type), "up_exps.weight": (data, type)})
    expected = gguf.dequantize(data, type)
    w, expert = tw.load("m.gguf", "token_embd.weight"), tw.load(".", "up_exps.weight", expert=1)
    assert w.format == INTEGER_TYPES[name][0]
    assert w.nbytes < 1.03 * data[0].nbytes
    assert_array_equal([w.dequantize(), expert.dequantize()], expected)

    assert command("quantize", "m.gguf", "--weights", "f32", "-o", "o.safetensors")[0] == 0
    assert contents(tw.load("o.safetensors", "token_embd.weight")) == contents(w)
    assert_array_equal(tw.load("o.safetensors", "up_exps.weight", expert=1).elements, expected[1])


@pytest.mark.first_tier("Q5_1")
@pytest.mark.parametrize("name", INTEGER_TYPES)
def test_products_on_integer_types(tmp_path, name):
    data = random_blocks(name, 19, 3)
    w = tw.load(write(tmp_path / "m.gguf", {"w": (data, Type[name])}))
    x = varied(5, w.shape[1])
    assert_matches(tw.linear(x, w), x, gguf.dequantize(data, Type[name]))


@pytest.mark.parametrize("name", ["Q4_0", "Q8_0", "Q4_K", "Q6_K"])
def test_blocks_that_the_library_made_big_endian(tmp_path, name):
    from gguf.scripts.gguf_convert_endian import byteswap_tensors

    data, type = random_blocks(name, 3, 2), Type[name]
    swapped = SimpleNamespace(data=data.flatten())
    for start in range(0, data.size, data.size // 6):
        byteswap_tensors[type](swapped, start)
    tensors = {"w": (swapped.data.reshape(data.shape), type)}
    path = write(tmp_path / "m.gguf", tensors, endianess=gguf.GGUFEndian.BIG)
    assert_array_equal(tw.load(path).dequantize(), gguf.dequantize(data, type))


def test_every_tensor_of_a_model_like_gpt_oss_loads(tmp_path):
    """With what llama.cpp puts in place of K-quants, since K is no multiple of 256."""
    layers = {
        "token_embd.weight": (Type.Q5_0, 9, 96),
        "output.weight": (Type.Q8_0, 9, 96),
        "output_norm.weight": (Type.F32, 96),
        "blk.0.attn_q.weight": (Type.Q5_1, 64, 96),
        "blk.0.attn_q.bias": (Type.F32, 64),
        "blk.0.attn_sinks.weight": (Type.F32, 4),
        "blk.0.attn_output.weight": (Type.BF16, 96, 64),
        "blk.0.ffn_gate_inp.weight": (Type.F32, 3, 96),
        "blk.0.ffn_gate_inp.bias": (Type.F32, 3),
        "blk.0.ffn_up_exps.weight": (Type.MXFP4, 3, 96, 96),
        "blk.0.ffn_up_exps.bias": (Type.F32, 3, 96),
        "blk.0.ffn_down_exps.weight": (Type.F32, 3, 96, 96),
    }
    tensors = {n: (gguf.quantize(varied(*shape), t), t) for n, (t, *shape) in layers.items()}
    with tw.open(write(tmp_path / "m.gguf", tensors)) as file:
        assert list(file) == list(layers)
        for name in file:
            expected, is_stack = gguf.dequantize(*tensors[name]), len(file.shape(name)) == 3
            w = file.load(name, expert=2 if is_stack else None)
            assert_array_equal(w.dequantize(), expected[2] if is_stack else np.atleast_2d(expected))


def test_every_mxfp4_scale_with_every_code(tmp_path):
    blocks = np.zeros((256, 17), np.uint8)
    blocks[:, 0], blocks[:, 1:] = range(256), np.arange(16) + 16 * np.arange(16)[::-1]
    with np.errstate(over="ignore"):
        expected = gguf.dequantize(blocks, Type.MXFP4)
    assert not np.isnan(expected).any()
    path = write(tmp_path / "no_suffix", {"w": (blocks, Type.MXFP4)})
    assert_array_equal(tw.load(path).dequantize(), expected)


@pytest.mark.parametrize("type, dtype", [(Type.F32, "f4"), (Type.BF16, ml_dtypes.bfloat16)])
def test_big_endian(tmp_path, type, dtype):
    values = VALUES[0].astype(dtype)
    tensors = {"w": (values.view(f"i{values.itemsize}"), type)}
    path = write(tmp_path / "m.gguf", tensors, endianess=gguf.GGUFEndian.BIG)
    assert tw.load(path).elements.tobytes() == values.tobytes()


@pytest.fixture
def mixed(tmp_path):
    tensors = {t.name: (gguf.quantize(VALUES[0], t), t) for t in (Type.MXFP4, Type.F32)}
    return write(
        tmp_path / "m.gguf", {"IQ4_NL": (np.ones((5, 54), np.uint8), Type.IQ4_NL)} | tensors
    )


def nvfp4_blocks():
    """Every scale that ggml's quantizer can write, and E4M3's NaN, under random codes."""
    blocks = np.random.default_rng(0).integers(0, 256, (2, 8, 2, 36), np.uint8)
    blocks[..., :4] = np.arange(128).reshape(2, 8, 2, 4)
    return blocks.reshape(2, 8, 72)


@pytest.mark.parametrize("type", [Type.NVFP4, Type.MXFP4, Type.F16], ids=lambda t: t.name)
def test_the_scale_beside_a_weight_multiplies(tmp_path, type):
    data = nvfp4_blocks() if type is Type.NVFP4 else gguf.quantize(VALUES[:2], type)
    values, scales = gguf.dequantize(data, type), np.float32([0.25, 3])
    tensors = {
        "bare.weight": (data[0], type),
        "up.weight": (data[1], type),
        "up.scale": (scales[:1], None),
        "up.input_scale": (scales[1:], None),
        "up_exps.weight": (data, type),
        "up_exps.scale": (scales, None),
    }
    with tw.open(write(tmp_path / "m.gguf", tensors)) as file:
        assert file.load("bare.weight").format == type.name.lower()
        assert_array_equal(file.load("bare.weight").dequantize(), values[0])
        assert_array_equal(file.load("up.weight").dequantize(), values[1] * 0.25)
        assert_array_equal(file.load("up_exps.weight", expert=1).dequantize(), values[1] * 3)


def test_a_router_with_a_scale_for_each_column_is_not_damaged(tmp_path, command):
    router = {"ffn_gate_inp.weight": (VALUES[0], None), "ffn_gate_inp.scale": (VALUES[0, 0], None)}
    path = write(tmp_path / "m.gguf", router)
    assert command("inspect", path)[0] == 0
    assert command("quantize", path, "--weights", "mxfp4", "-o", "o.safetensors")[0] == 0
    with pytest.raises(tw.Error, match="a scale for each column"):
        tw.load("o.safetensors")


@pytest.mark.parametrize(
    "leaf, message", [("scale", "not one float for each matrix"), ("twist", "unknown array")]
)
def test_what_cannot_be_applied_refuses_the_weight(tmp_path, leaf, message):
    tensors = {"up.weight": (VALUES[0], None), f"up.{leaf}": (VALUES[0, 0, :7], None)}
    with pytest.raises(tw.Error, match=message):
        tw.load(write(tmp_path / "m.gguf", tensors), "up.weight")


def test_a_split_file_is_read_with_its_other_parts(tmp_path):
    first, second = (Path(tmp_path, f"m-0000{i}-of-00002.gguf") for i in (1, 2))
    write(first, {"up.weight": (VALUES[0], None)})
    with pytest.raises(tw.Error, match="only 1 of the 2 shards"):
        tw.load(first, "up.weight")
    write(second, {"up.scale": (np.float32([2]), None)})
    assert_array_equal(tw.load(first, "up.weight").dequantize(), 2 * VALUES[0])


def test_other_types_are_named(mixed, command):
    with pytest.raises(tw.Error, match="GGUF type IQ4_NL is not supported"):
        tw.load(mixed, "IQ4_NL")
    assert "5x96   GGUF IQ4_NL" in command("inspect", mixed)[1]
    status, _, err = command(
        "quantize", mixed, "--weights", "mxfp4", "--skip", "IQ4_NL", "-o", "o.safetensors"
    )
    assert (status, "IQ4_NL is not supported" in err) == (2, True)


def test_quantizing_a_gguf_file(tmp_path, command):
    stack = gguf.quantize(VALUES, Type.MXFP4)
    tensors = {"up": (stack, Type.MXFP4), "w": (VALUES[0], None), "ids": (np.int32([1, 2]), None)}
    path = write(tmp_path / "m.gguf", tensors)
    assert command("quantize", path, "--weights", "mxfp4", "-o", "o.safetensors")[0] == 0
    expected = gguf.dequantize(stack, Type.MXFP4)[1]
    assert_array_equal(tw.load("o.safetensors", "up", expert=1).dequantize(), expected)
    assert_array_equal(
        tw.load("o.safetensors", "w").dequantize(), tw.quantize(VALUES[0], "mxfp4").dequantize()
    )


def test_a_file_cut_short_anywhere(mixed):
    data = mixed.read_bytes()
    for size in [*range(0, 400, 3), len(data) - 1]:
        mixed.write_bytes(data[:size])
        with pytest.raises(tw.Error, match="cut short"):
            tw.load(mixed, "MXFP4")


def test_a_damaged_length_does_not_hang(mixed):
    scores = b"scores" + struct.pack("<II", 9, 6)
    damaged = mixed.read_bytes().replace(scores + struct.pack("<Q", 2), scores + b"\xff" * 8)
    mixed.write_bytes(damaged)
    with pytest.raises(tw.Error, match="past the end"):
        tw.load(mixed, "F32")


def test_damaged_headers_raise_only_our_error(mixed):
    data, refused = mixed.read_bytes(), 0
    for position in range(350):
        mixed.write_bytes(data[:position] + b"\xff" + data[position + 1 :])
        try:
            tw.load(mixed, "MXFP4")
        except tw.Error:
            refused += 1
    assert refused > 200


def test_without_the_extra(mixed, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(tw.Error, match="pip install gguf"):
        tw.load(mixed, "F32")
