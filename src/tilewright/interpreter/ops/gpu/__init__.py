"""The `gpu` dialect."""

from tilewright.interpreter.ops.gpu import device, host, mma, reductions

__all__ = ["device", "host", "mma", "reductions"]
