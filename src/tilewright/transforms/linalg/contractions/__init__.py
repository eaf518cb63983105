"""Finding contractions, and handing each to the kernel of `tw.linear` that computes it."""
