"""`tilewright linear`."""

import io
import sys
from math import prod
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Exit, Option

import tilewright.api.linear as api
from tilewright.checkpoints.reader import load
from tilewright.cli.options import FORMAT_NAMES, Epilogue, OutDtype, Target, Threads
from tilewright.cli.output import Status, is_standard_output, say, write_output
from tilewright.errors import choose
from tilewright.files.reading import read_npy
from tilewright.formats.arrays import dense
from tilewright.formats.catalog import FLOAT_FORMATS
from tilewright.formats.dtypes import BF16, F32, Array
from tilewright.formats.quantize import quantize, round_activations
from tilewright.formats.weights import panels_of
from tilewright.runtime.signature import quantized_in_kernel


def linear(
    inputs: Annotated[Path, Argument(metavar="X.npy", help="An array of shape (..., K).")],
    checkpoint: Annotated[
        Path, Argument(metavar="W", help="Weights (N, K), in a checkpoint or a .npy file.")
    ],
    tensor: Annotated[str | None, Option(metavar="NAME", help="Which tensor of W.")] = None,
    expert: Annotated[int | None, Option(metavar="I", help="Which matrix of a stack.")] = None,
    weights: Annotated[
        str | None, Option(metavar="FORMAT", help=f"Quantize W first: {FORMAT_NAMES}.")
    ] = None,
    activations: Annotated[str | None, Option(metavar="FORMAT", help="Quantize X first.")] = None,
    epilogue: Epilogue = None,
    out_dtype: OutDtype = None,
    target: Target = "host",
    emulate: Annotated[
        bool, Option("--emulate", help="Run the target's kernel in the interpreter.")
    ] = False,
    threads: Threads = None,
    verify: Annotated[
        bool, Option("--verify", help="Compare with float64, and exit with 1 if they differ.")
    ] = False,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="Y.npy", help="Save the result.")
    ] = None,
) -> None:
    """Compute X @ W.T."""
    x = read_npy(inputs)
    w = load(checkpoint, tensor, expert=expert)
    if weights is not None and weights.lower() != w.format:
        w = quantize(w.dequantize(), weights)
    y = api.linear(
        x,
        w,
        activations=activations,
        epilogue=epilogue,
        out_dtype=out_dtype,
        threads=threads,
        target=target,
        emulate=emulate,
    )

    report = [f"x {x.shape} @ {w.format} weights {w.shape}.T -> {y.dtype} {y.shape}"]
    accuracy = None
    if verify:
        from tilewright.targets.catalog import find_target  # which loads the compiler

        panels = panels_of(w)
        accuracy = find_target(target).accuracy(
            _as_read(x, activations),
            panels,
            y,
            epilogue=epilogue and epilogue.lower(),
            activations=activations and activations.lower(),
            quantizes_x=str(activations).lower() in quantized_in_kernel(panels.format),
        )
        report.append(str(accuracy))
    if output is None:
        report.insert(1, str(y))
    else:
        if y.dtype == BF16:
            y = y.astype(F32)
            report.append("saved as float32 with the same values, since .npy has no bfloat16")
        file = io.BytesIO()
        np.save(file, y)
        write_output(output, file.getbuffer())
    if output is not None and is_standard_output(output):
        print(*report, sep="\n", file=sys.stderr)
    else:
        say(*report)
    if accuracy is not None and not accuracy.matches:
        raise Exit(Status.DIFFERS)


def _as_read(x: Array, activations: str | None) -> Array:
    """The values that the kernel multiplied."""
    if x.dtype.kind in "iu":
        return x
    rows = dense(x, F32).reshape(prod(x.shape[:-1]), x.shape[-1])
    return round_activations(rows, choose("format", activations or "f32", FLOAT_FORMATS))
