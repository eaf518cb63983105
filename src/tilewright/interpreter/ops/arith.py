"""The `arith` dialect."""

from collections.abc import Callable
from functools import partial
from typing import Any

from xdsl.dialects.builtin import IntegerAttr, MemRefType
from xdsl.ir import Operation

from tilewright.dialects import arith
from tilewright.interpreter.core.bounds import Step
from tilewright.interpreter.core.constants import constant_value
from tilewright.interpreter.core.divergence import joined
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import BOOL, E8M0, Kind
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import prepares
from tilewright.interpreter.core.rounding import NEAREST_EVEN
from tilewright.interpreter.core.values import Value, derived, rearranged, with_rank
from tilewright.interpreter.numerics import elementwise, floats
from tilewright.interpreter.numerics.casts import CASTS, float_to_float
from tilewright.interpreter.numerics.integers import SIGNED, UNSIGNED, unbounded
from tilewright.interpreter.numerics.promises import flags_of, keeping_promises, with_equal_shapes


@prepares("arith.constant")
def constant(m: Machine, op: arith.ConstantOp) -> Callable[[], Value]:
    return m.per_vscale(constant_value, m, op.value, op.result.type)


@prepares(*elementwise.OPERATIONS)
def operation(m: Machine, op: Operation) -> Callable[..., Value]:
    return keeping_promises(m, op, partial(elementwise.OPERATIONS[op.name], m))


@prepares(*CASTS)
def cast(m: Machine, op: Operation) -> Callable[..., Value]:
    if isinstance(op.results[0].type, MemRefType):
        raise Unsupported(f"the interpreter has no meaning for {op.name} of a memref")
    kind = m.kind(op.results[0])
    if isinstance(op, arith.TruncFOp):
        step = Step.FREE_CAST if "contract" in flags_of(op) else Step.CAST  # it may be left out
        truncate = partial(float_to_float, m, kind=kind, mode=_mode(op), step=step)
        return keeping_promises(m, op, truncate)
    return keeping_promises(m, op, partial(elementwise.apply, m, op.name, kind=kind))


def _mode(op: Operation) -> str:
    mode = op.properties.get("roundingmode")
    return arith.ROUNDING_MODES[mode.value.data] if isinstance(mode, IntegerAttr) else NEAREST_EVEN


@prepares("arith.cmpi", "arith.cmpf")
def compare(m: Machine, op: arith.CmpiOp | arith.CmpfOp) -> Callable[..., Value]:
    return keeping_promises(m, op, partial(elementwise.compare, op.predicate_name))


@prepares("arith.select")
def select(m: Machine, op: Operation) -> Callable[..., Any]:
    def chosen(condition: Value, if_true: Any, if_false: Any) -> Any:
        if condition.doubt is None and condition.data.size == 1:
            return if_true if condition.data.item() else if_false
        if isinstance(if_true, Value) and if_true.shape == if_false.shape:
            return elementwise.select(condition, if_true, if_false)
        return joined(m.known(condition, "a choice"), [if_true], [if_false])

    return with_equal_shapes(op, chosen)


@prepares("arith.addui_extended")
def add_with_carry(m: Machine, op: Operation) -> Callable[..., list[Value]]:
    def added(first: Value, second: Value) -> list[Value]:
        total, bits = elementwise.apply(m, "arith.addi", first, second), first.kind.to_bits
        return [total, derived(bits(total.data) < bits(first.data), BOOL, first, second)]

    return with_equal_shapes(op, added)


@prepares("arith.mulsi_extended", "arith.mului_extended")
def multiply_extended(m: Machine, op: Operation) -> Callable[..., list[Value]]:
    kind, read = m.kind(op.results[0]), SIGNED if op.name == "arith.mulsi_extended" else UNSIGNED

    def multiplied(first: Value, second: Value) -> list[Value]:
        product = unbounded(m, read, first) * unbounded(m, read, second)
        halves = ((half % 2**64).astype("u8") for half in (product, product >> kind.bits))
        return [derived(kind.from_bits(half), kind, first, second) for half in halves]

    return with_equal_shapes(op, multiplied)


@prepares("arith.scaling_extf")
def scaling_extension(m: Machine, op: Operation) -> Callable[..., Value]:
    kind = m.kind(op.results[0])

    def extended(value: Value, scale: Value) -> Value:
        return floats.multiply(
            m, float_to_float(m, value, kind), power_of_two(m, scale, value, kind)
        )

    return keeping_promises(m, op, extended)


@prepares("arith.scaling_truncf")
def scaling_truncation(m: Machine, op: Operation) -> Callable[..., Value]:
    def truncated(value: Value, scale: Value) -> Value:
        quotient = floats.divide(m, value, power_of_two(m, scale, value, value.kind))
        return float_to_float(m, quotient, m.kind(op.results[0]), _mode(op))

    return keeping_promises(m, op, truncated)


def power_of_two(m: Machine, scale: Value, scaled: Value, kind: Kind) -> Value:
    """Only a scale's exponent counts."""
    power = floats.evaluate(m, abs, scale, kind=E8M0, mode="toward_zero", step=Step.CAST)
    factor = float_to_float(m, power, kind)
    return rearranged(partial(with_rank, rank=scaled.data.ndim), factor)
