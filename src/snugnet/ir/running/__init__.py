"""Running a function in Python, and binding NumPy arrays to its parameters."""
