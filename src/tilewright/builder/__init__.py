"""The typed layer through which kernels and rewrites write IR."""

from tilewright.builder.builder import Builder
from tilewright.builder.values import Index, Operand, Value

__all__ = ["Builder", "Index", "Operand", "Value"]
