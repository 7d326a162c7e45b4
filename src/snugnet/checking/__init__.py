"""Compare a build with its model's own framework."""
