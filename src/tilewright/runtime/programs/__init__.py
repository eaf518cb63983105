"""Running a user's compiled program: its sizes, its native call, and its launches on a GPU."""
