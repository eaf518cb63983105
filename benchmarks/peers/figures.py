"""The goals that name no peer: threads, groups, a sweep over M, overhead, start-up, quantizing."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from math import inf
from time import perf_counter
from typing import Any

import numpy as np

from tilewright.api.linear import grouped_linear, linear
from tilewright.errors import Error
from tilewright.formats.catalog import MADE_FORMATS
from tilewright.formats.quantize import quantize
from tilewright.runtime.threads import usable_cpus

from peers.contender import Data, Unavailable, interleaved, ours

# Every M near the change of schedule, and both sides of some tile edges beyond it.
SWEEP = (*range(1, 35), 48, 49, 64, 65, 96, 97, 128, 129, 192, 255, 256)

_PAIRS = ("mxfp4", "mxint8"), ("mxfp4", "f32")
_SWEPT_PAIRS = *_PAIRS, ("mxfp8_e4m3", "f32"), ("bf16", "f32"), ("i8", "i8")
_SECOND_LOOKS = 3
_CALLS_AT_ONCE = 100
_FIRST_RESULT = """import numpy as np, tilewright as tw
x = np.ones((1, 32), np.float32)
assert tw.linear(x, tw.quantize(x, {!r}), activations={!r}) == 32"""


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""
    is_right: bool = True
    seconds: dict[int, float] = field(default_factory=dict)  # by threads, or by M

    @property
    def is_met(self) -> bool:
        return self.is_right and (self.at_least or 0) <= self.value <= (self.at_most or self.value)


def figures(data: Data, rounds: int) -> Iterator[tuple[str, Callable[[], Figure]]]:
    """Each one's name, and how to measure it. The slow ones take fewer rounds."""
    third, fifth = -(-rounds // 3), -(-rounds // 5)
    for pair in _PAIRS:
        for m, goal in (256, 1.7), (1, 1.4):
            name = f"threads {'/'.join(pair)} {m}x{data.n}x{data.k}"
            yield name, partial(_two_threads, data, m, pair, goal, rounds)
    for pair in _PAIRS:
        for threads in 1, 2:
            yield (
                f"groups {'/'.join(pair)} threads={threads}",
                partial(_groups, pair, threads, rounds),
            )
    for pair in _SWEPT_PAIRS:
        yield f"sweep {'/'.join(pair)}", partial(_sweep, data, pair, third)
    for pair in _PAIRS:
        yield f"overhead {'/'.join(pair)}", partial(_overhead, pair, rounds)
    for pair in _PAIRS:
        yield f"cold {'/'.join(pair)}", partial(_first_result, pair, fifth, is_warm=False)
        yield f"warm {'/'.join(pair)}", partial(_first_result, pair, fifth, is_warm=True)
    for format in MADE_FORMATS:
        yield f"quantize {format}", partial(_quantizing, data, format, fifth)


def _two_threads(data: Data, m: int, pair: tuple[str, str], goal: float, rounds: int) -> Figure:
    if usable_cpus() < 2:
        raise Unavailable("this process may use only one CPU")
    alone, both = (ours(data, m, *pair, threads) for threads in (1, 2))
    one, two = map(min, interleaved([alone.call, both.call], rounds))
    return Figure(
        one / two,
        "x",
        at_least=goal,
        note=f"{1e3 * one:.3f} ms on one thread, {1e3 * two:.3f} on two",
        is_right=np.array_equal(alone.result(), both.result()) and both.is_right(both.error()),
        seconds={1: one, 2: two},
    )


def _groups(pair: tuple[str, str], threads: int, rounds: int) -> Figure:
    """32 experts of gpt-oss's shape share 64 rows unevenly."""
    data = Data(5760, 2880)
    options: dict[str, Any] = {"activations": pair[1], "threads": threads}
    experts = [data.weights(pair[0]).rows(0, data.n) for _ in range(32)]  # each in its own memory
    random = np.random.default_rng(0)
    sizes = random.multinomial(64, random.dirichlet(np.ones(32)))
    x, edges = data.x(64), sizes.cumsum()[:-1]
    together, apart = np.zeros((2, 64, data.n), np.float32)

    def loop() -> None:
        for rows, w, out in zip(np.split(x, edges), experts, np.split(apart, edges), strict=True):
            linear(rows, w, out=out, **options)

    grouped = partial(grouped_linear, x, experts, sizes, out=together, **options)
    one_call, many = map(min, interleaved([grouped, loop], rounds))
    note = f"{1e3 * one_call:.3f} ms grouped, {1e3 * many:.3f} in a loop"
    return Figure(many / one_call, "x", 1.0, note=note, is_right=np.array_equal(together, apart))


def _sweep(data: Data, pair: tuple[str, str], rounds: int) -> Figure:
    contenders = {m: ours(data, m, *pair) for m in SWEEP}
    seconds, timed = dict.fromkeys(SWEEP, inf), SWEEP
    # Of a thousand pairs, the worst is mostly noise. So it is timed again, for longer.
    for count in rounds, *[3 * rounds] * _SECOND_LOOKS:
        times = interleaved([contenders[m].call for m in timed], count)
        seconds |= {m: min(seconds[m], *each) for m, each in zip(timed, times, strict=True)}
        ratio, small, large = max(
            (seconds[a] / seconds[b], a, b) for a, b in combinations(SWEEP, 2)
        )
        timed = small, large
    # Each x is the first rows of the largest, whose result alone is held to float64.
    largest = contenders[SWEEP[-1]]
    y = largest.result().astype(np.float64)
    is_right = largest.is_right(largest.error()) and all(
        np.linalg.norm(each.result() - y[:m]) <= 1e-5 * np.linalg.norm(y[:m])
        for m, each in contenders.items()
    )
    note = f"the time of M = {small} over that of M = {large}"
    return Figure(ratio, "x", at_most=1.1, note=note, is_right=is_right, seconds=seconds)


def _overhead(pair: tuple[str, str], rounds: int) -> Figure:
    data = Data(16, 32)
    x, w, activations = data.x(1), data.weights(pair[0]), pair[1]
    y = linear(x, w)

    def calls() -> None:
        for _ in range(_CALLS_AT_ONCE):
            linear(x, w, activations=activations, out=y)

    seconds = min(interleaved([calls], rounds)[0]) / _CALLS_AT_ONCE
    return Figure(1e6 * seconds, "µs", at_most=10, note="a whole 1x16x32 call with out=")


def _first_result(pair: tuple[str, str], rounds: int, *, is_warm: bool) -> Figure:
    def run(cache: str) -> float:
        command = [sys.executable, "-P", "-c", _FIRST_RESULT.format(*pair)]
        start = perf_counter()
        if subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": cache}).returncode:
            raise Error("a new process failed to compute its first result")
        return perf_counter() - start

    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        caches = [folder] * (1 + rounds) if is_warm else [f"{folder}/{i}" for i in range(rounds)]
        seconds = min([run(cache) for cache in caches][-rounds:])
    return Figure(seconds, "s", at_most=0.5 if is_warm else 1.5, note="a whole new process")


def _quantizing(data: Data, format: str, rounds: int) -> Figure:
    seconds = min(interleaved([partial(quantize, data.matrix, format)], rounds)[0])
    return Figure(data.matrix.size / seconds / 1e6, "million/s", at_least=100)
