"""The part of the `llvm` dialect through which a target's own instructions enter.

xDSL's version is not used: it is slow to import, and every CPU kernel needs this package.
"""

from xdsl.ir import Dialect

from tilewright.dialects.llvm.calls import CallIntrinsicOp, FastMathAttr, InlineAsmOp, TailCallAttr
from tilewright.dialects.llvm.fences import FenceOp, MmraTagAttr
from tilewright.dialects.llvm.functions import (
    CallingConventionAttr,
    FuncOp,
    FunctionType,
    LinkageAttr,
    PointerType,
)
from tilewright.dialects.llvm.values import (
    BitcastOp,
    CastOp,
    ConstantOp,
    ExtractValueOp,
    LlvmOp,
    PoisonOp,
    StructType,
    UndefOp,
    ValueOp,
    ZExtOp,
)

__all__ = [
    "DIALECT",
    "BitcastOp",
    "CallIntrinsicOp",
    "CallingConventionAttr",
    "CastOp",
    "ConstantOp",
    "ExtractValueOp",
    "FastMathAttr",
    "FenceOp",
    "FuncOp",
    "FunctionType",
    "InlineAsmOp",
    "LinkageAttr",
    "LlvmOp",
    "MmraTagAttr",
    "PointerType",
    "PoisonOp",
    "StructType",
    "TailCallAttr",
    "UndefOp",
    "ValueOp",
    "ZExtOp",
]

DIALECT = Dialect(
    "llvm",
    [
        BitcastOp,
        CallIntrinsicOp,
        ConstantOp,
        ExtractValueOp,
        FenceOp,
        FuncOp,
        InlineAsmOp,
        PoisonOp,
        UndefOp,
        ZExtOp,
    ],
    [
        CallingConventionAttr,
        FastMathAttr,
        FunctionType,
        LinkageAttr,
        MmraTagAttr,
        PointerType,
        StructType,
        TailCallAttr,
    ],
)
