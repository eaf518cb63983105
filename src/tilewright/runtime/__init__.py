"""Loading and calling compiled kernels. Never imports xDSL."""
