"""Passes over one function, one to a file."""
