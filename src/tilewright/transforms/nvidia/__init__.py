"""Rewrites that select NVIDIA's instructions."""
