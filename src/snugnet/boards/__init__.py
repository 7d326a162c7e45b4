"""Board files: the named memories of a chip, and its default target."""

from snugnet.boards.board import Board
from snugnet.boards.bundled import find_board
from snugnet.boards.pools import board_of
from snugnet.boards.reading import read_board

__all__ = ["Board", "board_of", "find_board", "read_board"]
