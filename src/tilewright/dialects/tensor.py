"""The `tensor` dialect."""

from xdsl.dialects.tensor import Tensor as DIALECT

__all__ = ["DIALECT"]
