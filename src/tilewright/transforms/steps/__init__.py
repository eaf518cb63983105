"""A program on buffers as steps: tasks for a CPU's threads, or a GPU's launches in order."""
