"""Stored pickles of models name this module."""

from tilewright.torch import QuantizedLinear

__all__ = ["QuantizedLinear"]
