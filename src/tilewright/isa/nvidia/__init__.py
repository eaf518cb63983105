"""NVIDIA's tensor cores."""
