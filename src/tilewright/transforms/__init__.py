"""Rewrites, one to a file, and the driver that applies them."""
