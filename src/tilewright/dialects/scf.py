"""The `scf` dialect."""

from xdsl.dialects.scf import ForOp, IfOp, Scf as DIALECT

__all__ = ["DIALECT", "ForOp", "IfOp"]
