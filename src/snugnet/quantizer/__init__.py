"""Turns a float model into an integer one, from file to file."""

from snugnet.quantizer.quantizing import quantize

__all__ = ["quantize"]
