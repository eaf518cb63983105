"""Code generation for AMDGCN."""
