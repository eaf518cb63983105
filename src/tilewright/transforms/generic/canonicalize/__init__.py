"""`-canonicalize`: small simplifications, applied until none is left."""

from itertools import count
from typing import Any

from xdsl.dialects.builtin import IntegerAttr, i1
from xdsl.ir import Attribute, Operation
from xdsl.traits import Commutative

from tilewright.builder import Builder, Value
from tilewright.dialects.arith import constant_value
from tilewright.errors import choose
from tilewright.ir.diagnostics import IRError
from tilewright.transforms.amd.scale_packing import PackScales
from tilewright.transforms.generic.canonicalize import control, floats, integers, shapes, vectors
from tilewright.transforms.generic.canonicalize.blocks import simplify_blocks
from tilewright.transforms.generic.canonicalize.constants import hoist_constants
from tilewright.transforms.generic.canonicalize.folding import CHANGED
from tilewright.transforms.rewrite import Driver, Pass, Remark, Rewrite

FOLDS = {**floats.FOLDS, **integers.FOLDS, **shapes.FOLDS, **vectors.FOLDS}
REWRITES: list[Rewrite[Any, Any]] = [
    control.DropTrueAssertion(),
    control.InlineChosenRegion(),
    control.InlineShortLoop(),
    control.TakeKnownBranch(),
    PackScales(),
]


def canonicalize(
    *,
    max_iterations: int = 10,
    max_num_rewrites: int = -1,
    region_simplify: str = "normal",
    test_convergence: bool = False,
    top_down: bool = True,
) -> Pass:
    """Remove dead ops, fold constants and identities, and pack the scales of scaled MFMAs.

        %a = arith.constant 2 : index
        %b = arith.muli %a, %a : index      ->      %c4 = arith.constant 4 : index
        %c = arith.addi %b, %x : index              %c = arith.addi %x, %c4 : index

    A fold gives exactly the bits that the op would. An op whose constant operands make it
    undefined or poison stays as it is. A negative limit is no limit.
    """
    simplifies_blocks = choose(
        "value of region-simplify",
        region_simplify,
        {"disabled": False, "normal": True, "aggressive": True},
    )

    def run(root: Operation, remark: Remark) -> None:
        for iteration in count(1):
            # As in MLIR, the worklist is a stack.
            driver, ops = Driver(REWRITES, _fold), hoist_constants(root)[:: -1 if top_down else 1]
            changed = driver.run(ops, last_first=True, limit=max_num_rewrites)
            changed |= simplifies_blocks and simplify_blocks(root)
            if not changed or 0 <= max_iterations <= iteration:
                break
        if changed and test_convergence:
            raise IRError(root, f"canonicalize did not converge in {iteration} iterations")
        driver.report(remark)

    return Pass("canonicalize", run)


def _fold(op: Operation, b: Builder) -> Value | Operation | None:
    folded = FOLDS[op.name](op) if op.name in FOLDS else None
    if folded is None:
        return op if _move_constant_right(op) else None
    if isinstance(folded, Attribute):
        return b.value(_constant_name(op, folded), [], op.results[0].type, value=folded)
    return op if folded is CHANGED else b.wrap(folded)


def _move_constant_right(op: Operation) -> bool:
    if len(op.operands) != 2 or not op.has_trait(Commutative, value_if_unregistered=False):
        return False
    lhs, rhs = op.operands
    if constant_value(lhs) is None or constant_value(rhs) is not None:
        return False
    op.operands = (rhs, lhs)
    return True


def _constant_name(folded: Operation, value: Attribute) -> str:
    if not folded.name.startswith("index."):
        return "arith.constant"
    is_bool = isinstance(value, IntegerAttr) and value.type == i1
    return "index.bool.constant" if is_bool else "index.constant"
