"""The `nvvm` dialect, and NVIDIA's intrinsics and inline assembly."""

from tilewright.interpreter.ops.nvvm import mma_sync, synchronization, wgmma

__all__ = ["mma_sync", "synchronization", "wgmma"]
