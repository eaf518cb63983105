"""The sums: vectors that are computed from a contract's result, and lie in the lanes as it does."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from xdsl.ir import Operation, SSAValue

from tilewright.dialects import scf
from tilewright.ir import types
from tilewright.transforms.gpu.distribution.fragments import Table, after_move
from tilewright.transforms.gpu.distribution.insertions import inserted_box, repeated_layout
from tilewright.transforms.gpu.lanes.loops import carried_by
from tilewright.transforms.matrix.moves import is_move, origins

# Whether all lanes of a wave reach an op together, and hold the same for these values.
Agree: TypeAlias = Callable[[Operation, Sequence[SSAValue]], bool]


def is_elementwise(op: Operation) -> bool:
    """On vectors. An operand may be a scalar, as a condition is."""
    if not (op.name.startswith(("arith.", "math.", "vector.fma")) and len(op.results) == 1):
        return False
    shapes = {types.shape_of(value.type) for value in op.operands} - {()}
    return shapes == {types.shape_of(op.results[0].type)}


def propagate_layouts(
    ops: Sequence[Operation], products: Mapping[SSAValue, Table], agree: Agree
) -> dict[SSAValue, Table]:
    """Forward from the products. Each table has every element of its vector once."""
    layouts = dict(products)

    def first(values: Sequence[SSAValue]) -> Table | None:
        return next((layouts[each] for each in values if each in layouts), None)

    for _ in range(2):  # the second time, a loop's body knows what the loop carries
        for op in ops:
            if isinstance(op, scf.YieldOp) and isinstance(loop := op.parent_op(), scf.ForOp):
                for each in carried_by(loop):
                    table = first([each.result, each.yielded, each.initial])
                    if table is not None and agree(op, [each.result]):
                        layouts[each.argument] = layouts[each.result] = table
            elif (table := first(op.operands)) is not None:
                table = _after(op, table, layouts) if agree(op, op.operands) else None
                if table is not None:
                    layouts.setdefault(op.results[0], table)
    return layouts


def _after(op: Operation, first: Table, layouts: Mapping[SSAValue, Table]) -> Table | None:
    """The result's layout, given that of the first operand that has one."""
    if is_move(op):
        return after_move(origins(op), first)
    if (box := inserted_box(op)) is not None:
        rest = layouts.get(op.operands[1])
        return repeated_layout(op, box, first) if rest is None else rest
    return first if is_elementwise(op) else None
