"""Rewrites of attention, which is several operators."""
