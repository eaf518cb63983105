"""The `arith` dialect. Ops with no class of their own here are found by `registry.op_class`."""

from xdsl.ir import Dialect

from tilewright.dialects.arith import arithmetic, casts, comparisons
from tilewright.dialects.arith.arithmetic import IntegerOverflowAttr
from tilewright.dialects.arith.casts import (
    ROUNDING_MODES,
    ExtFOp,
    ExtSIOp,
    ExtUIOp,
    TruncFOp,
    TruncIOp,
)
from tilewright.dialects.arith.comparisons import (
    CMPF_PREDICATES,
    CMPI_PREDICATES,
    CmpfOp,
    CmpiOp,
    SelectOp,
)
from tilewright.dialects.arith.constants import (
    ConstantOp,
    constant_int,
    constant_value,
    is_splat,
)
from tilewright.dialects.common.elementwise import NO_FASTMATH, FastMathFlagsAttr

__all__ = [
    "CMPF_PREDICATES",
    "CMPI_PREDICATES",
    "DIALECT",
    "NO_FASTMATH",
    "ROUNDING_MODES",
    "CmpfOp",
    "CmpiOp",
    "ConstantOp",
    "ExtFOp",
    "ExtSIOp",
    "ExtUIOp",
    "FastMathFlagsAttr",
    "SelectOp",
    "TruncFOp",
    "TruncIOp",
    "constant_int",
    "constant_value",
    "is_splat",
]

DIALECT = Dialect(
    "arith",
    [ConstantOp, *arithmetic.OPS, *casts.OPS, *comparisons.OPS],
    [FastMathFlagsAttr, IntegerOverflowAttr],
)
