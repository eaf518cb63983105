"""Arm's dot products and outer products."""
