"""`benchmarks/whole_models.py`, on tiny models. llama.cpp is skipped if it is not installed."""

import sys
from functools import partial

import pytest
import whole_models

from tilewright.torch import load_model

from peers import ggml, models
from peers.llama import write_gguf
from support.tiny_models import assert_same_logits, formats, tiny

pytestmark = pytest.mark.exhaustive


def config_of(kind):
    return tiny(kind, num_hidden_layers=2, head_dim=32, initializer_range=0.1).config


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_the_peers_file_has_our_values(kind, tmp_path):
    if kind == "llama":
        model = models.quantized(config_of(kind))
    else:
        models.write_checkpoint(config_of(kind), tmp_path)
        model = models.loaded(tmp_path)
    write_gguf(model, tmp_path / "m.gguf")
    again = load_model(tmp_path / "m.gguf", activations="mxint8")
    assert {"mxfp4", "int8_g32"} <= formats(again)
    assert_same_logits(again, model, tolerance=1e-3)


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_llama_cpp_gives_our_logits(kind, monkeypatch, capsys):
    pytest.importorskip("llama_cpp")
    chosen = models.Model(partial(config_of, kind), 1, 1, is_loaded=kind == "gpt_oss")
    monkeypatch.setitem(models.MODELS, kind, chosen)
    assert whole_models.main(["--models", kind, "--rounds", "1", "--threads", "1"]) == 0
    assert "decoding" in capsys.readouterr().out


def test_a_missing_peer_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    monkeypatch.setattr(ggml, "library", ggml.library.__wrapped__)
    assert whole_models.main([]) == 2
    assert "pip install llama-cpp-python" in capsys.readouterr().err
