"""The ops on numbers and vectors that MLIR's vector lowering emits.

Only a check reads these, and it leaves them unregistered: see `checker/sketches.py`.
"""

from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation

from tilewright.dialects.arith import CmpfOp, CmpiOp
from tilewright.dialects.vector import CombiningKind
from tilewright.interpreter.core import shapes
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.kinds import BOOL
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means_unverified
from tilewright.interpreter.core.operands import static
from tilewright.interpreter.core.values import Value, derived, with_rank
from tilewright.interpreter.numerics import elementwise, floats
from tilewright.interpreter.ops.vector.combining import folded
from tilewright.ir.traversal import name_of


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in text.split())


ARITH_OPS = {
    f"llvm.{name}": f"arith.{same}"
    for name, same in _pairs(
        """add:addi sub:subi mul:muli sdiv:divsi udiv:divui srem:remsi urem:remui and:andi or:ori
        xor:xori shl:shli lshr:shrui ashr:shrsi fadd:addf fsub:subf fmul:mulf fdiv:divf frem:remf
        fneg:negf sext:extsi trunc:trunci fpext:extf fptrunc:truncf sitofp:sitofp uitofp:uitofp
        fptosi:fptosi fptoui:fptoui intr.smin:minsi intr.smax:maxsi intr.umin:minui intr.umax:maxui
        intr.minnum:minnumf intr.maxnum:maxnumf intr.minimum:minimumf intr.maximum:maximumf"""
    ).items()
}
_REDUCTIONS = _pairs(
    """add:add mul:mul and:and or:or xor:xor smin:minsi smax:maxsi umin:minui umax:maxui fadd:add
    fmul:mul fmin:minnumf fmax:maxnumf fminimum:minimumf fmaximum:maximumf"""
)


def number(op: Operation, name: str) -> int:
    found = op.get_attr_or_prop(name)
    assert isinstance(found, IntegerAttr)
    return found.value.data


@means_unverified(*ARITH_OPS)
def arithmetic(m: Machine, op: Operation) -> Value:
    name = ARITH_OPS[name_of(op)]
    return elementwise.apply(m, name, *m.values(op.operands), kind=m.kind(op.results[0]))


@means_unverified("llvm.intr.fmuladd", "llvm.intr.fma")
def multiply_add(m: Machine, op: Operation) -> Value:
    return floats.multiply_add(m, *m.values(op.operands))


@means_unverified("llvm.icmp", "llvm.fcmp")
def compare(m: Machine, op: Operation) -> Value:
    """The predicates have the numbers that they have in `arith`."""
    names = (CmpiOp if name_of(op) == "llvm.icmp" else CmpfOp).PREDICATES
    return elementwise.compare(names[number(op, "predicate")], *m.values(op.operands))


@means_unverified("llvm.select")
def select(m: Machine, op: Operation) -> Value:
    return elementwise.select(*m.values(op.operands))


def _element(m: Machine, vector: Value, position: Value) -> tuple[Any, Any]:
    """An index that is safe to use, and where the true one was not."""
    at = position.kind.to_bits(m.known(position, "a position"))
    is_outside = at >= vector.shape[0]
    return np.where(is_outside, 0, at).astype(np.int64), is_outside


@means_unverified("llvm.extractelement")
def extract_element(m: Machine, op: Operation) -> Value:
    vector, position = m.values(op.operands)
    at, is_outside = _element(m, vector, position)
    return m.poisoned(shapes.gathered(vector, [at]), is_outside, "a position outside the vector")


@means_unverified("llvm.insertelement")
def insert_element(m: Machine, op: Operation) -> Value:
    vector, value, position = m.values(op.operands)
    at, is_outside = _element(m, vector, position)
    result = shapes.scattered(value, vector, [at])
    return m.poisoned(result, with_rank(is_outside, 2), "a position outside the vector")


@means_unverified("llvm.shufflevector")
def shuffle(m: Machine, op: Operation) -> Value:
    """A scalable mask is all zeros, and is written for a vscale of 1."""
    mask = np.resize(static(op, "mask"), (1, *m.shape(op.results[0].type)))
    both = shapes.concatenated(*m.values(op.operands))
    return m.poisoned(shapes.gathered(both, [np.maximum(mask, 0)]), mask < 0, "a poison index")


@means_unverified("llvm.extractvalue")
def extract_value(m: Machine, op: Operation) -> Any:
    """A struct or an array is a tuple."""
    return reduce(getitem, static(op, "position"), m[op.operands[0]])


@means_unverified("llvm.insertvalue")
def insert_value(m: Machine, op: Operation) -> list[Any]:
    def inserted(whole: tuple[Any, ...], at: int, *rest: int) -> tuple[Any, ...]:
        part = inserted(whole[at], *rest) if rest else m[op.operands[1]]
        return (*whole[:at], part, *whole[at + 1 :])

    return [inserted(m[op.operands[0]], *static(op, "position"))]


@means_unverified(
    *(f"llvm.intr.{each}.reduce.{name}" for each in ("vector", "vp") for name in _REDUCTIONS)
)
def reduction(m: Machine, op: Operation) -> Value:
    operands, mask = m.values(op.operands), None
    if ".vp." in name_of(op):
        *operands, given, length = operands
        mask = m.known(given, "a mask") & _below(m, length, given.shape)
    how = CombiningKind(_REDUCTIONS[name_of(op).rpartition(".")[2]])
    return folded(m, how, operands[0] if operands[1:] else None, operands[-1], mask)


def _below(m: Machine, count: Value, shape: tuple[int, ...]) -> Any:
    return shapes.counting(shape, 0) < count.kind.to_bits(m.known(count, "a length"))[:, None]


@means_unverified("llvm.intr.get.active.lane.mask")
def active_lanes(m: Machine, op: Operation) -> Value:
    operands, shape = m.values(op.operands), m.shape(op.results[0].type)
    first, end = (each.kind.to_bits(each.data)[:, None] for each in operands)
    left = np.where(first < end, end - first, 0)
    return derived(shapes.counting(shape, 0) < left, BOOL, *operands)


@means_unverified("llvm.intr.stepvector", "llvm.intr.vscale")
def steps(m: Machine, op: Operation) -> Value:
    kind, shape = m.kind(op.results[0]), m.shape(op.results[0].type)
    return Value(kind.from_bits(shapes.counting(shape, 0) if shape else np.array([m.vscale])), kind)


def _part(m: Machine, op: Operation, part: Any, whole: Value) -> slice:
    """A scalable part's position is scaled too."""
    (size,) = m.shape(part)
    start = number(op, "pos") * size // part.get_shape()[0]
    if start + size > whole.shape[0]:
        raise Undefined("this part does not lie within the vector")
    return slice(start, start + size)


@means_unverified("llvm.intr.vector.extract")
def extract_part(m: Machine, op: Operation) -> Value:
    whole = m[op.operands[0]]
    return shapes.sliced(whole, _part(m, op, op.results[0].type, whole))


@means_unverified("llvm.intr.vector.insert")
def insert_part(m: Machine, op: Operation) -> Value:
    whole, part = m.values(op.operands)
    at, cut = _part(m, op, op.operands[1].type, whole), partial(shapes.sliced, whole)
    return shapes.concatenated(cut(slice(at.start)), part, cut(slice(at.stop, None)))


@means_unverified("llvm.intr.vector.interleave2")
def interleave(m: Machine, op: Operation) -> Value:
    return shapes.reshaped(shapes.transposed(shapes.stacked(*m.values(op.operands)), [1, 0]), [-1])


@means_unverified("llvm.intr.vector.deinterleave2")
def deinterleave(m: Machine, op: Operation) -> list[Any]:
    return [tuple(shapes.sliced(m[op.operands[0]], slice(first, None, 2)) for first in (0, 1))]
