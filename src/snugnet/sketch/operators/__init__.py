"""The operators of a sketch. `methods.py` makes each function a method, without its `g`."""
