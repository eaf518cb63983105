"""Running a program in the interpreter, and under mlir-runner."""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.api.run import entry_function
from tilewright.interpreter.core.faults import RunError
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.core.values import index
from tilewright.interpreter.core.workgroup import Workgroup
from tilewright.interpreter.gpu.waves import as_workgroup
from tilewright.ir.parsing import parse

from support.oracles import mlir_opt, program, run

TO_LLVM = (
    *("-lower-affine", "-convert-vector-to-scf", "-expand-realloc", "-expand-strided-metadata"),
    *("-lower-affine", "-convert-scf-to-cf", "-convert-vector-to-llvm", "-convert-math-to-llvm"),
    *("-convert-math-to-libm", "-arith-expand", "-convert-to-llvm", "-reconcile-unrealized-casts"),
)


def main(body, declarations=""):
    return f"{declarations}\nfunc.func @main() {{\n{body}\nreturn\n}}"


def printed(text, *args, **options):
    """What the interpreter prints. The options are those of `tw.run`."""
    with redirect_stdout(io.StringIO()) as output:
        tw.run(text, *args, **options)
    return output.getvalue()


def printed_by_runner(text, entry="main", passes=()):
    """What mlir-runner prints. `passes` run before the usual lowering."""
    libraries = Path(program("mlir-runner-22")).resolve().parents[1] / "lib"
    found = [next(libraries.glob(f"libmlir_{c}runner_utils.so*")) for c in ("", "c_")]
    flags = "-e", entry, "-entry-point-result=void", *(f"-shared-libs={path}" for path in found)
    return run("mlir-runner-22", *flags, stdin=mlir_opt(text, *passes, *TO_LLVM))


def assert_prints_as_runner(text, entry="main", passes=()):
    """Addresses aside."""
    outputs = printed(text, entry=entry), printed_by_runner(text, entry, passes)
    ours, theirs = (re.sub(r"base@ = \w+", "base@ =", each).splitlines() for each in outputs)
    assert ours
    assert ours == theirs


def expect_fault(text, message, *args, **options):
    """The run ends with a located error that holds `message`."""
    with pytest.raises(RunError) as caught:
        printed(text, *args, **options)
    assert re.match(r"<string>:\d+:\d+: error: ", str(caught.value))
    assert message in caught.value.diagnostic.message
    return caught.value


def in_threads(text, count):
    """The results of @main, which is given each thread's number. Each is a list by thread."""
    m = Machine(Options())
    body = entry_function(parse(text), "main").body
    with as_workgroup(m, Workgroup(block=(count, 1, 1))), np.errstate(all="ignore"):
        return [each.data.tolist() for each in m.call(body, [index(np.arange(count))])]
