"""The `builtin` dialect."""

from xdsl.dialects.builtin import Builtin as DIALECT

__all__ = ["DIALECT"]
