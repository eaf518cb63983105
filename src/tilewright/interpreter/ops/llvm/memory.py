"""Pointers into memrefs, as a partial lowering to the `llvm` dialect leaves them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Operation

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means_unverified
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.operands import static
from tilewright.interpreter.core.shapes import counting, reshaped
from tilewright.interpreter.core.values import Value, where, with_rank
from tilewright.interpreter.ops.vector.memory import write
from tilewright.ir import types
from tilewright.ir.traversal import name_of


@dataclass(frozen=True)
class Pointer:
    """Or a vector of them. Its numbers count the scalars from where the view's buffer starts."""

    view: View
    scalars: Array  # [lanes, *shape]

    def to(self, type: Attribute) -> View:
        """Its view, for an access of this type."""
        kind = kind_of(type)
        if kind.bits != self.view.kind.bits or not kind.fills_bytes:
            raise Unsupported(f"a pointer to {self.view.kind.type} cannot be used for {type}")
        return replace(self.view, kind=kind, element_shape=())


def _pointer(found: Any) -> Pointer:
    if not isinstance(found, Pointer):
        raise Unsupported("only a pointer that comes from a memref can be followed")
    return found


@means_unverified("llvm.getelementptr")
def offset(m: Machine, op: Operation) -> Pointer:
    pointer, type = _pointer(m[op.operands[0]]), op.properties["elem_type"]
    (stated,) = static(op, "rawConstantIndices")
    pointer.to(type)
    steps = np.array([stated])
    for operand in op.operands[1:]:
        steps = m.kind(operand).signed(m[operand].data)
        if steps.ndim == 1:
            m.require_defined(m[operand], "an offset")
    start = with_rank(pointer.scalars, max(steps.ndim, pointer.scalars.ndim))
    count = int(np.prod(m.shape(type)))
    return replace(pointer, scalars=start + with_rank(steps, start.ndim) * count)


@means_unverified("llvm.addrspacecast")
def cast(m: Machine, op: Operation) -> Any:
    return m[op.operands[0]]


def _positions(
    op: Operation, pointer: Pointer, shape: tuple[int, ...], mask: Array | None
) -> Array:
    if pointer.scalars.ndim > 1:
        return pointer.scalars
    steps = counting(shape or (1,), 0)
    if mask is not None and name_of(op).endswith(("expandload", "compressstore")):
        steps = np.cumsum(mask, -1) - 1
    return np.asarray(pointer.scalars[:, None] + steps)


@means_unverified(
    "llvm.load", *(f"llvm.intr.masked.{name}" for name in ("load", "gather", "expandload"))
)
def load(m: Machine, op: Operation) -> Value:
    (pointer, *rest), type = m.values(op.operands), op.results[0].type
    view, shape = _pointer(pointer).to(type), m.shape(type)
    mask = m.known(rest[0], "a mask") if rest else None
    value = reshaped(view.read(_positions(op, pointer, shape, mask), m.wanted(mask)), shape)
    if mask is None:
        return value
    return where(mask, value, rest[1] if rest[1:] else m.undefined(op, "poison", view.kind, shape))


@means_unverified(
    "llvm.store", *(f"llvm.intr.masked.{name}" for name in ("store", "scatter", "compressstore"))
)
def store(m: Machine, op: Operation) -> None:
    value, pointer, *rest = m.values(op.operands)
    view = _pointer(pointer).to(op.operands[0].type)
    mask = m.known(rest[0], "a mask") if rest else None
    write(m, view, _positions(op, pointer, value.shape, mask), reshaped(value, [-1]), mask)


@means_unverified("llvm.intr.assume", "llvm.intr.prefetch")
def hint(m: Machine, op: Operation) -> None:
    return None


def descriptor(view: View) -> tuple[Any, ...]:
    """Two pointers, the offset, and unless the rank is 0, the sizes and the strides."""
    pointer, word = Pointer(view, np.zeros(1, np.int64)), kind_of(types.integer(64))
    arrays = (tuple(Value(n, word) for n in each) for each in (view.sizes, view.strides))
    return pointer, pointer, Value(view.offset, word), *(arrays if view.sizes else ())


def described(m: Machine, fields: tuple[Any, ...], type: Attribute) -> View | None:
    """Undo `descriptor`."""
    if len(fields) not in (3, 5) or not isinstance(fields[1], Pointer):
        return None
    _, pointer, offset, *arrays = fields
    view: View = pointer.to(types.element_of(types.element_of(type)))
    sizes, strides = (tuple(m.indices(each)) for each in arrays or ((), ()))
    cells = pointer.scalars * view.cells_per_element
    found = replace(view, base=view.base + cells, offset=m.known(offset, "an offset"))
    found = replace(found, sizes=sizes, strides=strides)
    return replace(found, element_shape=layouts.element_shape(m, type))
