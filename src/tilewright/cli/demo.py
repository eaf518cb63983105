"""`tilewright demo`."""

import textwrap
from time import perf_counter

import numpy as np

from tilewright.api.kernel import kernel
from tilewright.api.linear import linear
from tilewright.cli.measure import measure, report
from tilewright.cli.output import say
from tilewright.formats.quantize import quantize
from tilewright.targets.host import host

_SHAPES = ((1, 4096, 4096), (128, 4096, 4096))


def demo() -> None:
    """Compile an MXFP4 linear layer for this CPU, check it and time it."""
    ones = np.ones((1, 32), np.float32)
    start = perf_counter()
    linear(ones, quantize(ones, "mxfp4"))
    seconds = perf_counter() - start
    ir = kernel("host", weights="mxfp4").emit("mlir")
    road = [f"{len(ir.splitlines())} lines of vector IR", *(each.name for each in host().passes)]
    say(f"Compiled y = x @ w.T for mxfp4 weights and f32 x, of any shape, in {seconds:.2f} s")
    say(f"for {host().description}:\n")
    steps = " -> ".join([*road, "LLVM IR", "machine code"])
    say(textwrap.indent(textwrap.fill(steps, 76, break_on_hyphens=False), "  "))
    say("\nOn random weights, with one thread:")
    report([each for shape in _SHAPES for each in measure(shape, ["bf16", "mxfp4"], 1, rounds=7)])
