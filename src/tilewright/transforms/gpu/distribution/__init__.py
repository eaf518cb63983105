"""Distribution of contracts across the lanes of a wave. The pass is in `contracts`."""
