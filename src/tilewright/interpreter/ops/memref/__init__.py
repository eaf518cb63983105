"""The `memref` dialect."""

from tilewright.interpreter.ops.memref import access, allocation, views

__all__ = ["access", "allocation", "views"]
