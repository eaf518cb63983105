"""`tilewright bench --target sm_90a`: every kernel, checked and timed beside cuBLAS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
from typer import Exit

from tilewright.checker.accuracy import Accuracy
from tilewright.cli.bench.gpu_timing import Gpu, Peers, cublas, medians
from tilewright.cli.measure import error_text, normal
from tilewright.cli.options import Shape
from tilewright.cli.output import Status, say
from tilewright.cli.tables import say_table, spelt
from tilewright.errors import Error, choose
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import Array
from tilewright.formats.quantize import quantize, round_activations
from tilewright.formats.record import Format
from tilewright.formats.weights import Weights, panels_of, plain_weights
from tilewright.runtime.epilogues import Epilogue
from tilewright.runtime.signature import Linear
from tilewright.targets.catalog import find_target
from tilewright.targets.nvidia.cuda import CudaRunner, loaded, ptx_of
from tilewright.targets.target import Target

SHAPES = (4096, 4096, 4096), (1, 14336, 4096)

_CHECKED_ROWS = 64


@dataclass(frozen=True)
class Row:
    shape: Shape
    weights: str
    activations: str
    accuracy: Accuracy
    seconds: float
    peers: dict[str, float]  # their seconds
    left_out: dict[str, str]  # the other peers, with the reason


def bench(name: str, shapes: Sequence[Shape], formats: Sequence[str], rounds: int) -> None:
    target = find_target(name)
    if not isinstance(target.runner, CudaRunner):
        raise Error(f"there is no benchmark for {target.name}: choose host or an NVIDIA target")
    choices = {w: [(w, x) for x in xs] for w, xs in target.operands.items()}
    pairs = [pair for w in formats or choices for pair in choose("format", w, choices)]
    gpu, rows = Gpu(), []
    gpu.device.require(target.machine.cpu)
    say(f"{gpu.device.name}; {target.name} kernels; median of {rounds} interleaved rounds")
    for shape, pair in product(shapes or SHAPES, pairs):
        trial = Trial(target, *pair, shape)
        trial.time(gpu, rounds, cublas)
        rows.append(trial.checked())
    report(rows)
    if not all(row.accuracy.matches for row in rows):
        raise Exit(Status.DIFFERS)


class Trial:
    """One row, in three steps, of which only `time` uses the GPU."""

    def __init__(self, target: Target, weights: str, activations: str, shape: Shape) -> None:
        self._target, self._shape = target, shape
        format, plain = FORMATS[weights], _plain_format(FORMATS[weights])
        as_peers_store = None if format.is_integer else Epilogue(plain.element)
        self._spec = spec = Linear(format, FORMATS[activations], epilogue=as_peers_store)
        (m, n, k), random, convention = shape, np.random.default_rng(0), target.convention
        x, w = normal(random, m, k), normal(random, n, k)
        self._plain = [_rounded(each, plain).astype(plain.element) for each in (x, w)]
        self._x, self._w = _rounded(x, spec.activations), panels_of(_weights(w, spec.weights))
        self._inputs = convention.activation_buffers(spec, self._x)
        self._inputs |= convention.weight_buffers(spec, self._w)
        ptx_of(target, spec)  # into the cache

    def time(self, gpu: Gpu, rounds: int, peers: Peers) -> None:
        (m, n, k), kernel = self._shape, loaded(self._target, self._spec, gpu.device)
        # NaN as a float, so that no gap goes unseen.
        arrays = self._inputs | {"y": np.full((m, n), -1, f"i{self._spec.output.itemsize}")}

        def launch(*buffers: Any) -> None:
            addresses = (buffer.data_ptr() for buffer in buffers)
            kernel(dict(zip(arrays, addresses, strict=True)), m, n, k, gpu.stream)

        copies = gpu.copies([gpu.upload(array) for array in arrays.values()])
        ours = gpu.timer(launch, copies)
        self._left_out: dict[str, str] = {}
        times = medians({("ours", 0): ours, **self._peer_timers(gpu, peers)}, rounds)
        self._times = {
            name: min(t for (n, _), t in times.items() if n == name) for name, _ in times
        }
        self._y = copies[0][-1].cpu().numpy().view(self._spec.output).reshape(m, n)

    def checked(self) -> Row:
        m, spec, peers = self._shape[0], self._spec, dict(self._times)
        rows = np.linspace(0, m - 1, min(m, _CHECKED_ROWS)).astype(int)
        names = spec.weights.name, spec.activations.name
        accuracy = self._target.accuracy(
            self._x[rows], self._w, self._y[rows], activations=spec.activations.name
        )
        return Row(self._shape, *names, accuracy, peers.pop("ours"), peers, self._left_out)

    def _peer_timers(self, gpu: Gpu, peers: Peers) -> dict[tuple[str, int], Callable[[], float]]:
        x, w = (
            gpu.upload(each).view(getattr(gpu.torch, each.dtype.name)).view(each.shape)
            for each in self._plain
        )
        timers, format = {}, self._spec.weights.name
        for peer, (operands, candidates) in peers(gpu.torch, x, w, format).items():
            expected, copies = operands[1].float() @ operands[0][-1].float(), gpu.copies(operands)
            try:
                for number, call in enumerate(candidates()):
                    if not (call(*operands)[-1] - expected).norm() <= 0.02 * expected.norm():
                        raise Error("its result is wrong")
                    timers[peer, number] = gpu.timer(call, copies)
            except Exception as error:  # of any class, and ours are still worth timing
                self._left_out[peer] = str(error).strip().partition("\n")[0]
        return timers


def _plain_format(weights: Format) -> Format:
    """The format in which the peers multiply."""
    return FORMATS["i8" if weights.is_integer else "f16" if weights.name == "f16" else "bf16"]


def _rounded(values: Array, format: Format) -> Array:
    if format.is_integer:
        return (40 * values).astype(np.int32).astype(format.element)
    return round_activations(values, format)


def _weights(values: Array, format: Format) -> Weights:
    if format.is_integer:
        return plain_weights(_rounded(values, format), "w")
    return quantize(values, format.name)


def report(rows: Sequence[Row]) -> None:
    timed = dict.fromkeys(peer for row in rows for peer in row.peers)

    def cells(row: Row) -> list[str]:
        line = [spelt(row.shape), row.weights, row.activations, error_text(row.accuracy)]
        line += [f"{1e6 * row.seconds:.1f}", f"{2e-12 * prod(row.shape) / row.seconds:.1f}"]
        return line + [f"{t / row.seconds:.2f}x" if t else "-" for t in map(row.peers.get, timed)]

    numbers = ["error", "us", "TFLOP/s", *(f"vs {peer}" for peer in timed)]
    say_table(["MxNxK", "weights", "activations", *numbers], list(map(cells, rows)), numbers)
    say("error: against float64 on the dequantized operands, relative in the Frobenius norm")
    say("vs: the peer's time over ours. It multiplies f16 beside f16, i8 beside integers, or bf16")
    say("ours and cuBLAS store floats in that same type")
    for row in rows:
        for peer, reason in row.left_out.items():
            say(f"{peer} is left out for {row.weights} at {spelt(row.shape)}: {reason}")
