"""Fit a build into a limit on flash."""
