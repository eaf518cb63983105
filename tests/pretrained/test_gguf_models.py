"""`load_model` on files that the gguf package writes, laid out as llama.cpp's converter does."""

import gguf
import pytest
import torch

import tilewright as tw
from tilewright.torch import load_model

from support.tiny_models import assert_same_logits, formats, tiny

TYPES = gguf.GGMLQuantizationType
ARCHITECTURES = {"mixtral": "llama", "qwen3_moe": "qwen3moe", "gpt_oss": "gpt-oss"}
VOCABULARY = [*map(chr, range(33, 127)), "ab", "Ġ"]
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 1e4, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}


def describe(writer, model):
    config = model.config
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_feed_forward_length(96)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(VOCABULARY)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(VOCABULARY))
    writer.add_token_merges(["a b"])
    if config.model_type == "gpt2":
        return
    rope = config.rope_parameters
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if head := getattr(config, "head_dim", None):
        writer.add_key_length(head)
    if experts := getattr(config, "num_local_experts", None):
        writer.add_expert_count(experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(getattr(config, "moe_intermediate_size", 96))
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "llama3":
        unscaled = rope["rope_theta"] ** -(torch.arange(0, head, 2) / head)
        writer.add_tensor("rope_freqs.weight", (unscaled / model.model.rotary_emb.inv_freq).numpy())


def views(model, architecture):
    """Each tensor of the file, as a view of the model's parameter."""
    number = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}[architecture]
    names = gguf.get_tensor_name_map(number, 1)
    for name, parameter in model.named_parameters():
        value, leaf = parameter.data, "bias" if name.endswith("bias") else "weight"
        if (".c_" in name and leaf == "weight") or (architecture == "gpt-oss" and value.ndim == 3):
            value = value.mT
        if "experts.gate_up" in name:
            is_interleaved = architecture == "gpt-oss"
            gate, up = (value[:, ::2], value[:, 1::2]) if is_interleaved else value.chunk(2, 1)
            yield from {
                f"blk.0.ffn_gate_exps.{leaf}": gate,
                f"blk.0.ffn_up_exps.{leaf}": up,
            }.items()
        elif "experts.down" in name:
            yield f"blk.0.ffn_down_exps.{leaf}", value
        else:
            yield f"{names.get_name(name.removesuffix(f'.{leaf}'))}.{leaf}", value


def write(path, model, type, without=None):
    """Leaves the model with the values that the gguf package decodes."""
    architecture = ARCHITECTURES.get(model.config.model_type, model.config.model_type)
    writer = gguf.GGUFWriter(path, architecture)
    describe(writer, model)
    for name, value in views(model, architecture):
        is_packed = value.ndim > 1 and name.endswith("weight") and "gate_inp" not in name
        held = type if is_packed else TYPES.F32
        data = gguf.quantize(value.contiguous().numpy(), held)
        value[...] = torch.from_numpy(gguf.dequantize(data, held))
        if architecture == "llama" and ("attn_q." in name or "attn_k." in name):
            data = data.reshape(-1, 2, 8, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        if name != without:
            writer.add_tensor(name, data, raw_dtype=held)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.first_tier("MXFP4-*mixtral")
@pytest.mark.parametrize(
    "kind", ["llama", "mixtral", "qwen2", "qwen3", "qwen3_moe", "phi3", "gpt2", "gpt_oss"]
)
@pytest.mark.parametrize("type", ["MXFP4", "Q4_0", "Q5_1", "F16"])
def test_a_gguf_file_gives_its_models_logits(type, kind, tmp_path):
    reference = tiny(kind)
    model = load_model(write(tmp_path / "m.gguf", reference, TYPES[type]))
    assert model.__class__ is reference.__class__
    assert len(formats(model)) == (type != "F16")
    assert_same_logits(model, reference)
    model.save_pretrained(tmp_path / "again")
    assert_same_logits(load_model(tmp_path / "again"), reference)


def test_llama_3s_frequencies_are_kept(tmp_path):
    reference = tiny("llama", rope_parameters=LLAMA_3)
    model = load_model(write(tmp_path / "m.gguf", reference, TYPES.MXFP4))
    model.save_pretrained(tmp_path / "again")
    for each in model, load_model(tmp_path / "again"):
        assert_same_logits(each, reference)


def test_a_gguf_file_that_lacks_a_tensor_is_refused(tmp_path):
    file = write(tmp_path / "m.gguf", tiny("llama"), TYPES.Q8_0, without="blk.0.attn_k.weight")
    with pytest.raises(tw.Error, match=r"lacks .*k_proj"):
        load_model(file)


@pytest.mark.exhaustive
def test_the_commands_use_a_gguf_files_tokenizer(command, tmp_path):
    write(tmp_path / "m.gguf", reference := tiny("qwen2", tie_word_embeddings=False), TYPES.MXFP4)
    tokens = reference.generate(torch.tensor([[94, 66]]), max_new_tokens=3)[0, 2:]
    expected = "".join(VOCABULARY[token] for token in tokens).replace("Ġ", " ") + "\n"
    assert command("quantize", "m.gguf", "--weights", "mxfp4", "-o", "ours")[0] == 0
    for model in "m.gguf", "ours":
        status, out, _ = command("generate", model, "abc", "--tokens", 3, "--activations", "none")
        assert (status, out) == (0, expected)
