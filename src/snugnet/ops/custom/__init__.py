"""Operators that users define, which then are operators like any other."""
