"""The `scf` dialect."""

from xdsl.ir import Dialect

from tilewright.dialects.scf import branches, loops, parallel
from tilewright.dialects.scf.branches import ExecuteRegionOp, IfOp, IndexSwitchOp
from tilewright.dialects.scf.loops import ConditionOp, ForOp, WhileOp
from tilewright.dialects.scf.regions import YieldOp

__all__ = [
    "DIALECT",
    "ConditionOp",
    "ExecuteRegionOp",
    "ForOp",
    "IfOp",
    "IndexSwitchOp",
    "WhileOp",
    "YieldOp",
]

DIALECT = Dialect("scf", [YieldOp, *branches.OPS, *loops.OPS, *parallel.OPS])
