"""Operators that step through a sequence, and remember what came before."""
