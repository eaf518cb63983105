"""The `gpu` dialect."""

from tilewright.interpreter.ops.gpu import device, host, mma

__all__ = ["device", "host", "mma"]
