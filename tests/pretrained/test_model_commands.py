"""`tilewright generate`, `tilewright quantize -o FOLDER`, and the example for two processes."""

import re
import sys
from pathlib import Path

import pytest
import torch

import tilewright as tw
from tilewright.torch import load_model

from support.oracles import ROOT, run
from support.tiny_models import WORDS, formats, tiny, tokenizer


@pytest.fixture
def floats(command):
    (model := tiny("llama", tie_word_embeddings=False)).save_pretrained("floats")
    tokenizer().save_pretrained("floats")
    return model


@pytest.mark.exhaustive
def test_generate_streams_what_transformers_gives(command, floats):
    status, out, err = command("generate", "floats", "w5 w9", "--weights", "mxfp4", "--tokens", 5)
    model = load_model("floats", weights="mxfp4", activations="mxint8", head="mxint8")
    expected = model.generate(torch.tensor([[5, 9]]), max_new_tokens=5)[0, 2:]
    assert (status, out) == (0, tokenizer().decode(expected) + "\n")
    assert re.search(r"prompt: 2 tokens, [\d.]+ tokens/s; decoding: 4 tokens, [\d.]+ tokens/s", err)


def test_quantize_writes_a_whole_folder(command, floats):
    options = "--weights", "mxfp4", "--skip", "mlp.up_proj", "--skip", "absent"
    status, out, err = command("quantize", "floats", *options, "-o", "ours")
    assert status == 0 and "compressed-tensors" in out
    assert re.findall("warning: --skip (.*) matches", err) == ["'absent'"]
    mlp = load_model("ours").model.layers[0].mlp
    assert (mlp.up_proj.weights.format, mlp.down_proj.weights.format) == ("f32", "mxfp4")
    assert command("generate", "ours", "w5", "--tokens", 1, "--activations", "none")[0] == 0
    assert command("quantize", "floats", *options, "-o", "ours.safetensors")[0] == 0
    assert Path("ours.safetensors").is_file()


def test_an_included_embedding_stays_packed(command, floats):
    command("quantize", "floats", "--weights", "fp8_e4m3", "--include", "embed*", "-o", "ours")
    assert load_model("ours").model.embed_tokens.weights.format == "fp8_e4m3"


@pytest.mark.exhaustive
def test_calibration_brings_the_logits_closer(command, floats):
    tokens = torch.randint(3, 96, (1, 600))
    Path("text").write_text(" ".join(WORDS[token] for token in tokens[0]))
    errors = {}
    for name, options in {"nearest": [], "gptq": ["--calibration", "text"]}.items():
        assert command("quantize", "floats", "--weights", "mxfp4", *options, "-o", name)[0] == 0
        model = load_model(name)
        assert formats(model) == {"mxfp4", "f32"}
        errors[name] = (model(tokens).logits - floats(tokens).logits).norm()
    assert errors["gptq"] < errors["nearest"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("generate absent w5", "there is no absent"),
        ("generate floats w5 --weights fp3", "fp3"),
        ("generate floats " + ",".join(["w5"] * 1500), "must have from 1 to 2047"),
        ("quantize floats --weights mxfp4 -o floats", "not empty"),
        ("quantize floats --weights mxfp4 --calibration absent -o out", "absent"),
        ("quantize floats --weights mxfp4 --calibration text -o out.safetensors", "a folder"),
    ],
    ids=range(6),
)
def test_bad_input_is_explained(command, floats, line, message):
    status, out, err = command(*line.split())
    assert (status, out) == (2, "") and message in err
    assert [path.name for path in Path().iterdir()] == ["floats"]


@pytest.mark.exhaustive
def test_two_processes_get_the_one_process_result():
    out = run(sys.executable, ROOT / "examples/two_processes.py")
    errors = dict(re.findall(r"(\w+): (\S+) from", out))
    assert errors.keys() == {"MLP", "experts"}
    assert max(map(float, errors.values())) < 1e-5


def test_a_byte_order_mark_is_no_calibration_text(command, floats):
    Path("text").write_bytes(b"\xef\xbb\xbf\r\n")
    options = "--weights", "mxfp4", "--calibration", "text"
    status, _, err = command("quantize", "floats", *options, "-o", "ours")
    assert status != 0 and "holds no text" in err


def test_saving_keeps_the_other_files_of_a_folder(floats):
    floats.save_pretrained("ours", max_shard_size=50_000)
    others = "model.fp16.safetensors", "model_backup.safetensors", "tokenizer.json", "vocab.txt"
    for name in others:
        Path("ours", name).write_text("mine")
    load_model("floats", weights="mxfp4").save_pretrained("ours")
    assert {Path("ours", name).read_text() for name in others} == {"mine"}
    assert not [*Path("ours").glob("model-*"), *Path("ours").glob("*.index.json")]
    assert formats(load_model("ours")) == {"mxfp4", "f32"}


def test_a_name_that_the_system_refuses_is_an_error():
    with pytest.raises(tw.Error, match="too long"):
        load_model("x" * 300)
