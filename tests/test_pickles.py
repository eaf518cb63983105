"""A pickle names only public paths, so that it still opens after the source has moved."""

import io
import pickle
import pickletools
import zipfile
from functools import partial

import numpy as np
import pytest
import torch

import tilewright as tw
import tilewright.torch
from tilewright.checker.verdicts import Finding
from tilewright.formats.catalog import MADE_FORMATS

PUBLIC = {f"{module.__name__} {name}" for module in (tw, tw.torch) for name in module.__all__}
W = np.linspace(-1, 1, 128, dtype=np.float32).reshape(2, 64)
ADD = "func.func @f(%a: i32) -> i32 { %b = arith.addi %a, %a : i32 return %b : i32 }"


def assert_public(data):
    """Protocol 2, which torch uses too, spells each class and function in one opcode."""
    named = {text for opcode, text, _ in pickletools.genops(data) if opcode.name == "GLOBAL"}
    assert named
    assert {name for name in named if name.startswith(("tilewright", "xdsl"))} <= PUBLIC


def copied(value):
    assert_public(data := pickle.dumps(value, 2))
    return pickle.loads(data)


@pytest.mark.parametrize("format", MADE_FORMATS)
def test_weights(format):
    w = tw.quantize(W, format)
    assert np.array_equal(copied(w).dequantize(), w.dequantize())


@pytest.mark.parametrize("target", ["host", "sm_90a", "gfx950", "sme"])
def test_kernels_and_programs(target):
    kernel = tw.kernel(target, weights="bf16", name="up")
    assert copied(kernel).emit("header") == kernel.emit("header")
    program = tw.compile(ADD, target=target)
    assert (repr(copied(program)), copied(program).emit("mlir")) == (
        repr(program),
        program.emit("mlir"),
    )


@pytest.mark.parametrize("op, kind", [("addi", "same"), ("muli", "differs")])
def test_verdicts(op, kind):
    verdict = tw.check(ADD, ADD.replace("addi", op))
    again = copied(verdict)
    assert (again.kind, again.trials, str(again)) == (kind, verdict.trials, str(verdict))


def test_a_verdict_that_was_stored_with_its_findings():
    old = object.__new__(tw.Verdict)
    vars(old)["_findings"] = (Finding("@f", "same", trials=3),)
    assert str(pickle.loads(pickle.dumps(old))) == "@f: same (3 trials)"


@pytest.mark.parametrize(
    "fail",
    [
        partial(tw.quantize, W, "fp3"),
        partial(tw.compile, "func.func @f("),
        partial(tw.run, ADD.replace("addi", "divsi"), 0, entry="f"),
        lambda: tw.compile("func.func @f(%a: complex<f32>) { return }").emit("llvm"),
    ],
)
def test_errors(fail):
    with pytest.raises(tw.Error) as caught:
        fail()
    caught.value.add_note("in layer 3")
    again = copied(caught.value)
    assert (type(again), str(again)) == (tw.Error, str(caught.value))
    assert again.__notes__ == ["in layer 3"]


def test_a_users_own_error_keeps_its_class():
    class Own(tw.Error):
        pass

    assert Own("why").__reduce__() == (Own, ("why",))


def test_functions():
    functions = [getattr(tw, name) for name in tw.__all__ if name[0].islower()]
    assert copied(functions) == functions


@pytest.mark.parametrize("format", ["bf16", "mxfp4", "nvfp4"])
def test_what_torch_saves(format):
    model = torch.nn.Sequential(torch.nn.Linear(64, 8))
    report = tw.torch.quantize_(model, format)
    for value in model, model.state_dict(), model[0].weight, model[0].weight[1], report:
        torch.save(value, file := io.BytesIO())
        assert_public(zipfile.ZipFile(file).read("archive/data.pkl"))
