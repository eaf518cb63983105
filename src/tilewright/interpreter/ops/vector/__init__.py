"""The `vector` dialect."""
