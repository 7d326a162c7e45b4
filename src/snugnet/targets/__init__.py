"""The CPUs that snugnet writes C for."""
