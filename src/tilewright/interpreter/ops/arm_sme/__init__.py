"""The `arm_sme` dialect. The streaming vector length is 128 × vscale bits."""

from tilewright.interpreter.ops.arm_sme import memory, products, tiles

__all__ = ["memory", "products", "tiles"]
