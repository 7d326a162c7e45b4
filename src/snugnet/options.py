"""What a user can ask of a schedule."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

from snugnet.boards import Board, find_board
from snugnet.errors import InputError
from snugnet.sizes import parse_size
from snugnet.text import quoted

GOALS = ("balanced", "ram", "speed")
_MOST_THREADS = 256

Shapes = str | Iterable[str] | Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Options:
    optimize: str | None = None
    ram: int | None = None
    keep_inputs: bool = False
    stream_input: bool = False
    state: tuple[str, ...] = ()
    threads: int = 1
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    board: Board | None = None
    layer_hooks: bool = False
    """The driver calls two functions of the user's around each stretch of a layer's work."""
    self_test: bool = False
    drops_channels: bool = True
    """Only benchmarks turn this off, to tell what it gains."""

    @staticmethod
    def checked(
        optimize: str | None,
        ram: int | str | None,
        keep_inputs: bool,
        stream_input: bool,
        state: str | Iterable[str],
        shape: Shapes = (),
        threads: int = 1,
        board: str | os.PathLike[str] | None = None,
        layer_hooks: bool = False,
        self_test: bool = False,
    ) -> "Options":
        goal = optimize if optimize is None else optimize.strip().lower()
        if goal is not None and goal not in GOALS:
            raise InputError(f"cannot optimize for {quoted(goal)}. Use {', '.join(GOALS)}.")

        size = parse_size(ram) if isinstance(ram, str) else ram
        if size is not None and not (isinstance(size, Integral) and size >= 0):
            raise InputError(f"{ram!r} is not a size of RAM. Give bytes, or text such as '64K'.")

        if size is not None and board is not None:
            raise InputError(
                "--ram and --board exclude each other. Set the size in the board file."
            )
        if keep_inputs and stream_input:
            raise InputError(
                "--keep-inputs and --stream-input exclude each other: a streamed input is never "
                "whole in RAM. Leave one out."
            )
        if not (isinstance(threads, Integral) and 1 <= threads <= _MOST_THREADS):
            raise InputError(f"cannot use {threads!r} threads. Give 1 to {_MOST_THREADS}.")

        pairs = (state,) if isinstance(state, str) else tuple(state)
        limit = size if size is None else int(size)
        return Options(
            goal,
            limit,
            keep_inputs,
            stream_input,
            pairs,
            int(threads),
            _shapes(shape),
            None if board is None else find_board(board),
            layer_hooks,
            self_test,
        )


def _shapes(given: Shapes) -> tuple[tuple[str, tuple[int, ...]], ...]:
    if isinstance(given, Mapping):
        given = [f"{name}={'x'.join(map(str, extents))}" for name, extents in given.items()]

    shapes: dict[str, tuple[int, ...]] = {}
    for text in [given] if isinstance(given, str) else given:
        name, _, extents = text.rpartition("=")
        words = re.split(r"\s*[xX,*\N{MULTIPLICATION SIGN}]\s*", extents.strip(" []()"))
        if not name.strip() or not all(re.fullmatch("0*[1-9][0-9]{0,9}", word) for word in words):
            raise InputError(
                f"--shape {quoted(text)} is not a name and positive sizes, such as image=1x3x96x96."
            )
        shape = tuple(map(int, words))
        if shapes.setdefault(name.strip(), shape) != shape:
            raise InputError(f"--shape gives {quoted(name.strip())} two shapes. Keep one.")
    return tuple(shapes.items())
