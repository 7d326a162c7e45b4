"""Board files: the named memories of a chip, and its default target."""

from snugnet.boards.reading import Board, read_board

__all__ = ["Board", "read_board"]
