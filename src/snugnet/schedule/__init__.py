"""Which kernel computes which rows when, and where those rows are stored."""
