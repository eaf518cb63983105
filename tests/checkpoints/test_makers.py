"""Files that the makers' own libraries write, against the values that they decode.

The libraries are slow to import, so only the process that runs these tests imports them.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import tilewright as tw

from support.float64 import assert_matches, normal, varied
from support.number_formats import FORMATS, ROUNDINGS

MATRIX = torch.from_numpy(varied(130, 96)).bfloat16()
TORCHAO_ELEMENTS = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
}


def assert_rounds_to(w, format, expected):
    assert w.format == format
    rounded = torch.from_numpy(w.dequantize()).to(expected.dtype)
    assert_array_equal(rounded.float(), expected.float())


def compressed(path, preset, matrix=MATRIX, **changes):
    """Calibrate and compress one layer as llm-compressor does. Gives what the library decodes."""
    from compressed_tensors.compressors import compress_module, decompress_module
    from compressed_tensors.quantization import (
        QuantizationArgs,
        QuantizationConfig,
        initialize_module_for_quantization,
        preset_name_to_scheme,
    )
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    layer = torch.nn.Linear(*matrix.shape[::-1], bias=False, dtype=matrix.dtype)
    layer.weight.data = matrix.clone()
    scheme = preset_name_to_scheme(preset, ["Linear"])
    if changes:
        scheme.weights = QuantizationArgs(**scheme.weights.model_dump() | changes)
    initialize_module_for_quantization(layer, scheme)
    if scheme.weights.block_structure:
        tiles = [band.split(128, 1) for band in matrix.split(128)]
        high = torch.tensor([[tile.abs().max() for tile in band] for band in tiles])
        low = -high
    else:
        low, high = matrix.reshape(*layer.weight_scale.shape, -1).aminmax(dim=-1)
    outer = None
    if hasattr(layer, "weight_global_scale"):
        outer = layer.weight_global_scale.data = generate_gparam(*matrix.float().aminmax())
    scales, zeros = calculate_qparams(low, high, scheme.weights, outer)
    layer.weight_scale.data, layer.weight_zero_point.data = scales.to(matrix.dtype), zeros
    compress_module(layer)
    save_file({f"q.{name}": tensor for name, tensor in layer.state_dict().items()}, path)
    config = QuantizationConfig(config_groups={"group_0": scheme}).model_dump_json()
    path.with_name("config.json").write_text(f'{{"quantization_config": {config}}}')
    decompress_module(layer)
    return layer.weight.data


@pytest.mark.parametrize(
    "preset, format",
    [
        ("MXFP4", "mxfp4"),
        ("MXFP8", "mxfp8_e4m3"),
        ("NVFP4", "nvfp4"),
        ("NVFP4A16", "nvfp4"),
        ("FP8", "fp8_e4m3"),
        ("FP8_DYNAMIC", "fp8_e4m3"),
    ],
)
def test_compressed_tensors(tmp_path, preset, format):
    expected = compressed(tmp_path / "m", preset)
    assert (expected - MATRIX).norm() < 0.2 * MATRIX.norm()
    assert_rounds_to(tw.load(tmp_path / "m", "q.weight"), format, expected)


CHANNEL = {"strategy": "channel", "group_size": None}
TENSOR = {"strategy": "tensor", "group_size": None}
SCHEMES = [
    ("W4A16", {}, 384, "int4_g128"),
    ("W4A16", {"group_size": 32}, 96, "int4_g32"),
    ("W4A16", CHANNEL, 203, "int4_g128"),
    ("W4A16_ASYM", {"group_size": 64}, 192, "int4_g64"),
    ("W4A16_ASYM", CHANNEL, 203, "int4_g128"),
    ("W4A16_ASYM", TENSOR, 203, "int4_g128"),
    ("W4A8", {}, 384, "int4_g128"),
    ("W8A16", CHANNEL, 203, "int8_row"),
    ("W8A16", {"strategy": "group", "group_size": 128}, 384, "int8_g32"),
    ("W8A8", {}, 203, "int8_row"),
    ("W8A8", TENSOR, 203, "int8_row"),
    ("W8A8", {"strategy": "group", "group_size": 32}, 96, "int8_g32"),
    ("FP8_BLOCK", {}, 300, "fp8_e4m3_b128"),
]


@pytest.mark.parametrize("preset, changes, k, format", SCHEMES)
def test_compressed_tensors_with_float_scales(tmp_path, preset, changes, k, format):
    matrix = torch.from_numpy(normal(131, k) + 1).bfloat16()
    expected = compressed(tmp_path / "m", preset, matrix, **changes)
    assert (expected - matrix).norm() < 0.2 * matrix.norm()
    w = tw.load(tmp_path / "m", "q.weight")
    assert_rounds_to(w, format, expected)
    assert (w.zero_points is not None) == preset.endswith("ASYM")


@pytest.mark.exhaustive
@pytest.mark.parametrize("preset, changes, k, format", SCHEMES)
def test_products_on_compressed_tensors(tmp_path, preset, changes, k, format):
    expected = compressed(tmp_path / "m", preset, torch.from_numpy(varied(131, k)), **changes)
    x = varied(5, k)
    assert_matches(tw.linear(x, tw.load(tmp_path / "m", "q.weight")), x, expected.numpy())


@pytest.mark.parametrize(
    "preset, changes, message",
    [
        ("W4A16", {"num_bits": 3}, "int3"),
        ("W4A16", {"group_size": 16}, "int4 in groups of 16"),
        ("W8A8", {"symmetric": False}, "int8 with zero points"),
        ("W8A16", {"symmetric": False}, "int8 with zero points"),
    ],
)
def test_other_schemes_of_compressed_tensors(tmp_path, preset, changes, message):
    compressed(tmp_path / "m", preset, torch.from_numpy(varied(32, 256)).bfloat16(), **changes)
    with pytest.raises(tw.Error, match=f"{message} is not supported"):
        tw.load(tmp_path / "m", "q.weight")


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float8_e8m0fnu, torch.uint8]
)
@pytest.mark.parametrize("shape", [(256, 384), (2, 256, 128)])
def test_block_wise_fp8_as_transformers_decodes_it(tmp_path, shape, dtype):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    torch.manual_seed(0)
    elements = torch.randn(shape).to(torch.float8_e4m3fn)
    grid = *shape[:-2], shape[-2] // 128, shape[-1] // 128
    scales = (90 + 60 * torch.rand(grid)).to(dtype)
    save_file({"q.weight": elements, "q.weight_scale_inv": scales}, tmp_path / "m")
    expected = Fp8Dequantize(None)._dequantize_one(elements, scales, torch.float32)
    expert = 1 if len(shape) == 3 else None
    w = tw.load(tmp_path / "m", expert=expert)
    assert_rounds_to(w, "fp8_e4m3_b128", expected[1] if expert else expected)


def through_torchao(path, tensor, **options):
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

    arrays, metadata = flatten_tensor_state_dict({"q.weight": tensor})
    save_file(arrays, path / "m", metadata)
    return tw.load(path / "m", "q.weight", **options)


@pytest.mark.parametrize("swizzled", [False, True])
@pytest.mark.parametrize("format", TORCHAO_ELEMENTS)
def test_torchao_mx(tmp_path, format, swizzled):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    tensor = MXTensor.to_mx(MATRIX, TORCHAO_ELEMENTS[format], is_swizzled_scales=swizzled)
    assert_rounds_to(through_torchao(tmp_path, tensor), format, tensor.dequantize(torch.float32))


@pytest.mark.parametrize("swizzled", [False, True])
@pytest.mark.parametrize("outer", [None, torch.tensor(0.0123)])
def test_torchao_nvfp4(tmp_path, outer, swizzled):
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    tensor = NVFP4Tensor.to_nvfp4(MATRIX, per_tensor_scale=outer, is_swizzled_scales=swizzled)
    w = through_torchao(tmp_path, tensor)
    assert_rounds_to(w, "nvfp4", tensor.dequantize())
    assert_rounds_to(w, "nvfp4", tensor.dequantize(torch.float32))


def test_nvfp4_with_many_global_scales(tmp_path):
    """Rounding in another order than the makers' flips ties of bf16, in one tensor of about 60."""
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    for seed in range(40):
        matrix = torch.from_numpy(varied(16, 128, seed=seed)).bfloat16()
        expected = compressed(tmp_path / "m", "NVFP4A16", matrix)
        assert_rounds_to(tw.load(tmp_path / "m", "q.weight"), "nvfp4", expected)
        outer = per_tensor_amax_to_scale(matrix.abs().max())
        tensor = NVFP4Tensor.to_nvfp4(matrix, per_tensor_scale=outer)
        assert_rounds_to(through_torchao(tmp_path, tensor), "nvfp4", tensor.dequantize(torch.float))


def test_torchao_fp8_and_int8(tmp_path):
    from torchao.quantization import Float8Tensor, Int8Tensor, PerRow, PerTensor

    for granularity in PerRow(), PerTensor():
        tensor = Float8Tensor.from_hp(MATRIX, granularity=granularity)
        assert_rounds_to(through_torchao(tmp_path, tensor), "fp8_e4m3", tensor.dequantize())
    with pytest.raises(tw.Error, match="torchao's Int8Tensor"):
        through_torchao(tmp_path, Int8Tensor.from_hp(MATRIX, PerRow()))


def test_torchao_block_wise_fp8(tmp_path):
    from torchao.quantization import Float8Tensor, PerBlock

    matrix = torch.from_numpy(varied(256, 384)).bfloat16()
    for block in [128, 128], [1, 128]:
        tensor = Float8Tensor.from_hp(matrix, granularity=PerBlock(block))
        assert_rounds_to(through_torchao(tmp_path, tensor), "fp8_e4m3_b128", tensor.dequantize())
    tensor = Float8Tensor.from_hp(matrix[:192, :192].contiguous(), granularity=PerBlock([96, 96]))
    with pytest.raises(tw.Error, match="block-wise FP8 other than"):
        through_torchao(tmp_path, tensor)


def test_skipping_keeps_torchaos_tensors_readable(command):
    from torchao.prototype.safetensors import safetensors_support as support
    from torchao.quantization import Float8Tensor, Int8Tensor, PerRow

    tensors = {"a.weight": Int8Tensor.from_hp(MATRIX, PerRow())}
    tensors |= {"b.weight": Float8Tensor.from_hp(MATRIX), "c.weight": MATRIX}
    arrays, metadata = support.flatten_tensor_state_dict(tensors)
    save_file(arrays, "m", metadata)
    assert (
        command("quantize", "m", "--weights", "mxfp4", "--skip", "[ab]", "-o", "out.safetensors")[0]
        == 0
    )
    assert command("inspect", "out.safetensors")[0] == 0
    assert_rounds_to(
        tw.load("out.safetensors", "b.weight"), "fp8_e4m3", tensors["b.weight"].dequantize()
    )
    with safe_open("out.safetensors", "pt") as file:
        again, _ = support.unflatten_tensor_state_dict(file.get_tensors(), file.metadata())
    assert torch.equal(again["a.weight"].dequantize(), tensors["a.weight"].dequantize())


# Random matrices, as MLX 0.32.5, comfy-kitchen 0.2.44 and ModelOpt 0.49 quantized and decoded them.
RECORDED = Path(__file__).with_name("makers.safetensors")


@pytest.mark.parametrize(
    "layer", ["mlx_mxfp4", "mlx_mxfp8", "mlx_nvfp4", "comfy_nvfp4", "comfy_mxfp8", "modelopt_mxfp4"]
)
def test_what_other_libraries_wrote(layer):
    w = tw.load(RECORDED, f"{layer}.weight")
    assert w.format.startswith(layer.split("_")[1])
    assert_array_equal(w.dequantize(), load_file(RECORDED)[f"decoded/{layer}"])


def comfy_in_the_header(path, layers, **metadata):
    arrays = {f"model.{k}": v for k, v in load_file(RECORDED).items() if "comfy_quant" not in k}
    save_file(arrays, path, metadata | {"_quantization_metadata": json.dumps({"layers": layers})})
    return tw.load(path, "model.comfy_nvfp4.weight")


@pytest.mark.parametrize("layer", ["model.comfy_nvfp4", "comfy_nvfp4"])
def test_comfyui_marked_in_the_header(tmp_path, layer):
    w = comfy_in_the_header(tmp_path / "m", {layer: {"format": "nvfp4"}})
    assert_array_equal(w.dequantize(), load_file(RECORDED)["decoded/comfy_nvfp4"])


@pytest.mark.parametrize(
    "record, metadata, message",
    [
        (None, {}, "description.*missing"),
        ({"format": "nvfp5"}, {}, "ComfyUI's nvfp5"),
        ({"format": "nvfp4", "convrot": True}, {}, "option convrot"),
        ({"format": "nvfp4", "orig_shape": [40, 96]}, {}, "recorded shape"),
        ({"format": "nvfp4"}, {"quantization_config": '{"quant_method": "modelopt"}'}, "swizzled"),
    ],
)
def test_comfyui_records_that_cannot_be_applied(tmp_path, record, metadata, message):
    with pytest.raises(tw.Error, match=message):
        comfy_in_the_header(tmp_path / "m", {"comfy_nvfp4": record}, **metadata)


def test_the_f4_dtype(tmp_path):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    tensor = MXTensor.to_mx(MATRIX, torch.float4_e2m1fn_x2)
    elements = tensor.qdata.view(torch.float4_e2m1fn_x2)
    save_file({"q.weight": elements, "q.weight_scale": tensor.scale}, tmp_path / "m")
    assert_rounds_to(tw.load(tmp_path / "m"), "mxfp4", tensor.dequantize(torch.float32))


@pytest.mark.parametrize("location", ["input", "weight_input"])
def test_rotations_as_compressed_tensors_configures_them(tmp_path, location):
    from compressed_tensors.transform import TransformArgs, TransformConfig, TransformScheme

    place = TransformArgs(targets=["Linear"], location=location, ignore=["re:.*up$"])
    config = TransformConfig(config_groups={"r4": TransformScheme(type="hadamard", apply=[place])})
    section = {"transform_config": json.loads(config.model_dump_json())}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": section}))
    names = "mlp.up.weight", "embed_tokens.weight", "mlp.down.weight"
    save_file({name: MATRIX.clone() for name in names}, tmp_path / "m.safetensors")
    for name in names if location == "weight_input" else names[:2]:
        assert_rounds_to(tw.load(tmp_path, name), "bf16", MATRIX)
    if location == "input":
        with pytest.raises(tw.Error, match="rotation at run time"):
            tw.load(tmp_path, names[2])


def test_gpt_oss_as_transformers_decodes_it(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    torch.manual_seed(0)
    blocks = torch.randint(256, (2, 5, 90, 16), dtype=torch.uint8)
    scales = torch.randint(110, 130, (2, 5, 90), dtype=torch.uint8)
    save_file({"up_blocks": blocks, "up_scales": scales}, tmp_path / "m")
    expected = convert_moe_packed_tensors(blocks, scales)[1].T  # it gives [E, K, N]
    assert_rounds_to(tw.load(tmp_path / "m", "up", expert=1), "mxfp4", expected)


def test_shards_as_the_hub_writes_them(tmp_path):
    from huggingface_hub import save_torch_state_dict

    tensors = {f"{i}.weight": MATRIX + i for i in range(3)}
    save_torch_state_dict(tensors, tmp_path, max_shard_size=MATRIX.nbytes)
    for name, tensor in tensors.items():
        assert_rounds_to(tw.load(tmp_path / "model.safetensors.index.json", name), "bf16", tensor)


def test_torch_opens_what_we_save_and_we_refuse_what_it_pickles(tmp_path):
    tw.save(tmp_path / "m", {format: tw.quantize(MATRIX, format) for format in FORMATS})
    assert torch.equal(load_file(tmp_path / "m")["bf16"], MATRIX)
    torch.save({"w": MATRIX}, tmp_path / "m.pt")
    with pytest.raises(tw.Error, match="nothing is ever unpickled"):
        tw.load(tmp_path / "m.pt", "w")


@pytest.mark.first_tier("mxfp4-*", "mxfp8_e4m3-floor")
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("format", TORCHAO_ELEMENTS)
def test_quantizing_equals_torchaos(format, rounding):
    """Away from where torchao leaves OCP: scale byte 0, inf, and just above rceil's bounds."""
    from torchao.prototype.mx_formats.config import ScaleCalculationMode
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    random = np.random.default_rng(0)
    # Each bf16 significand is the largest of many blocks, whose elements are full of ties.
    tops = np.tile(np.arange(128, 256), 16)[:, None]
    ties = np.hstack([tops, random.integers(-128, 128, (len(tops), 31))])
    ties[:, 1:16] = ties[:, 1:16] >> random.integers(0, 7, (len(tops), 15))
    blocks = np.vstack([ties, varied(512, 32), np.zeros((2, 32))])
    values = np.float32(np.ldexp(blocks, random.integers(-90, 100, (len(blocks), 1)))).reshape(
        -1, 64
    )

    mode = ScaleCalculationMode[rounding.upper()]
    theirs = MXTensor.to_mx(torch.from_numpy(values), TORCHAO_ELEMENTS[format], scaling_mode=mode)
    ours = tw.quantize(values, format, scale_rounding=rounding)
    assert_array_equal(ours.scales.view(np.uint8), theirs.scale.view(torch.uint8))
    assert_array_equal(ours.dequantize(), theirs.dequantize(torch.float32))
