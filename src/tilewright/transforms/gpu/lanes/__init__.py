"""What `vector_to_gpu` and `distribution` both need to hand a tile out to the lanes of a wave."""
