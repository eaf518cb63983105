"""The `index` dialect. Indices have 64 bits."""

from collections.abc import Callable
from functools import partial

from xdsl.ir import Operation

from tilewright.dialects.index import CmpOp
from tilewright.interpreter.core.constants import constant_value
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import prepares
from tilewright.interpreter.core.values import Value, index
from tilewright.interpreter.numerics import elementwise, integers

# Each is an `arith` op less its final i.
_ARITH_NAMES = {
    **{f"index.{name[6:-1]}": name for name in integers.OPERATIONS},
    "index.casts": "arith.index_cast",
    "index.castu": "arith.index_castui",
}


@prepares(*_ARITH_NAMES)
def operation(m: Machine, op: Operation) -> Callable[..., Value]:
    return partial(elementwise.apply, m, _ARITH_NAMES[op.name], kind=m.kind(op.results[0]))


@prepares("index.cmp")
def compare(m: Machine, op: CmpOp) -> Callable[..., Value]:
    return partial(elementwise.compare, op.predicate_name)


@prepares("index.constant", "index.bool.constant")
def constant(m: Machine, op: Operation) -> Callable[[], Value]:
    return m.per_vscale(constant_value, m, op.properties["value"], op.results[0].type)


@prepares("index.sizeof")
def size(m: Machine, op: Operation) -> Callable[[], Value]:
    return partial(index, 64)
