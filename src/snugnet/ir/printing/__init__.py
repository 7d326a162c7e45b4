"""Printing the IR as the Python that would build it. It is for reading, not for storage."""
