"""The `nvgpu` dialect."""

from tilewright.interpreter.ops.nvgpu import mbarriers, tma, warpgroups, warps

__all__ = ["mbarriers", "tma", "warpgroups", "warps"]
