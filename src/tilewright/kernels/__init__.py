"""Building the `vector`-dialect IR of a matmul from a schedule."""
