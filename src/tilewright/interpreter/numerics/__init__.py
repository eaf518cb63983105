"""Arithmetic on whole arrays, with a bound on what rounding has done to each element."""
