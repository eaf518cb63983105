"""Integers that depend on a function's inputs, arrays of them, and the solver."""
