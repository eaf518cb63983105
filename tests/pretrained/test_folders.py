"""`load_model` and `save_pretrained` on folders, beside transformers and compressed-tensors."""

import copy
import json
import pickle
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tilewright as tw
from tilewright.torch import QuantizedEmbedding, load_model, quantize_, sources

from support.planes import shuffled_groups, words
from support.tiny_models import (
    TOKENS,
    assert_same_logits,
    formats,
    take_dequantized,
    tiny,
    tokenizer,
)

KINDS = ["llama", "gpt_oss", "mixtral", "qwen3_moe", "phi3", "gpt2", "bert", "nomic_bert", "gemma"]
KINDS += ["llama4_text"]
UP = "model.layers.0.mlp.up_proj.weight"


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def edit(folder, change):
    state = load_file(folder / "model.safetensors")
    change(state)
    save_file(state, folder / "model.safetensors")


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", KINDS)
def test_a_float_folder_loads_as_it_is_or_rounded(kind, tmp_path):
    (original := tiny(kind)).save_pretrained(tmp_path)
    assert_same_logits(load_model(tmp_path), original, tolerance=0)
    model = load_model(tmp_path, weights="mxfp4", head="mxint8")
    assert {"mxfp4", "mxint8"} <= formats(model)
    assert_same_logits(model, take_dequantized(original, model))


@pytest.mark.first_tier("mxfp4-llama", "mxfp4-qwen3_moe")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "mxint8", "bf16"])
def test_a_swapped_model_survives_saving_and_loading(format, kind, tmp_path):
    quantize_(model := tiny(kind), format)
    model.save_pretrained(tmp_path / "first", max_shard_size=20_000)
    again = load_model(tmp_path / "first")
    assert_same_logits(again, take_dequantized(tiny(kind), model))
    assert format in formats(again) or format == "bf16"
    again.save_pretrained(tmp_path / "second")
    assert_same_logits(load_model(tmp_path / "second"), model)


@pytest.mark.exhaustive
@pytest.mark.parametrize("skip", [(), "lm_head", "model"])
def test_a_head_is_tied_on_loading_only_if_it_was_on_saving(skip, tmp_path):
    quantize_(model := tiny("llama"), "mxfp4", skip=skip)
    model.save_pretrained(tmp_path)
    again = load_model(tmp_path)
    assert config_of(tmp_path)["tie_word_embeddings"] == (skip != "model")
    assert_same_logits(again, model)
    if not skip:
        assert isinstance(again.model.embed_tokens, QuantizedEmbedding)
        assert again.model.embed_tokens.weights is again.lm_head.weights


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["llama", "phi3", "mixtral", "qwen3_moe"])
@pytest.mark.parametrize(
    "format", ["nvfp4", "mxfp4", "fp8_e4m3", "mxfp8_e4m3", "int8_row", "int4_g32"]
)
def test_plain_transformers_reads_our_folders_or_refuses_them(format, kind, tmp_path):
    tiny(kind).save_pretrained(tmp_path / "floats")
    model = load_model(tmp_path / "floats", weights=format)
    model.save_pretrained(tmp_path / "ours")
    assert_same_logits(again := load_model(tmp_path / "ours"), model)
    assert format in formats(again)
    if kind in ("mixtral", "qwen3_moe") and format in ("nvfp4", "mxfp8_e4m3"):
        with pytest.raises(RuntimeError, match="mismatched"):
            transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "ours")
        return
    assert config_of(tmp_path / "ours")["quantization_config"]["quant_method"]
    # compressed-tensors decodes 4-bit floats to bfloat16.
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "ours", dtype="bfloat16")
    assert_same_logits(theirs, model, tolerance=0.04)


@pytest.mark.first_tier("nvfp4")
@pytest.mark.parametrize("format", ["nvfp4", "fp8_e4m3"])
def test_the_embedding_that_quantize_packs_does_not_shut_transformers_out(format, tmp_path):
    quantize_(model := tiny("phi3"), format)
    model.save_pretrained(tmp_path)
    assert_same_logits(load_model(tmp_path), model)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype="bfloat16")
    assert_same_logits(theirs, model, tolerance=0.04)
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1


def test_experts_that_keep_their_floats_are_named(tmp_path):
    (model := tiny("jetmoe")).save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="experts .*input_linear.* keep floats"):
        load_model(tmp_path, weights="mxfp4")
    assert "JetMoeParallelExperts holds its experts" in str(quantize_(model, "mxfp4"))


def test_model_safetensors_wins_over_stale_shards(tmp_path):
    tiny("llama").save_pretrained(tmp_path, max_shard_size=30_000)
    (tmp_path / "consolidated.safetensors.index.json").write_text("{}")
    assert_same_logits(load_model(tmp_path), model := tiny("llama"))
    model.model.norm.weight.data *= 2
    model.save_pretrained(tmp_path / "new")
    (tmp_path / "new/model.safetensors").rename(tmp_path / "model.safetensors")
    assert_same_logits(load_model(tmp_path), model)


@pytest.mark.parametrize("size", [30_000, "1GB"])
def test_only_one_copy_of_the_weights_is_downloaded(size, tmp_path, monkeypatch):
    hub, cache = tmp_path / "hub", tmp_path / "commit"
    (model := tiny("llama")).save_pretrained(hub, max_shard_size=size)
    wanted = {file.name for file in hub.iterdir()}
    files = [SimpleNamespace(rfilename=n) for n in (*wanted, "consolidated.safetensors", "a.py")]
    cache.mkdir()
    monkeypatch.setattr(sources, "hf_hub_download", lambda _, n, **__: shutil.copy(hub / n, cache))
    monkeypatch.setattr(sources, "model_info", lambda _: SimpleNamespace(siblings=files))
    assert_same_logits(load_model("owner/name"), model)
    assert {file.name for file in cache.iterdir()} == wanted

    def offline(name):
        raise ConnectionError("no network")

    monkeypatch.setattr(sources, "model_info", offline)
    assert_same_logits(load_model("owner/name"), model)
    for file in cache.glob("*.safetensors"):
        file.unlink()
    with pytest.raises(tw.Error, match="no network"):
        load_model("owner/name")


def test_a_byte_order_mark_in_the_config_is_named(tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config_of(tmp_path)), "utf-8-sig")
    with pytest.raises(tw.Error, match="json starts with a byte order mark"):
        load_model(tmp_path)


@pytest.mark.first_tier("load", "nearest")
@pytest.mark.parametrize("way", ["load", "again", "nearest", "search", "gptq"])
def test_layers_that_vllm_joins_share_their_global_scale(way, tmp_path):
    model, fp8 = tiny("llama"), {"weights": "fp8_e4m3"} if way == "again" else {}
    model.model.layers[0].self_attn.k_proj.weight.data[0, 0] = 5.25  # 6 × 448 / 512
    model.save_pretrained(tmp_path / "floats")
    load_model(tmp_path / "floats", **fp8).save_pretrained(tmp_path / "source")
    options = {"nearest": {}, "search": {"search_scales": True}, "gptq": {"calibration": [TOKENS]}}
    if way in options:
        quantize_(model, "nvfp4", **options[way])
    else:
        model = load_model(tmp_path / "source", weights="nvfp4")
    model.save_pretrained(tmp_path / "ours")
    state = load_file(tmp_path / "ours/model.safetensors")
    found = {name.split(".")[-2]: x.item() for name, x in state.items() if "global" in name}
    assert found["q_proj"] == found["k_proj"] == found["v_proj"] == pytest.approx(512)
    assert found["gate_proj"] == found["up_proj"] and len(set(found.values())) == 4


def test_a_skipped_sibling_leaves_the_others_rounded(command):
    tiny("llama").save_pretrained("floats")
    assert (
        command("quantize", "floats", "--weights", "nvfp4", "--skip", "v_proj", "-o", "out")[0] == 0
    )
    attention = load_model("out").model.layers[0].self_attn
    q, k, v = (getattr(attention, f"{name}_proj").weights for name in "qkv")
    assert (q.format, k.format, v.format) == ("nvfp4", "nvfp4", "f32")
    assert q.planes["global_scale"] == k.planes["global_scale"]


def test_global_scales_that_vllm_would_misread_are_named(tmp_path):
    quantize_(model := tiny("llama"), "nvfp4", skip=["lm_head", "k_proj", "v_proj"])
    model.model.layers[0].self_attn.k_proj.weight.data *= 3
    quantize_(model, "nvfp4")
    with pytest.warns(UserWarning, match="vLLM will misread .*q_proj"):
        model.save_pretrained(tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize("scheme", ["W4A16", "W4A16_ASYM", "W8A8", "FP8", "NVFP4", "FP8_BLOCK"])
def test_a_folder_that_compressed_tensors_wrote(scheme, tmp_path):
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.quantization.lifecycle.forward import fake_quantize

    model, reference = (tiny("llama", hidden_size=128, intermediate_size=256) for _ in range(2))
    config = quantization.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for name, layer in model.named_modules():
        if hasattr(layer, "weight_scale"):
            for key, side in layer.named_parameters():
                if "scale" in key:  # powers of two, which every type of scale holds
                    side.data = (2.0 ** torch.randint(-6, -3, side.shape)).to(side.dtype)
                elif "zero_point" in key:
                    side.data = torch.full_like(side, 2 * ("ASYM" in scheme))
            divisor = getattr(layer, "weight_global_scale", None)
            zeros, args = (
                getattr(layer, "weight_zero_point", None),
                layer.quantization_scheme.weights,
            )
            values = fake_quantize(
                layer.weight, layer.weight_scale, zeros, args, global_scale=divisor
            )
            reference.get_submodule(name).weight.data = values
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    loaded = load_model(tmp_path)
    assert formats(loaded) - {"f32"}
    assert_same_logits(loaded, reference)


def int4_arrays(n, k, g_idx):
    """As [K, N]: codes, zero points, scales, and the values that they stand for."""
    codes, zeros = torch.randint(16, (k, n)).numpy(), torch.randint(1, 16, (k // 32, n)).numpy()
    scales = (torch.rand(k // 32, n) / 40).half().numpy()
    return codes, zeros, scales, (codes - zeros[g_idx]) * scales[g_idx]


def gptq_layer(n, k):
    codes, zeros, scales, values = int4_arrays(n, k, g_idx := np.int32(shuffled_groups(k, 32)))
    arrays = {"qweight": words(codes, 0), "qzeros": words(zeros - 1, 1), "scales": scales}
    return arrays | {"g_idx": g_idx, "bias": np.zeros(n, np.float16)}, values.T


def awq_layer(n, k):
    codes, zeros, scales, values = int4_arrays(n, k, np.arange(k) // 32)
    order = (
        np.arange(n).reshape(-1, 4, 2).swapaxes(1, 2).ravel()
    )  # the even four of each eight first
    arrays = {"qweight": words(codes[:, order], 1), "qzeros": words(zeros[:, order], 1)}
    return arrays | {"scales": scales}, values.T


def block_fp8_layer(n, k):
    codes, scales = (
        torch.randn(n, k).to(torch.float8_e4m3fn),
        torch.rand(-(-n // 128), k // 128) / 9,
    )
    values = codes.float() * scales.repeat_interleave(128, 0)[:n].repeat_interleave(128, 1)
    return {"weight": codes, "weight_scale_inv": scales}, values


LAYOUTS = {
    "gptq": (gptq_layer, {"bits": 4, "group_size": 32, "desc_act": True, "sym": False}),
    "awq": (awq_layer, {"bits": 4, "group_size": 32, "version": "gemm", "zero_point": True}),
    "fp8": (block_fp8_layer, {"weight_block_size": [128, 128], "fmt": "e4m3"}),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["llama", "mixtral"])
@pytest.mark.parametrize("method", LAYOUTS)
def test_whole_models_in_other_makers_layouts(method, kind, tmp_path):
    make_layer, fields = LAYOUTS[method]
    model, decoded = tiny(kind, hidden_size=128, intermediate_size=256), {}
    model.save_pretrained(tmp_path / "floats")
    model.config.quantization_config = {"quant_method": method, **fields}
    model.save_pretrained(tmp_path / "packed")

    def pack(state):
        for name in [name for name in state if re.search(r"(_proj|\.w\d)\.weight", name)]:
            arrays, values = make_layer(*state.pop(name).shape)
            decoded[name] = torch.as_tensor(values).float().contiguous()
            for leaf, array in arrays.items():
                state[name.removesuffix("weight") + leaf] = torch.as_tensor(array).contiguous()

    edit(tmp_path / "packed", pack)
    edit(tmp_path / "floats", lambda state: state.update(decoded))
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "floats")
    assert_same_logits(loaded := load_model(tmp_path / "packed"), reference)
    assert formats(loaded) - {"f32"}
    loaded.save_pretrained(tmp_path / "again")
    assert_same_logits(load_model(tmp_path / "again"), reference)


@pytest.mark.exhaustive
def test_gpt_oss_as_its_makers_store_it(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    reference = tiny("gpt_oss")
    reference.config.quantization_config = {"quant_method": "mxfp4"}
    reference.save_pretrained(tmp_path)

    def pack(state):
        for name in [name for name in state if name.endswith("_proj")]:
            experts, k, n = state.pop(name).shape
            blocks = torch.randint(256, (experts, n, k // 32, 16), dtype=torch.uint8)
            scales = torch.randint(120, 123, (experts, n, k // 32), dtype=torch.uint8)
            state |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            reference.get_parameter(name).data = convert_moe_packed_tensors(blocks, scales).float()

    edit(tmp_path, pack)
    model = load_model(tmp_path)
    assert formats(model) == {"mxfp4", "f32"}
    assert_same_logits(model, reference)

    model.save_pretrained(tmp_path / "again")
    before, after = (
        load_file(each / "model.safetensors") for each in (tmp_path, tmp_path / "again")
    )
    torch.testing.assert_close(after, before, rtol=0, atol=0)


@pytest.mark.parametrize("skip", [(), "lm_head"])
def test_plain_transformers_reads_our_gpt_oss(skip, tmp_path):
    quantize_(model := tiny("gpt_oss"), "mxfp4", skip=skip)
    model.save_pretrained(tmp_path)
    options = {"quantization_config": transformers.Mxfp4Config(dequantize=True)}
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **options)
    assert_same_logits(theirs.float(), model)
    assert_same_logits(again := load_model(tmp_path, weights="mxfp4"), model)
    assert again.model.layers[0].self_attn.q_proj.weights.format == "mxfp4"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop(UP), f"lacks .*{UP}"),
        (lambda state: state.pop("model.embed_tokens.weight"), "lacks .*embed_tokens"),
        (lambda state: state.update({"lm_head.bias": torch.ones(96)}), "not use: 'lm_head.bias'"),
        (lambda state: state.update(spare=torch.ones(3)), "does not use: 'spare'"),
        (lambda state: state.update({UP: state[UP][1:].clone()}), rf"{UP}' must be \[96, 64\]"),
        (lambda state: state.update({UP: state[UP].to(torch.int8)}), UP),
        (lambda state: state.update({f"{UP}.absmax": torch.ones(3)}), f"{UP}' .* cannot be read"),
    ],
)
def test_a_wrong_tensor_is_named(change, message, tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    edit(tmp_path, change)
    with pytest.raises(tw.Error, match=message):
        load_model(tmp_path)


@pytest.mark.parametrize("lost", [".3.w1.", ".3.w"])
def test_a_lost_expert_is_an_error(lost, tmp_path):
    tiny("mixtral").save_pretrained(tmp_path)
    edit(tmp_path, lambda state: [state.pop(name) for name in list(state) if lost in name])
    with pytest.raises(tw.Error, match="experts"):
        load_model(tmp_path)


@pytest.mark.parametrize("fields", [{"model_type": "theirs"}, {"architectures": ["Theirs"]}, {}])
def test_a_checkpoints_code_is_never_run(fields, tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    (tmp_path / "theirs.py").write_text("raise SystemExit('it ran')")
    code = {"auto_map": {"AutoConfig": "theirs.Config", "AutoModelForCausalLM": "theirs.Theirs"}}
    (tmp_path / "config.json").write_text(json.dumps(config_of(tmp_path) | code | fields))
    if fields:
        with pytest.raises(tw.Error, match="never run"):
            load_model(tmp_path)
    else:
        assert type(load_model(tmp_path)) is transformers.LlamaForCausalLM


def test_what_is_no_model_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for name, message in {"absent": "there is no", "": "no config", "file": "not a GGUF"}.items():
        with pytest.raises(tw.Error, match=message):
            load_model(tmp_path / name)


def test_a_failed_save_leaves_what_was_there(tmp_path, monkeypatch):
    quantize_(model := tiny("llama"), "mxfp4")
    model.save_pretrained(tmp_path / "old")
    before = {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")}

    def fail(*_, **__):
        raise OSError("the disk is full")

    monkeypatch.setattr("transformers.modeling_utils.safe_save_file", fail)
    for name in "old", "new":
        with pytest.raises(tw.Error, match="the disk is full"):
            model.save_pretrained(tmp_path / name)
    assert {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")} == before


def test_saving_again_drops_old_shards_and_keeps_other_files(tmp_path):
    source, folder = tmp_path / "floats", tmp_path / "ours"
    tiny("llama").save_pretrained(source)
    tokenizer().save_pretrained(source)
    model = load_model(source, weights="mxfp4")
    model.save_pretrained(folder, max_shard_size=10_000)
    (folder / "notes").touch()
    model.save_pretrained(folder)
    assert {f.name for f in folder.iterdir()} == {f.name for f in source.iterdir()} | {"notes"}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_saves_its_own_weights(clone, tmp_path):
    quantize_(model := tiny("llama"), "mxfp4")
    other = clone(model)
    other.model.norm.weight.data *= 2
    other.save_pretrained(tmp_path)
    assert_same_logits(load_model(tmp_path), other)
