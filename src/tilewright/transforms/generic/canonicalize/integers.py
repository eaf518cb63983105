"""Folds of the integer ops of `arith` and `index`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Operation

from tilewright.dialects.arith import CmpiOp, ExtSIOp, ExtUIOp, SelectOp, TruncIOp
from tilewright.dialects.index import CmpOp
from tilewright.ir.types import bits_of
from tilewright.transforms.generic.canonicalize.folding import (
    Fold,
    Folded,
    constant,
    evaluate,
    first_of,
    signed,
    splat_of,
    unsigned,
)


def _ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def _truncating_divide(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else _ceil_divide(a, b)


def _remainder(a: int, b: int) -> int:
    return a - b * _truncating_divide(a, b)


@dataclass(frozen=True)
class _Binary:
    function: Callable[[int, int], int]  # on whole numbers, with no wrapping
    read: Callable[[int, int], int] = signed
    identity: int | None = None  # a right operand that gives the left one
    absorbing: tuple[int, int] | None = None  # a right operand, and the constant that it gives
    is_idempotent: bool = False  # x op x = x
    cancels: bool = False  # x op x = 0
    divides: bool = False
    shifts: bool = False

    def compute(self, op: Operation, bits: int, a: int, b: int) -> int | None:
        """None where the op is undefined or gives poison."""
        a, b = self.read(a, bits), self.read(b, bits)
        if self.shifts and not 0 <= b < bits:
            return None
        if self.divides and (b == 0 or (a, b) == (-1 << bits - 1, -1)):
            return None
        if "isExact" in op.properties and a % (1 << b if self.shifts else b):
            return None
        if _wraps_against_flags(op, lambda read: self.function(read(a, bits), read(b, bits))):
            return None
        return self.function(a, b)

    def fold(self, op: Operation) -> Folded:
        (lhs, rhs), type = op.operands, op.results[0].type
        right = splat_of(rhs)
        if right is not None and right == self.identity:
            return lhs
        if self.absorbing is not None and right == self.absorbing[0]:
            return constant(self.absorbing[1:], type)
        if lhs is rhs and self.is_idempotent:
            return lhs
        if lhs is rhs and self.cancels:
            return constant([0], type)
        return _evaluate(op, partial(self.compute, op))


def _wraps_against_flags(op: Operation, exact: Callable[[Callable[[int, int], int]], int]) -> bool:
    """`exact` gives the result before wrapping, for operands that are read signed or unsigned."""
    flags = getattr(op.properties.get("overflowFlags"), "data", ())
    results = ((read, exact(read)) for read in (signed if f == "nsw" else unsigned for f in flags))
    return any(read(result, bits_of(op.results[0].type)) != result for read, result in results)


def _evaluate(op: Operation, compute: Callable[[int, int, int], int | None]) -> Folded:
    """The `index` dialect leaves its width open, so its folds must be right for 32 bits too."""

    def at_any_width(a: int, b: int) -> int | None:
        wide, narrow = compute(64, a, b), compute(32, a, b)
        if wide is None or narrow is None or signed(wide, 32) != signed(narrow, 32):
            return None
        return wide

    if op.name.startswith("index."):
        return evaluate(op, at_any_width)
    return evaluate(op, partial(compute, bits_of(op.operands[0].type)))


# By their names in `arith` and in `index`.
_BINARY = {
    ("addi", "add"): _Binary(operator.add, identity=0),
    ("subi", "sub"): _Binary(operator.sub, identity=0, cancels=True),
    ("muli", "mul"): _Binary(operator.mul, identity=1, absorbing=(0, 0)),
    ("divsi", "divs"): _Binary(_truncating_divide, identity=1, divides=True),
    ("divui", "divu"): _Binary(operator.floordiv, unsigned, identity=1, divides=True),
    ("ceildivsi", "ceildivs"): _Binary(_ceil_divide, identity=1, divides=True),
    ("ceildivui", "ceildivu"): _Binary(_ceil_divide, unsigned, identity=1, divides=True),
    ("floordivsi", "floordivs"): _Binary(operator.floordiv, identity=1, divides=True),
    ("remsi", "rems"): _Binary(_remainder, absorbing=(1, 0), divides=True),
    ("remui", "remu"): _Binary(_remainder, unsigned, absorbing=(1, 0), divides=True),
    ("andi", "and"): _Binary(operator.and_, identity=-1, absorbing=(0, 0), is_idempotent=True),
    ("ori", "or"): _Binary(operator.or_, identity=0, absorbing=(-1, -1), is_idempotent=True),
    ("xori", "xor"): _Binary(operator.xor, identity=0, cancels=True),
    ("shli", "shl"): _Binary(operator.lshift, identity=0, shifts=True),
    ("shrsi", "shrs"): _Binary(operator.rshift, identity=0, shifts=True),
    ("shrui", "shru"): _Binary(operator.rshift, unsigned, identity=0, shifts=True),
    ("maxsi", "maxs"): _Binary(max, is_idempotent=True),
    ("minsi", "mins"): _Binary(min, is_idempotent=True),
    ("maxui", "maxu"): _Binary(max, unsigned, identity=0, absorbing=(-1, -1), is_idempotent=True),
    ("minui", "minu"): _Binary(min, unsigned, identity=-1, absorbing=(0, 0), is_idempotent=True),
}


def _compare(op: CmpiOp | CmpOp) -> Folded:
    read = unsigned if op.predicate_name.startswith("u") else signed
    holds = getattr(operator, op.predicate_name[-2:])
    if op.lhs is op.rhs:
        return constant([holds(0, 0)], op.result.type)
    return _evaluate(op, lambda bits, a, b: holds(read(a, bits), read(b, bits)))


def _select(op: SelectOp) -> Folded:
    if op.true_value is op.false_value:
        return op.true_value
    condition = splat_of(op.condition)
    if condition is None:
        return None
    return op.true_value if condition else op.false_value


def _resize(read: Callable[[int, int], int], op: Operation) -> Folded:
    bits = bits_of(op.operands[0].type)

    def compute(a: int) -> int | None:
        return None if _wraps_against_flags(op, lambda read: read(a, bits)) else read(a, bits)

    return evaluate(op, compute)


def _undo_extension(op: TruncIOp) -> Folded:
    extension = op.input.owner
    if isinstance(extension, ExtSIOp | ExtUIOp) and extension.input.type == op.result.type:
        return extension.input
    return None


FOLDS: dict[str, Fold] = {
    **{f"arith.{name}": binary.fold for (name, _), binary in _BINARY.items()},
    **{f"index.{name}": binary.fold for (_, name), binary in _BINARY.items()},
    "arith.cmpi": _compare,
    "index.cmp": _compare,
    "arith.select": _select,
    "arith.extsi": partial(_resize, signed),
    "arith.extui": partial(_resize, unsigned),
    "arith.index_cast": partial(_resize, signed),
    "arith.index_castui": partial(_resize, unsigned),
    "arith.trunci": first_of(_undo_extension, partial(_resize, signed)),
}
