"""One way to compute a layer: timing it beside others, and checking it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter

import numpy as np

from tilewright.api.linear import linear
from tilewright.checker.accuracy import compare_with_float64
from tilewright.cli.measure import normal
from tilewright.formats.arrays import allocate, row_chunks
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import Array
from tilewright.formats.panels import PANEL, values_of
from tilewright.formats.quantize import quantize, round_activations
from tilewright.formats.record import Format
from tilewright.formats.weights import Weights, panels_of, plain_weights

# A short call is repeated for this long, so that each contender finds its own data in the caches.
TURN_SECONDS = 0.02
PLAIN_ARRAY = "array"  # in place of a format: float32 in C order, as NumPy has it


def format_of(weights: str) -> Format:
    return FORMATS["f32" if weights == PLAIN_ARRAY else weights]


class Unavailable(Exception):
    """A peer cannot run here as it should. The message says why."""


class Data:
    """Random weights [N, K], the same for every contender, and activations for them."""

    def __init__(self, n: int, k: int) -> None:
        self.n, self.k = n, k
        self.held: dict[str, Weights] = {}
        self.blocks: dict[str, Array] = {}  # ggml's, from which some of those were loaded

    @cached_property
    def matrix(self) -> Array:
        return _normal(0, self.n, self.k)

    @cached_property
    def integers(self) -> Array:
        return _bytes(0, self.n, self.k)

    def x(self, m: int, *, integer: bool = False) -> Array:
        return (_bytes if integer else _normal)(1, m, self.k)

    def weights(self, format: str) -> Weights:
        if format not in self.held:
            self.held[format] = (
                plain_weights(self.integers, "w")
                if format == "i8"
                else quantize(self.matrix, format_of(format).name)
            )
        return self.held[format]

    def values(self, format: str) -> Callable[[slice], Array]:
        """Reads rows of the quantized weights."""
        panels = panels_of(self.weights(format))
        return lambda rows: values_of(panels, rows)


@dataclass(frozen=True)
class Contender:
    call: Callable[[], object]
    x: Array
    result: Callable[[], Array]  # of the last call
    weights: Callable[[slice], Array]  # the values that it holds for some rows
    is_right: Callable[[float], bool]  # given its error

    def error(self) -> float:
        """Against float64 on its own weights and on x as given, relative in the Frobenius norm."""
        x, y = self.x.astype(np.float64), self.result()
        squared_error = squared_norm = 0.0
        for rows in row_chunks((y.shape[1], x.shape[1]), PANEL, 1 << 20):
            expected = x @ self.weights(rows).astype(np.float64).T
            squared_error += np.square(y[:, rows] - expected).sum()
            squared_norm += np.square(expected).sum()
        return float(np.sqrt(squared_error / squared_norm))


def ours(data: Data, m: int, weights: str, activations: str, threads: int = 1) -> Contender:
    format = FORMATS[activations]
    x, w = data.x(m, integer=format.is_integer), data.weights(weights)
    x = x.view(format.element) if format.is_integer else x
    x = x.astype(format.element, copy=False) if format.is_plain else x
    given = data.matrix if weights == PLAIN_ARRAY else w
    y = allocate((m, data.n), format.accumulator)

    def matches(error: float) -> bool:
        read = x if format.is_integer else round_activations(x, format)
        return compare_with_float64(read, panels_of(w), y).matches

    def call() -> Array:
        return linear(x, given, activations=activations, threads=threads, out=y)

    return Contender(call, x, lambda: y, data.values(weights), matches)


def interleaved(calls: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """For each call, its best time in each round. A first call, which may compile, is not timed."""
    for call in calls:
        call()
    times = [[_turn(call) for call in calls] for _ in range(rounds)]
    return [list(each) for each in zip(*times, strict=True)]


def _turn(call: Callable[[], object]) -> float:
    times: list[float] = []
    deadline = perf_counter() + TURN_SECONDS
    while (start := perf_counter()) < deadline or not times:
        call()
        times.append(perf_counter() - start)
    return min(times)


def _normal(seed: int, *shape: int) -> Array:
    return normal(np.random.default_rng(seed), *shape)


def _bytes(seed: int, *shape: int) -> Array:
    return np.random.default_rng(seed).integers(-128, 128, shape, np.int8)
