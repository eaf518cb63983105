"""A matrix instruction as data: its shape, its types, and which lane holds each element."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from functools import cache
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from tilewright.formats.catalog import Array, DType

# (lane, i) gives the row and column of a lane's element i. It uses only `+`, `*`, `//` and `%`, so
# it applies alike to integers, to arrays, and to IR values.
Place: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]


class Evidence(Enum):
    """What a record rests on. A compiler and an emulator that share it agree even when wrong."""

    HARDWARE = "recorded hardware"
    EMULATOR = "an independent emulator"
    VENDOR_TABLE = "a vendor's table"
    DOCUMENTATION = "documentation only"
    INFERRED = "inferred"


@dataclass(frozen=True)
class Operand:
    """A lane's elements are packed into its registers in order, from the lowest bit up."""

    element: DType
    place: Place | None  # None if the instruction reads it from shared memory

    @property
    def is_in_shared_memory(self) -> bool:
        return self.place is None


@dataclass(frozen=True, eq=False)
class Layout:
    """A `Place` worked out for one shape, in both directions."""

    rows: Array  # [lanes, count]
    columns: Array
    lane: Array  # [rows, columns]
    position: Array

    @property
    def count(self) -> int:
        """The elements in one lane."""
        return int(self.rows.shape[1])

    def to_matrix(self, parts: Array) -> Array:
        """[..., lanes, count] as [..., rows, columns]."""
        return parts[..., self.lane, self.position]

    def to_lanes(self, matrix: Array) -> Array:
        return matrix[..., self.rows, self.columns]


@dataclass(frozen=True, eq=False)
class Instruction:
    """D = A × B + C, on one wave. A is M×K and B is K×N. D is laid out as C is.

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
    evidence: Evidence
    source: str = ""  # where that evidence is found
    chips: tuple[str, ...] = ()
    block: int | None = None
    scale_a: Operand | None = None
    scale_b: Operand | None = None
    layouts: Mapping[str, Layout] = field(init=False, repr=False)  # of those in registers

    def __post_init__(self) -> None:
        m, n, k = self.shape
        shapes = {"a": (m, k), "b": (k, n), "c": (m, n)}
        if self.block and self.scale_a and self.scale_b and k % self.block == 0:
            shapes |= {"scale_a": (m, k // self.block), "scale_b": (k // self.block, n)}
        elif self.block or self.scale_a or self.scale_b:
            raise ValueError(f"{self.name}: scales need both operands and a block that divides K")
        layouts = {}
        for role, shape in shapes.items():
            if (place := getattr(self, role).place) is None:
                continue
            if (layout := _layout(place, shape, self.lanes)) is None:
                raise ValueError(f"{self.name}: the lanes do not hold each element of {role} once")
            layouts[role] = layout
        object.__setattr__(self, "layouts", MappingProxyType(layouts))


def transposed(place: Place) -> Place:
    return lambda lane, i: place(lane, i)[::-1]


@cache
def _layout(place: Place, shape: tuple[int, int], lanes: int) -> Layout | None:
    size = shape[0] * shape[1]
    lane, i = np.indices((lanes, size // lanes))
    rows, columns, _ = np.broadcast_arrays(*place(lane, i), lane)
    flat = (rows * shape[1] + columns).ravel()
    order = flat.argsort()
    if columns.min(initial=0) < 0 or columns.max(initial=0) >= shape[1]:
        return None
    if not np.array_equal(flat[order], np.arange(size)):
        return None
    tables = [rows.copy(), columns.copy(), *np.unravel_index(order.reshape(shape), lane.shape)]
    for table in tables:
        table.flags.writeable = False
    return Layout(*tables)
