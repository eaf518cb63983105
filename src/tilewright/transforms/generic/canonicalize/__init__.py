"""`-canonicalize`: small simplifications, applied until none is left."""

from itertools import count
from typing import Any

from xdsl.ir import Operation

from tilewright.errors import choose
from tilewright.ir.diagnostics import IRError
from tilewright.transforms.amd.scale_packing import PackScales
from tilewright.transforms.generic.canonicalize import control, floats, integers, shapes, vectors
from tilewright.transforms.generic.canonicalize.blocks import simplify_blocks
from tilewright.transforms.generic.canonicalize.driver import Round
from tilewright.transforms.rewrite import Pass, Remark, Rewrite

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
            round = Round(root, FOLDS, REWRITES)
            changed = round.run(top_down=top_down, limit=max_num_rewrites)
            changed |= simplifies_blocks and simplify_blocks(root)
            if not changed or 0 <= max_iterations <= iteration:
                break
        if changed and test_convergence:
            raise IRError(root, f"canonicalize did not converge in {iteration} iterations")
        round.report(remark)

    return Pass("canonicalize", run)
