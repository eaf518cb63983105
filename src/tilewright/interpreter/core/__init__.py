"""The state of a run: values, memory and what watches it, and the loop that steps through ops."""
