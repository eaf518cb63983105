"""The `memref` dialect."""
