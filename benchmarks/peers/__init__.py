"""Other libraries' GEMMs, our goals beside them, and how both are measured."""
