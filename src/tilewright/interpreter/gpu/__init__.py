"""What a GPU adds: waves, barriers, asynchronous copies and matrix units."""
