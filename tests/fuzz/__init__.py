"""Fuzzers: `differential` compares compiled graphs with their references."""
