"""Unknown ops and declared functions, as calls to a world outside the program."""
