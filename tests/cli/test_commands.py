import io
import os
import re
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw
from tilewright.api import linear as api
from tilewright.cli import measure
from tilewright.targets.catalog import TARGETS

from support.float64 import assert_matches, normal

X, W = normal(2, 3, 70), normal(19, 70).astype(ml_dtypes.bfloat16)


@pytest.fixture
def tilewright(command):
    """Runs the command in a folder that holds x.npy and m.safetensors."""
    np.save("x.npy", X)
    save_file({"up": W, "down": W.T.copy()}, "m.safetensors")
    return lambda line: command(*line.split())


def test_version(tilewright):
    assert tilewright("--version") == (0, f"tilewright {tw.__version__}\n", "")


def test_help_names_every_target_and_gives_switches_no_value(tilewright):
    status, out, _ = tilewright("kernel --help")
    assert status == 0
    assert set(TARGETS) <= set(re.findall(r"\w+", out))
    assert re.search(r"--bias +Take a bias", out)


def test_linear(tilewright):
    status, out, _ = tilewright(
        "linear x.npy m.safetensors --tensor up --weights mxfp4 --verify -o y"
    )
    assert status == 0
    assert "matches float64" in out
    assert_matches(np.load("y"), X, tw.quantize(W, "mxfp4"))


def test_linear_prints_its_result(tilewright):
    np.save("a.npy", np.int8([[1, 2]]))
    status, out, _ = tilewright("linear a.npy a.npy --verify")
    assert status == 0
    assert "[[5]]" in out


def test_verify_allows_for_rounded_activations(tilewright):
    assert tilewright("linear x.npy m.safetensors --tensor up --activations nvfp4 --verify")[0] == 0


def test_a_wrong_result_exits_with_1(tilewright, monkeypatch):
    def slightly_off(*arguments, right=api.linear, **options):
        y = right(*arguments, **options)
        y *= 1.001
        return y

    monkeypatch.setattr(api, "linear", slightly_off)
    monkeypatch.setattr(measure, "linear", slightly_off)
    status, out, _ = tilewright("linear x.npy m.safetensors --tensor up --verify")
    assert (status, "differs from float64" in out) == (1, True)
    status, out, _ = tilewright("bench --shape 2x16x32 --weights f32 --rounds 1")
    assert (status, "WRONG" in out) == (1, True)


@pytest.mark.parametrize(
    "line, message",
    [
        ("linear absent.npy m.safetensors --tensor up", "cannot read absent.npy"),
        ("linear m.safetensors m.safetensors --tensor up", "not a .npy file"),
        ("linear x.npy m.safetensors", "name one"),
        ("linear x.npy m.safetensors --tensor down", "x needs shape"),
        ("linear x.npy m.safetensors --tensor up --weights fp5", "unknown format"),
        ("kernel --weights mxfp4 --shape 4x4", "MxNxK"),
        ("kernel --weights mxfp4 --emit exe", "unknown kind"),
        ("kernel --weights mxfp4 --target z80", "unknown target"),
    ],
)
def test_bad_input_exits_with_2_and_keeps_the_output(tilewright, line, message):
    Path("kept").write_text("before")
    status, out, err = tilewright(f"{line} -o kept")
    assert (status, out, Path("kept").read_text()) == (2, "", "before")
    assert err.startswith("error: ")
    assert message in err


def test_kernel(tilewright):
    expected = tw.kernel("host", weights="f16", shape=(1, 2, 3), bias=True, name="f").emit("mlir")
    command = "kernel --target HOST --weights F16 --shape 1X2X3 --bias --name f --emit mlir"
    assert tilewright(command) == (0, expected, "")


@pytest.mark.parametrize("path", ["absent/k.h", "loop"])
def test_output_that_cannot_be_written(tilewright, path):
    Path("loop").symlink_to("loop")
    status, _, err = tilewright(f"kernel --weights f32 --emit header -o {path}")
    assert (status, f"cannot write {path}" in err) == (2, True)
    assert {file.name for file in Path().iterdir()} == {"loop", "m.safetensors", "x.npy"}


class Trickle(io.BytesIO):
    """Takes a part of each write, as an unbuffered pipe may."""

    def write(self, data):
        return super().write(data[:100])


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_an_array_on_standard_output_is_whole_and_alone(tilewright, name):
    expected = io.BytesIO()
    np.save(expected, tw.linear(X, W))
    with redirect_stdout(io.TextIOWrapper(Trickle())) as stream:
        assert tilewright(f"linear x.npy m.safetensors --tensor up -o {name}")[0] == 0
    assert stream.buffer.getvalue() == expected.getvalue()


@pytest.mark.parametrize(
    "line",
    [
        "linear x.npy m.safetensors --tensor up --verify",
        "kernel --weights f32 --emit header",
        "bench --shape 1x1x1",
    ],
)
def test_standard_output_that_fails_is_not_a_wrong_result(tilewright, line):
    reader, writer = os.pipe()
    os.close(reader)
    with redirect_stdout(os.fdopen(writer, "w")):
        assert tilewright(line) == (141, "", "")
    for unwritable in None, os.fdopen(os.open(os.devnull, os.O_RDONLY), "w"):
        with redirect_stdout(unwritable):
            status, _, err = tilewright(line)
        assert (status, "cannot write to standard output" in err) == (2, True)


def test_output_keeps_links_modes_and_pipes(tilewright):
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    tilewright("kernel --weights f32 --emit header -o link")
    assert "void linear(" in Path("real").read_text()
    assert stat.S_IMODE(Path("real").stat().st_mode) == 0o600
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe").read_text)
        tilewright("kernel --weights f32 --emit header -o pipe")
    assert received.result() == Path("real").read_text()


def test_bench(tilewright, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    status, out, _ = tilewright("bench --shape 3x64x96 --weights mxfp4 --rounds 2")
    assert status == 0
    assert re.search(r"3x64x96 +mxfp4 +4\.25 +\d\.\de-0[78] .* [\d.]+x", out)


@pytest.mark.exhaustive
def test_demo(tilewright):
    status, out, _ = tilewright("demo")
    assert status == 0
    assert all(words in out for words in ("Compiled", "mxfp4", "float64", "NumPy"))
    table = [re.split(" {2,}", line.strip()) for line in out.rstrip().splitlines()[-len(TARGETS) :]]
    assert [row[0] for row in table] == list(TARGETS)
    assert all(float(row[3]) < 1e-6 for row in table)
    rows = {row[0]: row for row in table}
    assert rows["host"][4] == "the same bits as this CPU"
    assert rows["sm_90a"][2].startswith("wgmma")
    assert rows["gfx950"][2].startswith("v_mfma_scale")
    assert rows["sme"][2::2] == ["bfmopa", "an independent emulator"]


@pytest.mark.first_tier("gelu-bf16")
@pytest.mark.parametrize(
    "epilogue, out_dtype",
    [("gelu", "bf16"), ("SiLU", "f16"), ("gelu_tanh", "f32"), ("relu", "f32")],
)
def test_linear_with_an_epilogue(tilewright, epilogue, out_dtype):
    options = f"--epilogue {epilogue} --out-dtype {out_dtype} --verify -o y.npy"
    status, out, _ = tilewright(f"linear x.npy m.safetensors --tensor up {options}")
    assert (status, "matches float64" in out) == (0, True)
    assert ("saved as float32" in out) == (out_dtype == "bf16")
    expected = tw.linear(X, tw.quantize(W, "bf16"), epilogue=epilogue, out_dtype=out_dtype)
    np.testing.assert_array_equal(np.load("y.npy"), expected.astype(np.float32))


def test_verify_sees_a_wrong_epilogue(tilewright, monkeypatch):
    def with_gelu(*arguments, right=api.linear, **options):
        return right(*arguments, **options | {"epilogue": "gelu"})

    monkeypatch.setattr(api, "linear", with_gelu)
    options = "--epilogue silu --out-dtype bf16 --verify"
    status, out, _ = tilewright(f"linear x.npy m.safetensors --tensor up {options}")
    assert (status, "differs from float64" in out) == (1, True)


def test_kernel_with_an_epilogue(tilewright):
    status, out, _ = tilewright(
        "kernel --weights f16 --epilogue relu --out-dtype f16 --emit header"
    )
    assert (status, "relu(x @ w.T) as float16" in out) == (0, True)
    status, _, error = tilewright("kernel --weights f16 --out-dtype i32")
    assert (status, "out_dtype cannot be i32" in error) == (2, True)
