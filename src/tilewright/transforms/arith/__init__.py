"""Lowering the arithmetic and the number types that a target has no instruction for."""
