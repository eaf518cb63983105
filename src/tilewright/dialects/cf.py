"""The `cf` dialect."""

from xdsl.dialects.cf import Cf as DIALECT

__all__ = ["DIALECT"]
