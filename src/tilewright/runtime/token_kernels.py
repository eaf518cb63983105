"""What the CPU kernels between a decoder's matrix products compute, and how they are called."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.formats.dtypes import F32, DType
from tilewright.runtime.signature import INT64, Argument


class Rows(NamedTuple):
    """An array of [planes, rows, columns]. Its other two strides are arguments."""

    dtype: DType
    step: int  # from one column to the next


@dataclass(frozen=True)
class Elementwise:
    """y = function(*inputs), computed in float32 and rounded once. The columns of y are dense."""

    function: str  # a `func.func` on f32 scalars
    inputs: tuple[Rows, ...]
    output: DType
    sums_rows: bool = False  # and then y has one column
    name: str = "elementwise"

    def arguments(self) -> list[Argument]:
        arrays = {f"x{i}": each.dtype for i, each in enumerate(self.inputs)} | {"y": self.output}
        strides = [f"{name}_{axis}" for name in arrays for axis in ("plane", "row")]
        return [
            *(Argument(name, dtype, "", is_written=name == "y") for name, dtype in arrays.items()),
            *_numbers(*strides, "planes", "rows", "columns"),
        ]


@dataclass(frozen=True)
class Attention:
    """Appends one token's key and value to a cache, and attends to all of it.

    y = softmax([q @ keys.T + mask, sink]) @ [values, 0], for each of the `group` queries that share
    a head of the cache. A query that may see nothing gives zeros.
    """

    cache: DType
    group: int
    key_size: int
    value_size: int
    has_mask: bool
    name: str = "attention"

    def arguments(self) -> list[Argument]:
        """Those that differ between tokens come first."""
        return [
            Argument("keys", self.cache, "[batch, heads, capacity, key_size]", is_written=True),
            Argument("values", self.cache, "[batch, heads, capacity, value_size]", is_written=True),
            Argument("mask", F32, "[batch, length]"),
            *_numbers("capacity", "length", "batch", "heads"),  # the length counts the new token
            Argument("q", F32, "[batch, heads, group, key_size], already scaled"),
            Argument("key", self.cache, "[batch, heads, key_size]"),
            Argument("value", self.cache, "[batch, heads, value_size]"),
            Argument("sinks", F32, "[heads, group], or -inf for none"),
            Argument("y", F32, "[batch, heads, group, value_size]", is_written=True),
            *_numbers("thread", "threads"),
        ]


def _numbers(*names: str) -> list[Argument]:
    return [Argument(name, INT64, "", is_buffer=False) for name in names]
