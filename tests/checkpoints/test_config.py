"""Entries of config.json, and of headers, that bear on weights."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw

ARRAYS = {
    "fp8.weight": np.ones((4, 4), ml_dtypes.float8_e4m3fn),
    "fp8.weight_scale": np.ones(4, np.float32),
    "float.weight": np.ones((4, 4), np.float32),
    "embed.weight": np.ones((4, 4), np.float32),
}
ONLINE = {"apply": [{"location": "output", "targets": ["re:fp", "Embedding"]}]}
COLUMNS = {"weight": {"qscheme": "per_channel", "ch_axis": 1}}
CASES = [
    ({"quant_method": "fp8", "activation_scheme": "dynamic"}, "", ""),
    ({"quant_method": "gptq"}, "fp8", "method gptq"),
    ({"quant_method": "bitnet"}, "fp8 float", "method bitnet"),
    ({"transform_config": {"config_groups": {"u": ONLINE}}}, "fp8 embed", "rotation"),
    (
        {"quant_method": "quark", "algo_config": [{"r1": True, "r4": False, "rotation_size": 4}]},
        "",
        "",
    ),
    ({"quant_method": "quark", "algo_config": [{"r4": True}]}, "fp8 float", "'r4'"),
    ({"quant_method": "auto-round", "hadamard_config": {"size": 32}}, "fp8 float", "hadamard"),
    ({"quant_method": "quark", "global_quant_config": COLUMNS}, "fp8", "each column"),
]


def refusals(path):
    found = {}
    with tw.open(path) as checkpoint:
        for name in checkpoint:
            try:
                checkpoint.load(name)
            except tw.Error as error:
                found[name.removesuffix(".weight")] = str(error)
    return found


@pytest.mark.parametrize("place", ["config.json", "text_config", "header"])
@pytest.mark.parametrize("section, layers, message", CASES)
def test_entries_refuse_the_layers_that_they_bear_on(command, place, section, layers, message):
    Path("m").mkdir()
    config = {"quantization_config": section}
    header = {"quantization_config": json.dumps(section)} if place == "header" else None
    save_file(ARRAYS, "m/m.safetensors", header)
    if place == "config.json":
        Path("m/Config.JSON").write_text(json.dumps(config, indent=1), "utf-8-sig", newline="\r\n")
    if place == "text_config":
        Path("m/config.json").write_text(json.dumps({"text_config": config}))
    assert (
        command("quantize", "m", "--weights", "mxfp4", "--skip", "*", "-o", "copy.safetensors")[0]
        == 0
    )
    for path in "m", "m/m.safetensors", "copy.safetensors":
        found = refusals(path)
        assert found.keys() == {*layers.split()}
        assert all(message in error for error in found.values())


def test_a_damaged_config_matters_only_to_others_files(tmp_path):
    (tmp_path / "config.json").write_text('{"quantization_config": {')
    save_file(ARRAYS, tmp_path / "theirs")
    with pytest.raises(tw.Error, match=r"config\.json is damaged"):
        tw.load(tmp_path / "theirs", "fp8.weight")
    tw.save(tmp_path / "ours", {"w": tw.quantize([[2.0]], "f16")})
    assert tw.load(tmp_path / "ours").dequantize() == 2
