"""Lowering `vector` ops to rows, shuffles and loops, for every target."""
