"""Timing and checking linear layers beside NumPy, for `bench` and `demo`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter, sleep

import numpy as np
from threadpoolctl import threadpool_limits
from typer import Exit

from tilewright.api.linear import linear
from tilewright.checker.accuracy import Accuracy, compare_with_float64
from tilewright.cli.output import Status, say
from tilewright.cli.tables import say_table, spelt
from tilewright.formats.arrays import allocate
from tilewright.formats.dtypes import F32, Array
from tilewright.formats.quantize import quantize
from tilewright.formats.weights import panels_of

_BLAS_SPIN_SECONDS = 0.15


@dataclass(frozen=True)
class Measurement:
    shape: tuple[int, int, int]
    format: str
    bits_per_weight: float
    seconds: float
    numpy_seconds: float
    accuracy: Accuracy


def measure(
    shape: tuple[int, int, int], formats: Sequence[str], threads: int, rounds: int
) -> Iterator[Measurement]:
    """The best time of each format, and of NumPy in f32, over interleaved rounds."""
    m, n, k = shape
    random = np.random.default_rng(0)
    x, matrix = (normal(random, rows, k) for rows in (m, n))
    weights = [quantize(matrix, format) for format in formats]
    results = [linear(x, w, threads=threads) for w in weights]  # compiles
    calls: list[Callable[[], object]] = [partial(np.matmul, x, matrix.T, out=allocate((m, n), F32))]
    calls += [
        partial(linear, x, w, threads=threads, out=y) for w, y in zip(weights, results, strict=True)
    ]

    best = [float("inf")] * len(calls)
    with threadpool_limits(threads):
        for _ in range(rounds):
            for index, call in enumerate(calls):
                start = perf_counter()
                call()
                best[index] = min(best[index], perf_counter() - start)
                if index == 0 and threads > 1:  # NumPy's idle threads hold their cores a while
                    sleep(_BLAS_SPIN_SECONDS)
        accuracies = [
            compare_with_float64(x, panels_of(w), y) for w, y in zip(weights, results, strict=True)
        ]

    for w, seconds, accuracy in zip(weights, best[1:], accuracies, strict=True):
        yield Measurement(shape, w.format, 8 * w.nbytes / (n * k), seconds, best[0], accuracy)


def report(measurements: Sequence[Measurement]) -> None:
    """Print a table, and fail if a result was wrong."""
    numbers = ["bits", "error", "ms", "NumPy ms", "speed-up"]
    rows = [
        [
            spelt(each.shape),
            each.format,
            f"{each.bits_per_weight:.2f}",
            error_text(each.accuracy),
            f"{1e3 * each.seconds:.2f}",
            f"{1e3 * each.numpy_seconds:.2f}",
            f"{each.numpy_seconds / each.seconds:.2f}x",
        ]
        for each in measurements
    ]
    say_table(["MxNxK", "weights", *numbers], rows, numbers)
    say("error: against float64 on the dequantized weights, relative in the Frobenius norm")
    say("speed-up: the time of NumPy in f32 over ours")
    if not all(each.accuracy.matches for each in measurements):
        raise Exit(Status.DIFFERS)


def error_text(accuracy: Accuracy) -> str:
    return f"{accuracy.relative_error:.1e}" if accuracy.matches else "WRONG"


def normal(random: np.random.Generator, *shape: int) -> Array:
    return random.standard_normal(dtype=np.float32, out=allocate(shape, F32))
