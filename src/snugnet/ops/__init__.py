"""One file for each operator or family, and the arithmetic that they share."""
