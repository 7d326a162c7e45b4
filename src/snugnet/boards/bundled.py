"""The boards that come with snugnet, and finding a board by its name or its path."""

import os
from pathlib import Path

from snugnet.boards.board import Board
from snugnet.boards.reading import read_board
from snugnet.support.errors import InputError
from snugnet.support.text import quoted, suggestion

_FOLDER = Path(__file__).parent / "files"


def bundled_boards() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}


def bundled_board(name: str) -> Path:
    known = {_plain(own): path for own, path in bundled_boards().items()}
    if _plain(name) in known:
        return known[_plain(name)]

    # A part's full number starts with the name of its family.
    family = max((own for own in known if _plain(name).startswith(own)), key=len, default=name)
    hint = suggestion(family, bundled_boards())
    raise InputError(f"there is no board file or bundled board {quoted(name)}. {hint}")


def find_board(given: str | os.PathLike[str]) -> Board:
    """A file of that name goes before a bundled board."""
    path = Path(given)
    is_path = os.path.isfile(path) or path.suffix or len(path.parts) > 1  # noqa: PTH113 (it never raises)
    return read_board(path if is_path else bundled_board(str(given)))


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
