"""Per machine: a schedule, a list of passes, and its intrinsics."""
