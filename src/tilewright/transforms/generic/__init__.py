"""Rewrites of loops, memrefs and constants, for every target."""
