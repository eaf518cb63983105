import re
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import tilewright as tw

from support.float64 import assert_matches, normal, varied

MATRIX = varied(19, 70).astype(ml_dtypes.bfloat16)
CARRIED = {
    "lm_head.weight": normal(5, 70),
    "norm.weight": normal(70).astype(np.float16),
    "conv.weight": normal(4, 5, 3),
    "experts.up_bias": normal(2, 5),
    "ids": np.arange(6).reshape(1, 6),
    "mask": np.array([True, False, True]),
    "step": np.array(3.0),
    "nothing": normal(0, 4),
}
MODEL = CARRIED | {
    "layers.10.weight": MATRIX,
    "layers.2.weight": MATRIX,
    "experts.down": varied(2, 5, 40),
    "experts.up_blocks": np.random.default_rng(0).integers(0, 256, (2, 5, 3, 16), np.uint8),
    "experts.up_scales": np.full((2, 5, 3), 120, np.uint8),
}
GPTQ = {"q.qweight": np.ones((8, 4), np.int32), "q.scales": np.ones((1, 4), np.float16)}


def files():
    return [path.name for path in Path().iterdir()]


@pytest.fixture
def tilewright(command):
    save_file(MODEL, "m")
    return lambda line: command(*line.split())


def test_inspect(tilewright):
    save_file(MODEL | GPTQ | {"\x1b[2J[red]": normal(1)}, "m")
    status, out, _ = tilewright("inspect m")
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in out.splitlines()}
    assert status == 0
    assert rows["experts.up"] == "2x5x96 mxfp4 510 B"
    assert rows["layers.2.weight"] == "19x70 bf16 2.7 kB"
    assert rows["step"] == "scalar f64 8 B"
    assert rows["q.weight"] == "? GPTQ without its config 136 B not supported"
    assert out.index("layers.2.") < out.index("layers.10.")
    assert "_scales" not in out and "\x1b" not in out and "[red]" in out


def test_inspect_lists_a_damaged_checkpoint_and_fails(tilewright):
    save_file({name: MODEL[name] for name in ("experts.up_blocks", "ids")}, "m")
    status, out, err = tilewright("inspect m")
    assert (status, "ids" in out, "scales are missing" in err) == (2, True, True)


def test_linear_on_one_expert(tilewright):
    np.save("x.npy", x := normal(2, 96))
    for flags in "", "--emulate":
        assert (
            tilewright(f"linear x.npy m --tensor experts.up --expert 1 --verify -o y {flags}")[0]
            == 0
        )
        assert_matches(np.load("y"), x, tw.load("m", "experts.up", expert=1))


@pytest.mark.parametrize(
    "format", ["mxfp4", "nvfp4", "fp8_e5m2", "f16", "int4_g32", "int8_row", "fp8_e4m3_b128"]
)
def test_quantize(tilewright, format):
    status, out, err = tilewright(f"quantize m --weights {format} --skip lm_head -o out")
    assert (status, err) == (0, "")
    for name, expert in ("layers.2.weight", None), ("experts.down", 1), ("experts.up", 1):
        expected = tw.quantize(tw.load("m", name, expert=expert).dequantize(), format)
        w = tw.load("out", name, expert=expert)
        assert w.format == format
        assert_array_equal(w.dequantize(), expected.dequantize())
    written = load_file("out")
    for name, array in CARRIED.items():
        assert_array_equal(written[name], array, strict=True)
    exact = MATRIX.astype(float)
    error = np.linalg.norm(tw.load("out", "layers.2.weight").dequantize() - exact)
    shown = re.search(rf"layers.2.weight +19x70 +bf16 +{format} +(\S+)", out)[1]
    assert float(shown) == pytest.approx(error / np.linalg.norm(exact), 0.01)


LINEAR = [
    *("layers.0.mlp.gate_proj.weight", "blk.0.ffn_gate.weight", "attention.self.query.weight"),
    *("layer.0.output.dense.weight", "attn.in_proj_weight", "layers.0.attention.wo.weight"),
    *("mlp.shared_expert.up_proj.weight", "ffn.gate.weight", "ffn.up.weight", "mine"),
    *("layers.0.pwconv1.weight", "electra.embeddings_project.weight", "blocks.0.proj_out.weight"),
]
NOT_LINEAR = [
    *("model.embed_tokens.weight", "token_embd.weight", "wte.weight", "wpe.weight", "pos_embed"),
    *("shared.weight", "embeddings.position_embeddings.weight", "relative_attention_bias.weight"),
    *("mlp.gate.weight", "mlp.router.weight", "router.layer.weight", "blk.0.ffn_gate_inp.weight"),
    *("mixer.A_log", "blk.0.ssm_a", "blk.0.ssm_conv1d.weight", "attn.q_norm.weight", "rope.cos"),
    *("lm_head.weight", "output.weight", "mlm.head.decoder.weight", "vocab_projector.weight"),
    *("proj_out.weight", "decoder.weight", "no_object_pointer", "norm.shift.weight"),
]


def test_only_linear_layers_take_the_format(tilewright):
    def quantized(options):
        assert tilewright(f"quantize m --weights mxfp4 {options} -o out")[0] == 0
        with tw.open("out") as out:
            kept = [name for name in out if out.load(name).format == "bf16"]
            assert all(out.load(name).elements.tobytes() == MATRIX.tobytes() for name in kept)
            return {*out} - {*kept}

    save_file(dict.fromkeys(LINEAR + NOT_LINEAR, MATRIX), "m")
    assert quantized("") == {*LINEAR}
    chosen = quantized("--include lm_head --include w?e --skip wpe")
    assert chosen == {*LINEAR, "lm_head.weight", "wte.weight"}


def test_skipped_tensors_keep_their_values_even_if_we_cannot_read_them(tilewright):
    save_file(MODEL | GPTQ, "m")
    status, _, err = tilewright("quantize m --weights nvfp4 -o out")
    assert (status, "GPTQ" in err, files()) == (2, True, ["m"])
    status, _, err = tilewright("quantize m --weights nvfp4 --skip q.* --skip up --skip z -o out")
    assert (status, err) == (0, "warning: --skip 'z' matches no tensor\n")
    assert_array_equal(load_file("out")["q.qweight"], GPTQ["q.qweight"])
    before, after = (tw.load(path, "experts.up", expert=0) for path in ("m", "out"))
    assert_array_equal(after.dequantize(), before.dequantize())


@pytest.mark.parametrize(
    "line, message",
    [
        ("m --weights fp5 -o out", "unknown format"),
        ("m --weights mxfp4 -o m", "the checkpoint itself"),
        ("m --weights mxfp4 -o -", "must name a file"),
        ("m --weights mxfp4 -o absent/out", "cannot write"),
        ("m --weights mxfp4 -o .", "cannot write"),
        ("absent --weights mxfp4 -o out", "cannot read"),
    ],
)
def test_quantize_refusals(tilewright, line, message):
    before = Path("m").read_bytes()
    status, _, err = tilewright(f"quantize {line}")
    assert (status, message in err, files()) == (2, True, ["m"])
    assert Path("m").read_bytes() == before


def test_a_terminal_shows_progress(tilewright, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "100%" in tilewright("quantize m --weights mxfp4 -o out")[2]


def test_quantize_holds_one_matrix_at_a_time(tilewright):
    save_file({f"w{i}": np.ones((64, 1024), np.float32) for i in range(64)}, "m")
    tilewright("quantize --help")  # imports take memory too
    tracemalloc.start()
    assert tilewright("quantize m --weights bf16 -o out")[0] == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("out").stat().st_size / 2
