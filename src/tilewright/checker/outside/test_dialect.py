"""The few ops of MLIR's `test` dialect that its tests of other passes lean on."""

from collections.abc import Callable
from typing import Any
from zlib import crc32

import numpy as np
from numpy.random import Generator
from xdsl.dialects.builtin import IntegerAttr, StringAttr
from xdsl.ir import Operation

from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, index
from tilewright.ir.traversal import name_of

# How the names start of the test ops that mlir-opt 22.1 folds, moves or rewrites. Other names,
# such as `test.use`, mean as little to it as they do to us.
KNOWN_TO_MLIR = tuple(
    f"test.{start}"
    for start in (
        *("addi", "always_spec", "blackhole", "br", "buffer_based", "call_", "cast", "change_"),
        *("clone_", "conditionally_spec", "constant", "conver", "copy", "create_", "cse_"),
        *("detached_", "dialect_", "direct_", "drop_", "either_", "elementwise_", "erase_"),
        *("fold_", "functional_", "get_tuple", "graph_", "hoist_", "illegal_", "implicit_"),
        *("inline_", "insert_", "invalid", "isolated_", "legal_", "loop_block", "make_tuple"),
        *("manual_", "merge_", "mixed_", "move_", "multi", "native_", "new_op", "one_", "op_"),
        *("post_order", "producing_", "read_buffer", "recursive", "region", "reify_", "remapped_"),
        *("repetitive_", "replace_", "rewrite", "side_effect_", "signature_", "sink_me", "split_"),
        *("store_with", "symbol", "tblgen_", "tensor_based", "test_effects", "three_", "two_"),
        *("type_", "undo_", "unregistered_", "valid", "value_replace", "variadic_"),
    )
)
_UNSIGNED = "umin", "umax"


def _number(op: Operation, name: str) -> int:
    if not isinstance(found := op.get_attr_or_prop(name), IntegerAttr):
        raise Unsupported(f"{name_of(op)} lacks its {name}")
    return int(found.value.data)


def _within_bounds(m: Machine, op: Operation, seed: tuple[int, ...]) -> Value:
    """It is pure, so ops that look alike give the same value."""
    kind, shape = m.kind(op.results[0]), m.shape(op.results[0].type)
    count, half = 2**kind.bits, 2 ** (kind.bits - 1)
    is_signed_only = name_of(op) == "test.value_with_bounds"
    names = ("min", "max") if is_signed_only else ("smin", "smax")
    low, high = ((_number(op, name) + half) % count - half for name in names)
    first, last = (0, count - 1) if is_signed_only else (_number(op, n) % count for n in _UNSIGNED)
    # The unsigned range, as the signed numbers below zero and those from zero on.
    ranges = [(max(low, first + by), min(high, last + by)) for by in (-count, 0)]
    if not (ranges := [(start, end) for start, end in ranges if start <= end]):
        raise Unsupported(f"no value lies within the bounds of this {name_of(op)}")
    rng = np.random.default_rng([*seed, crc32(repr((ranges, shape)).encode())])
    bits = [_drawn(rng, *ranges[rng.integers(len(ranges))]) % 2**64 for _ in np.ndindex(shape)]
    return Value(kind.from_bits(np.array(bits, np.uint64)).reshape(1, *shape), kind)


def _drawn(rng: Generator, first: int, last: int) -> int:
    return (first, last, int(rng.integers(first, last, endpoint=True)))[rng.integers(3)]


def _increment(m: Machine, op: Operation, seed: tuple[int, ...]) -> Value:
    value: Value = m[op.operands[0]]
    return Value(value.kind.from_bits(value.kind.signed(value.data) + 1), value.kind, value.doubt)


def _exact_bound(m: Machine, op: Operation, seed: tuple[int, ...]) -> Any:
    """The number itself, or a size of the tensor or memref."""
    found = m[op.operands[0]]
    if op.get_attr_or_prop("type") not in (None, StringAttr("EQ")):
        raise Unsupported("test.reify_bound may give any lower or upper bound")
    if op.get_attr_or_prop("dim") is None:
        return found
    return index((found.sizes if isinstance(found, View) else found.shape)[_number(op, "dim")])


MEANINGS: dict[str, Callable[[Machine, Operation, tuple[int, ...]], Any]] = {
    "test.with_bounds": _within_bounds,
    "test.value_with_bounds": _within_bounds,
    "test.reflect_bounds": lambda m, op, seed: m[op.operands[0]],
    "test.increment": _increment,
    "test.reify_bound": _exact_bound,
    "test.compare": lambda m, op, seed: None,  # a question to the compiler
}
