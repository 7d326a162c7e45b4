"""Rewrites that trade work for RAM, and the choice among them."""
