"""Rewrites of `linalg` on tensors, down to loops on buffers."""
