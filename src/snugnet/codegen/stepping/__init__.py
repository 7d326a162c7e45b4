"""A run in short steps: the same driver and kernels, rewritten so that they can pause."""
