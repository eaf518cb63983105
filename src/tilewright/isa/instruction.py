"""One record for every multiplying instruction: dot products, outer products and MMAs."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from functools import cache
from types import MappingProxyType
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from tilewright.formats.dtypes import Array, DType, float_info

# (lane, i) gives the row and column of element i of a lane's fragment. It uses only `+`, `*`, `//`
# and `%`, so it applies alike to integers, to arrays, and to IR values.
Place: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]


class Location(Enum):
    """Where an operand lives, if it is not distributed across the lanes of a wave."""

    SHARED_MEMORY = auto()  # a descriptor finds it
    VECTOR = auto()  # a CPU's register, in which the K elements of each lane are consecutive
    TILE = auto()  # SME's accumulator. M and N are given at 128 bits, and grow with the vectors


class Summation(Enum):
    """How the products are added up. The interpreter has the code for each."""

    # Then an integer wraps, and a float is rounded once. Stands in where a chip's way is unknown.
    EXACT = auto()
    SATURATING = auto()
    PAIRWISE = auto()  # the sum of two products is rounded, and then added to C
    PAIRWISE_TO_ODD = auto()  # the same, but every step rounds to odd and flushes subnormals
    IN_TURN = auto()  # an FMA for each product, from the last. Subnormals are flushed
    TRUNCATING = auto()  # as in nvidia/accumulation.py


class Evidence(Enum):
    """What a record rests on. The compiler and the interpreter both read it, so cannot check it."""

    HARDWARE = "real hardware"
    EMULATOR = "an independent emulator"
    VENDOR_TABLE = "a vendor's table"
    DOCUMENTATION = "documentation only"
    INFERRED = "inferred"


@dataclass(frozen=True)
class Operand:
    """A lane's elements are packed into its registers in order, from the lowest bit up."""

    element: DType
    place: Place | Location
    first_bit: int | None = None  # if each element has a byte to itself, padded with zeros
    copies: int = 1  # the lanes that hold each element

    @property
    def is_in_shared_memory(self) -> bool:
        return self.place is Location.SHARED_MEMORY

    @property
    def bits(self) -> int:
        info = ml_dtypes.iinfo if "int" in self.element.name else float_info
        return int(info(self.element).bits)

    @property
    def padded_bits(self) -> int:
        return self.bits if self.first_bit is None else 8


@dataclass(frozen=True, eq=False)
class Layout:
    """A `Place` worked out for one shape, in both directions."""

    rows: Array  # [lanes, count]
    columns: Array
    lane: Array  # [rows, columns]: the first that holds each element
    position: Array

    @property
    def count(self) -> int:
        """The elements in a fragment."""
        return int(self.rows.shape[1])

    def to_matrix(self, fragments: Array) -> Array:
        """[..., lanes, count] as [..., rows, columns]."""
        return fragments[..., self.lane, self.position]

    def to_lanes(self, matrix: Array) -> Array:
        return matrix[..., self.rows, self.columns]


@dataclass(frozen=True, eq=False)
class Instruction:
    """D = A × B + C. A is M×K and B is K×N. D lives where C does.

    The lanes of a GPU's wave make one product together. In a CPU's dot product M and N are 1, and
    each lane of the vector makes its own. Arm's `smmla` has one such lane, with A and C by rows and
    B by columns.

    With scales, each run of `block` along K is multiplied by its own first. The scales of A are
    an M × K/block matrix, and those of B a K/block × N one.
    """

    name: str
    _: KW_ONLY
    shape: tuple[int, int, int]  # M, N, K
    lanes: int
    a: Operand
    b: Operand
    c: Operand
    block: int | None = None
    scale_a: Operand | None = None
    scale_b: Operand | None = None
    accumulates: bool = True  # or else C is zero, and no operand
    summation: Summation = Summation.EXACT
    evidence: Evidence
    source: str  # where that evidence is found
    chips: tuple[str, ...]  # for a CPU, the features as LLVM spells them
    intrinsic: str = ""  # LLVM's, if MLIR has no op for the instruction
    layouts: Mapping[str, Layout] = field(init=False, repr=False)  # of operands with a `Place`

    def __post_init__(self) -> None:
        m, n, k = self.shape
        shapes = {"a": (m, k), "b": (k, n), "c": (m, n)}
        if self.block and self.scale_a and self.scale_b and k % self.block == 0:
            shapes |= {"scale_a": (m, k // self.block), "scale_b": (k // self.block, n)}
        elif self.block or self.scale_a or self.scale_b:
            raise ValueError(f"{self.name}: scales need both operands and a block that divides K")
        layouts = {}
        for role, shape in shapes.items():
            operand: Operand = getattr(self, role)
            if isinstance(operand.place, Location):
                continue
            if (layout := _layout(operand.place, shape, self.lanes, operand.copies)) is None:
                raise ValueError(f"{self.name}: the lanes do not hold each element of {role} once")
            layouts[role] = layout
        object.__setattr__(self, "layouts", MappingProxyType(layouts))

    @property
    def k(self) -> int:
        return self.shape[2]


@cache
def transposed(place: Place) -> Place:
    return lambda lane, i: place(lane, i)[::-1]


@cache
def _layout(place: Place, shape: tuple[int, int], lanes: int, copies: int) -> Layout | None:
    size = shape[0] * shape[1]
    lane, i = np.indices((lanes, size * copies // lanes))
    rows, columns, _ = np.broadcast_arrays(*place(lane, i), lane)
    flat = (rows * shape[1] + columns).ravel()
    order = flat.argsort(kind="stable")
    if columns.min(initial=0) < 0 or columns.max(initial=0) >= shape[1]:
        return None
    if not np.array_equal(flat[order], np.arange(size).repeat(copies)):
        return None
    first = order[::copies].reshape(shape)
    tables = [rows.copy(), columns.copy(), *np.unravel_index(first, lane.shape)]
    for table in tables:
        table.flags.writeable = False
    return Layout(*tables)
