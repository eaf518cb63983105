"""Rewrites that select a CPU's own instructions."""
