"""Arithmetic on floats, and ops of a whole wave: all that is known is that they are functions."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tilewright.checker.inputs import kind_in, static_shape
from tilewright.checker.proof.elements import (
    Element,
    elements_of,
    is_constant,
    unknown_element,
    unknown_number,
    value_of,
)
from tilewright.checker.proof.machine import SymbolicMachine
from tilewright.checker.proof.terms.core import Number, Unprovable, any_of, or_
from tilewright.interpreter.core.meanings import meaning_of
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.numerics.promises import flags_of
from tilewright.ir import types

_MAY_BE_POISON = ("arith.fptosi", "arith.fptoui")


def _name(op: Operation, operands: Sequence[Value], ignored: Sequence[str] = ()) -> Hashable:
    properties = frozenset(each for each in op.properties.items() if each[0] not in ignored)
    return op.name, properties, tuple(value.kind for value in operands)


def _may_be_poison(op: Operation) -> bool:
    """Although its operands are not."""
    return op.name in _MAY_BE_POISON or bool(flags_of(op))


def _is_on_integers(op: Operation) -> bool:
    return not any(kind_in(type).is_float for type in (*op.operand_types, *op.result_types))


def elementwise(m: SymbolicMachine, op: Operation) -> Any:
    operands = m.values(op.operands)
    if all(map(is_constant, operands)) and not flags_of(op):
        return meaning_of(op.name)(m, op)
    if len(op.results) > 1 or len({value.shape for value in operands}) > 1:
        raise Unprovable(f"there is no model of {op.name} on these shapes")
    kind, may_be_poison = kind_in(op.results[0].type), _may_be_poison(op)
    name = m.pool.short_name((_name(op, operands), kind))

    def result(*elements: Element) -> Element:
        args, is_undefined = [each.number for each in elements], any_of(e[1] for e in elements)
        if not may_be_poison:
            return Element(unknown_number(m.pool, name, kind, *args), is_undefined)
        found = unknown_element(m.pool, name, kind, *args)
        return Element(found.number, or_(is_undefined, found.is_undefined))

    return value_of(map(result, *map(elements_of, operands)), kind, operands[0].data.shape)


def combining(m: SymbolicMachine, op: Operation) -> Any:
    """Each element of the result may depend on all of the operands."""
    from tilewright.interpreter.ops.vector.masks import mask_on

    if _is_on_integers(op):
        return meaning_of(op.name)(m, op)
    operands, mask = m.values(op.operands), mask_on(m, op)
    if mask is not None:
        operands.append(Value(mask, kind_in(types.integer(1))))
    return _of_whole(m, op, operands, ())


def of_a_wave(m: SymbolicMachine, op: Any) -> Any:
    """It also depends on the other lanes. Their operands agree if these are the very same terms."""
    if m.path != 1:
        raise Unprovable(f"there is no model of {op.name} in a branch or a long loop")
    operands = m.values(op.operands)
    if op.name == "amdgpu.scaled_mfma":
        from tilewright.interpreter.ops.amdgpu.matrix import selected

        operands[3:] = map(
            selected, operands[3:], (op.scalesIdxA.value.data, op.scalesIdxB.value.data)
        )
    return _of_whole(m, op, operands, ("scalesIdxA", "scalesIdxB"), across_lanes=True)


def _of_whole(
    m: SymbolicMachine,
    op: Operation,
    operands: Sequence[Value],
    ignored: Sequence[str],
    across_lanes: bool = False,
) -> list[Value]:
    elements = [element for value in operands for element in elements_of(value)]
    args: list[Number] = [part for element in elements for part in element]
    is_defined = not (_may_be_poison(op) or any(element.is_undefined for element in elements))
    name = _name(op, operands, ignored), tuple(v.shape for v in operands), tuple(op.result_types)
    # One number stands for all the operands, so that each element is a function of that alone.
    short = m.pool.short_name((name, tuple(args) if across_lanes else ()))
    whole = m.pool.unknown(short, 0, 2**32, *(() if across_lanes else args))
    results = []
    for number, type in enumerate(op.result_types):
        kind, shape = kind_in(type), (1, *static_shape(type, m.vscale))
        m.check_size(size := int(np.prod(shape)))
        found = (unknown_element(m.pool, (short, number, i), kind, whole) for i in range(size))
        results.append(value_of((Element(e[0]) if is_defined else e for e in found), kind, shape))
    return results
