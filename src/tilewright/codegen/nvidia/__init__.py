"""Code generation for PTX."""
