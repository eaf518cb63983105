"""The goals for one thread, and measuring them beside the peers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from tilewright.cli.options import Shape
from tilewright.cli.tables import spelt
from tilewright.formats.catalog import MADE_FORMATS
from tilewright.targets.cpu.host import host

from peers import ggml, limits
from peers.contender import PLAIN_ARRAY, Contender, Data, Unavailable, format_of, interleaved, ours
from peers.cpu import (
    EIGHT_BIT,
    FOUR_BIT,
    GGML_F16,
    MIXED_SIGNS,
    NUMPY,
    PEERS,
    TORCH,
)

SIZE = 4096  # N and K. The second shape, 5760 × 2880, is that of gpt-oss's experts

# Each has its goal without AVX-512, and with it.
_AT_BOTH_SHAPES = (
    ("mxfp4", "mxint8", 256, FOUR_BIT, (1.2, 1.5)),
    *(("mxfp4", "mxint8", m, FOUR_BIT, (1.2, 1.2)) for m in (32, 8)),
    ("mxfp4", "mxint8", 1, FOUR_BIT, (1.25, 1.25)),
    *(("nvfp4", "mxint8", m, FOUR_BIT, (1.0, 1.1)) for m in (256, 1)),
    ("int4_g32", "int8_g32", 256, (*FOUR_BIT, "ggml Q4_0"), (1.1, 1.35)),
    ("int4_g32", "int8_g32", 1, (*FOUR_BIT, "ggml Q4_0"), (1.1, 1.1)),
    *(
        (weights, "int8_g32", m, (f"ggml {ggml.SAME_BYTES[weights]}",), (1.3, 1.3))
        for weights in ("q4_k", "q6_k", "int8_g32")
        for m in (256, 1)
    ),
    *(
        (weights, "bf16", m, TORCH[1:], (1.0, 1.0))
        for weights in ("bf16", "mxfp4")
        for m in (256, 32)
    ),
    (PLAIN_ARRAY, "f32", 1, NUMPY[:1], (1.0, 1.0)),
    *(("i8", "u8", m, MIXED_SIGNS, (0.95, 0.95)) for m in (256, 8)),
)


@dataclass(frozen=True)
class Goal:
    family: str  # the weight formats that have this goal
    weights: str
    activations: str
    shape: Shape
    peers: tuple[str, ...]  # of which the fastest counts
    at_least: float  # its time over ours

    @property
    def name(self) -> str:
        return f"table {self.weights}/{self.activations} {spelt(self.shape)}"


@dataclass(frozen=True)
class Timing:
    name: str
    shape: Shape
    seconds: float  # of the best call
    median_seconds: float  # of the rounds' best calls
    error: float
    is_right: bool


@dataclass(frozen=True)
class Row:
    goal: Goal
    ours: Timing
    peer: Timing | None  # None if any of the goal's peers is unavailable
    peak_flops: float
    share_of_peak: float
    bytes_per_second: float  # of a loop that reads as much as the weights take
    share_of_bandwidth: float

    @property
    def ratio(self) -> float | None:
        return None if self.peer is None else self.peer.seconds / self.ours.seconds

    @property
    def is_met(self) -> bool | None:
        if self.peer is None or self.ratio is None:
            return None
        return self.ratio >= self.goal.at_least and self.ours.is_right and self.peer.is_right


def goals() -> Iterator[Goal]:
    one, eight, many = ((m, SIZE, SIZE) for m in (1, 8, 256))
    from_dram, cube = (1, 14 * SIZE, SIZE), (SIZE // 4, SIZE // 4, SIZE // 4)
    has_avx512 = "+avx512f" in host().machine.features.split(",")
    families = {
        "mxfp6, mxfp8": [name for name in MADE_FORMATS if name.startswith(("mxfp6", "mxfp8"))],
        "fp8, nvfp4": [name for name in MADE_FORMATS if name.startswith(("fp8", "nvfp4"))],
        "f16, bf16": ["f16", "bf16"],
        "every format": list(MADE_FORMATS),
    }
    for family, activations, shape, peers, at_least in (
        *(
            (
                weights,
                activations,
                (m, n, k - k % format_of(weights).k_multiple),
                peers,
                goals[has_avx512],
            )
            for n, k in ((SIZE, SIZE), (SIZE * 45 // 32, SIZE * 45 // 64 // 32 * 32))
            for weights, activations, m, peers, goals in _AT_BOTH_SHAPES
        ),
        ("mxfp4", "mxint8", from_dram, FOUR_BIT, 1.6),
        ("mxfp4", "mxfp4", many, NUMPY, 2.3),
        ("mxfp4", "f32", one, GGML_F16, 2.2),
        ("mxfp4", "f32", eight, GGML_F16, 1.1),
        ("mxfp6, mxfp8", "f32", one, GGML_F16, 1.7 if has_avx512 else 1.5),
        ("fp8, nvfp4", "f32", one, GGML_F16, 1.4),
        ("f16, bf16", "f32", one, GGML_F16, 1.3),
        ("every format", "f32", many, NUMPY, 1.0),
        ("every format", "f32", cube, NUMPY, 1.0),
        ("i8", "i8", many, EIGHT_BIT, 1.0),
    ):
        for weights in families.get(family, [family]):
            yield Goal(family, weights, activations, shape, peers, at_least)


class Table:
    """Collects the rows, every peer's timing, and why any peer could not run."""

    def __init__(self, rounds: int, *, with_context: bool) -> None:
        """`with_context` also times NumPy, torch and ggml F16 where no goal names them."""
        self._rounds, self._context = rounds, (*NUMPY, *TORCH, *GGML_F16) * with_context
        self.rows: list[Row] = []
        self.peers: list[Timing] = []
        self.unavailable: dict[str, str] = {}

    def measure(self, goals: Sequence[Goal], data: Data) -> None:
        """Goals of one shape, all in the same rounds."""
        m, n, k = shape = goals[0].shape
        names = [name for goal in goals for name in goal.peers]
        peers = self._available([*names, *(self._context if n == k else ())], data, m)
        # Only ggml makes the others, and `unavailable` says why it did not.
        goals = [
            g for g in goals if format_of(g.weights).is_made_by_quantize or g.weights in data.held
        ]
        mine = {goal.name: ours(data, m, goal.weights, goal.activations) for goal in goals}
        sizes = {goal.name: data.weights(goal.weights).nbytes for goal in goals}
        readers = {size: limits.reading(size) for size in sizes.values()}
        multiply, operations = limits.multiplying()

        contenders = mine | peers
        calls = [multiply, *readers.values(), *(each.call for each in contenders.values())]
        times = iter(interleaved(calls, self._rounds))
        peak = operations / min(next(times))
        read_seconds = {size: min(next(times)) for size in readers}
        timings = {
            name: _timing(name, shape, each, next(times)) for name, each in contenders.items()
        }

        self.peers += [timings[name] for name in peers]
        for goal in goals:
            rivals = [timings[name] for name in goal.peers if name in timings]
            peer = min(rivals, key=lambda t: t.seconds) if len(rivals) == len(goal.peers) else None
            timing, size = timings[goal.name], sizes[goal.name]
            arithmetic = peak, 2 * m * n * k / peak / timing.seconds
            memory = size / read_seconds[size], read_seconds[size] / timing.seconds
            self.rows.append(Row(goal, timing, peer, *arithmetic, *memory))

    def _available(self, names: Sequence[str], data: Data, m: int) -> dict[str, Contender]:
        peers = {}
        for name in dict.fromkeys(names):
            try:
                peers[name] = PEERS[name](data, m)
            except Unavailable as why:
                self.unavailable[name] = str(why)
        return peers


def _timing(name: str, shape: Shape, contender: Contender, times: list[float]) -> Timing:
    error = contender.error()
    return Timing(name, shape, min(times), median(times), error, contender.is_right(error))
