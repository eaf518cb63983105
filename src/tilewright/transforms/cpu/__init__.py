"""The rewrites that lower vector IR for a CPU."""
