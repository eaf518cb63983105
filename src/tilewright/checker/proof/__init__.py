"""Asking an SMT solver whether two functions agree on all inputs."""
