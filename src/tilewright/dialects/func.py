"""The `func` dialect."""

from xdsl.dialects.func import Func as DIALECT, FuncOp

__all__ = ["DIALECT", "FuncOp"]
