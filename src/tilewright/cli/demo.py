"""`tilewright demo`."""

import re
import textwrap
from time import perf_counter

import numpy as np
from typer import Exit

from tilewright.api.kernel import kernel
from tilewright.api.linear import linear
from tilewright.cli.measure import error_text, measure, normal, report
from tilewright.cli.output import Status, say
from tilewright.cli.tables import say_table
from tilewright.formats.quantize import quantize
from tilewright.formats.weights import panels_of
from tilewright.isa.catalog import INSTRUCTIONS
from tilewright.targets.catalog import TARGETS, find_target
from tilewright.targets.cpu.host import host

_SHAPES = ((1, 4096, 4096), (128, 4096, 4096))
_EMULATED = (33, 47, 160)
# Weights and activations. A target shows the first pair that it has.
_PAIRS = (("mxfp4", "mxint8"), ("mxfp4", "mxfp4"), ("mxfp4", "bf16"), ("bf16", "bf16"))
_CPU_PRODUCTS = re.compile(r"\b(vpdpbusd|vpmaddubsw|sdot|mla|v?pmul\w+)\b")


def demo() -> None:
    """Compile, check and time an MXFP4 linear layer on this CPU, then emulate every target."""
    _time_the_host()
    _emulate_every_target()


def _time_the_host() -> None:
    ones = np.ones((1, 32), np.float32)
    start = perf_counter()
    linear(ones, quantize(ones, "mxfp4"))
    seconds = perf_counter() - start
    ir = kernel("host", weights="mxfp4").emit("mlir")
    stages = [f"{len(ir.splitlines())} lines of vector IR", *(each.name for each in host().passes)]
    say(f"Compiled y = x @ w.T for mxfp4 weights and f32 x, of any shape, in {seconds:.2f} s")
    say(f"for {host().description}:\n")
    steps = " -> ".join([*stages, "LLVM IR", "machine code"])
    say(textwrap.indent(textwrap.fill(steps, 76, break_on_hyphens=False), "  "))
    say("\nOn random weights, with one thread:")
    report([each for shape in _SHAPES for each in measure(shape, ["bf16", "mxfp4"], 1, rounds=7)])


def _emulate_every_target() -> None:
    m, n, k = _EMULATED
    say(f"\nEach target's kernel, compiled to assembly and emulated at {m}x{n}x{k}.")
    say("The error is against float64. The evidence is what the emulated instruction rests on:")
    random = np.random.default_rng(0)
    x, matrix = normal(random, m, k), normal(random, n, k)
    rows, all_match = [], True
    for name in TARGETS:
        target = find_target(name)
        weights, activations = next((w, a) for w, a in _PAIRS if a in target.operands.get(w, ()))
        w = quantize(matrix, weights)
        y = linear(x, w, activations=activations, target=name, emulate=True)
        accuracy = target.accuracy(quantize(x, activations).dequantize(), panels_of(w), y)
        code = kernel(name, weights=weights, activations=activations, shape=_EMULATED).emit("asm")
        if target is host():
            is_same = np.array_equal(y, linear(x, w, activations=activations))
            found = _CPU_PRODUCTS.search(code)
            instruction = found[0] if found else "plain multiplies"
            evidence = "the same bits as this CPU" if is_same else "DIFFERS from this CPU"
        else:
            is_same, (instruction, evidence) = True, _matrix_instruction(code)
        pair = f"{weights} x {activations}"
        rows.append([name, pair, instruction, error_text(accuracy), evidence])
        all_match &= accuracy.matches and is_same
    say_table(["target", "weights x activations", "instruction", "error", "evidence"], rows, [])
    if not all_match:
        raise Exit(Status.DIFFERS)


def _matrix_instruction(assembly: str) -> tuple[str, str]:
    """The name of the assembly's first matrix instruction, and its evidence."""
    evidence = {record.name: record.evidence.value for record in INSTRUCTIONS}
    name = next(word for word in assembly.split() if word in evidence)
    return name.partition(".block_scale")[0], evidence[name]
