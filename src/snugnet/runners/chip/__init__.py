"""Runs a build on a real chip, through the program of `--serial` and a serial line."""
