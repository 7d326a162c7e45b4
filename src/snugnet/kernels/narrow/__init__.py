"""Filters whose weights stay codes of a few bits in flash."""
