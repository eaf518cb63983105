"""The `nvvm` dialect, and NVIDIA's intrinsics and inline assembly."""
