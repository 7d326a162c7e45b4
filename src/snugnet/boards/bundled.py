"""The boards that come with snugnet, and finding a board by its name or its path."""

import os
from difflib import get_close_matches
from pathlib import Path

from snugnet.boards.reading import Board, read_board
from snugnet.errors import InputError
from snugnet.text import quoted

_FOLDER = Path(__file__).parent / "files"


def bundled_boards() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}


def bundled_board(name: str) -> Path:
    known = {_plain(own): path for own, path in bundled_boards().items()}
    if _plain(name) in known:
        return known[_plain(name)]

    # A part's full number starts with the name of its family.
    nearest = [own for own in known if _plain(name).startswith(own)]
    nearest += get_close_matches(_plain(name), known, n=1)
    hint = f" Did you mean {known[nearest[0]].stem}?" if nearest else ""
    raise InputError(
        f"there is no board {quoted(name)}. Name a board file, or one of "
        f"{', '.join(bundled_boards())}.{hint}"
    )


def find_board(given: str | os.PathLike[str]) -> Board:
    """A file of that name goes before a bundled board."""
    path = Path(given)
    is_path = os.path.isfile(path) or path.suffix or len(path.parts) > 1  # noqa: PTH113 (it never raises)
    return read_board(path if is_path else bundled_board(str(given)))


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
