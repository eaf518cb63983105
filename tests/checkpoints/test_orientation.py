"""Matrices that are stored [K, N] load as [N, K]. The models' own layers say what is right."""

import json

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import tilewright as tw

from support.float64 import normal

SIZES = {"vocab_size": 32, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def saved_model(folder, type, **sizes):
    from transformers import AutoConfig, AutoModel

    model = AutoModel.from_config(AutoConfig.for_model(type, **SIZES, **sizes))
    model.save_pretrained(folder, max_shard_size=1000, save_original_format=False)
    return model


@pytest.mark.parametrize("has_config", [True, False])
@pytest.mark.parametrize("type", ["gpt2", "gpt_neo"])
def test_conv1d_and_linear_layers_of_the_same_names(command, tmp_path, type, has_config):
    sizes = {"attention_types": [[["global"], 1]]} if type == "gpt_neo" else {}
    model = saved_model("m", type, max_position_embeddings=8, **sizes)
    if not has_config:
        (tmp_path / "m/config.json").unlink()
    assert (
        command("quantize", "m", "--weights", "f32", "--skip", "mlp", "-o", "out.safetensors")[0]
        == 0
    )
    layers = {name: layer for name, layer in model.named_modules() if ".c_" in name}
    assert len(layers) >= 2
    for name, layer in layers.items():
        for path in "m", "out.safetensors":
            w = tw.load(path, f"{name}.weight")
            assert_array_equal(w.dequantize().T, layer(torch.eye(w.shape[1])).detach())


@pytest.mark.parametrize("has_config", [True, False])
@pytest.mark.parametrize("type, is_transposed", [("gpt_oss", True), ("mixtral", False)])
def test_square_stacks(command, tmp_path, type, is_transposed, has_config):
    sizes = {"num_local_experts": 2, "num_key_value_heads": 2, "head_dim": 16}
    model = saved_model("m", type, intermediate_size=32, num_experts_per_tok=1, **sizes)
    if not has_config:
        (tmp_path / "m/config.json").unlink()
    assert command("quantize", "m", "--weights", "mxfp4", "-o", "out.safetensors")[0] == 0
    for leaf in "gate_up_proj", "down_proj":
        stored = model.get_parameter(name := f"layers.0.mlp.experts.{leaf}")[1].detach()
        expected = stored.T if is_transposed else stored
        assert_array_equal(tw.load("m", name, expert=1).dequantize(), expected)
        along_k = tw.quantize(expected, "mxfp4").dequantize()
        assert_array_equal(tw.load("out.safetensors", name, expert=1).dequantize(), along_k)


@pytest.mark.parametrize(
    "name, shape, others, config, is_transposed",
    [
        ("e.down_proj", (2, 4, 4), {}, {"text_config": {"model_type": "llama4_text"}}, True),
        ("e.down_proj", (2, 4, 4), {}, {"model_type": "mixtral"}, False),
        ("e.down_proj", (2, 4, 6), {}, {"model_type": "new", "hidden_size": 6}, True),
        ("e.gate_up_proj", (2, 4, 6), {}, {"model_type": "new", "hidden_size": 6}, False),
        ("e.down_proj", (2, 4, 6), {"e.down_proj_bias": (2, 6)}, {}, True),
        ("e.down_proj", (2, 4, 6), {"e.up_proj": (2, 6, 4)}, {}, False),
        ("e.down_proj", (2, 4, 6), {}, {}, None),
        ("h.c_proj.weight", (4, 4), {}, {"model_type": "gpt2"}, True),
        ("h.c_proj.weight", (4, 4), {"h.c_attn.weight": (12, 4)}, {"model_type": "gpt2"}, False),
        ("h.c_proj.weight", (4, 4), {}, {}, None),
        ("dense.kernel", (4, 6), {}, {}, True),
    ],
)
def test_what_tells(tmp_path, name, shape, others, config, is_transposed):
    (tmp_path / "config.json").write_text(json.dumps(config))
    arrays = {key: normal(*sizes) for key, sizes in (others | {name: shape}).items()}
    save_file(arrays, tmp_path / "m")
    expert, stored = (1, arrays[name][1]) if len(shape) == 3 else (None, arrays[name])
    if is_transposed is None:
        with pytest.raises(tw.Error, match=r"may be \[K, N\]"):
            tw.load(tmp_path / "m", name, expert=expert)
    else:
        w = tw.load(tmp_path / "m", name, expert=expert)
        assert_array_equal(w.dequantize(), stored.T if is_transposed else stored)


def test_quantized_stacks_of_a_transposed_model(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama4"}')
    elements, scales = normal(2, 32, 32).astype(ml_dtypes.float8_e4m3fn), normal(2, 1, 32)

    def load(scales):
        save_file({"e.down_proj": elements, "e.down_proj_scale": scales}, tmp_path / "m")
        return tw.load(tmp_path / "m", "e.down_proj", expert=1)

    assert_array_equal(load(scales).dequantize(), (np.float32(elements) * scales)[1].T)
    with pytest.raises(tw.Error, match="scales do not match"):
        load(scales.reshape(2, 32, 1))
    with pytest.raises(tw.Error, match="blocks along N"):
        load(np.ones((2, 32, 1), np.uint8))


def test_gemmas_projection_of_images(tmp_path):
    save_file({"projector.mm_input_projection_weight": (w := normal(3, 5))}, tmp_path / "m")
    assert_array_equal(tw.load(tmp_path / "m").dequantize(), w.T)


@pytest.mark.parametrize(
    "packed, type, is_transposed",
    [
        ({"qweight": np.zeros((4, 96), np.int32)}, "gpt_bigcode", False),
        ({"qweight": np.zeros((32, 12), np.int32)}, "gpt_bigcode", False),
        ({"weight": np.zeros((1536, 1), np.uint8), "weight.absmax": normal(48)}, "gpt2", True),
    ],
    ids=["GPTQ", "AWQ", "bitsandbytes"],
)
def test_a_neighbour_that_its_maker_reshaped_is_no_clue(tmp_path, packed, type, is_transposed):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": type}))
    stored = normal(32, 32)
    arrays = {f"h.c_attn.{leaf}": array for leaf, array in (packed | {"bias": normal(96)}).items()}
    save_file(arrays | {"h.c_proj.weight": stored}, tmp_path / "m")
    w = tw.load(tmp_path / "m", "h.c_proj.weight")
    assert_array_equal(w.dequantize(), stored.T if is_transposed else stored)
