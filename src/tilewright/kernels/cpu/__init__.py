"""The loop nest for CPUs."""
