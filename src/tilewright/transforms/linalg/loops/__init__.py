"""Structured ops on buffers as loops: in vectors on a CPU, and across threads on a GPU."""
