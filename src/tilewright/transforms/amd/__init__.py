"""Rewrites that select AMD's instructions."""
