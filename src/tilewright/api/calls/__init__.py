"""Calling a function of a compiled program: natively, on a GPU, or in the interpreter."""
