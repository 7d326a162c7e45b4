"""The options of a build, and checking them as a user gave them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

from snugnet.boards import Board, find_board
from snugnet.support.arguments import expect
from snugnet.support.errors import InputError
from snugnet.support.sizes import parse_size
from snugnet.support.text import quoted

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
    """The driver calls two functions of the user's around each turn of a layer."""
    self_test: bool = False
    drops_channels: bool = True
    """Only benchmarks turn this off, to tell what it gains."""
    signature: str | None = None
    trims_rows: bool = True
    """Only references turn this off, so that they share no fault with the build."""
    hop: int | None = None
    """The input is so many new rows of a signal, along which the model's window slides."""
    integer_io: bool = False
    flash: int | None = None
    """A limit on the code and the constants together."""
    recomputes: bool = True
    """Only a refusal's hints turn this off, since each would take a long search of its own."""

    def goal_on(self, usual: str) -> str:
        """`usual` is the target's goal. A limit alone asks for the fastest build within it."""
        has_limit = self.ram is not None or self.flash is not None
        return self.optimize or ("speed" if has_limit else usual)

    @staticmethod
    def checked(
        optimize: str | None,
        ram: int | str | None,
        keep_inputs: bool = False,
        stream_input: bool = False,
        state: str | Iterable[str] = (),
        shape: Shapes = (),
        threads: int = 1,
        board: str | os.PathLike[str] | None = None,
        layer_hooks: bool = False,
        self_test: bool = False,
        signature: str | None = None,
        hop: int | None = None,
        integer_io: bool = False,
        flash: int | str | None = None,
    ) -> "Options":
        goal = optimize if optimize is None else expect.text("optimize", optimize).strip().lower()
        if goal is not None and goal not in GOALS:
            raise InputError(f"cannot optimize for {quoted(goal)}. Use {', '.join(GOALS)}.")

        size = checked_size(ram, "RAM")
        keep_inputs = expect.flag("keep_inputs", keep_inputs)
        stream_input = expect.flag("stream_input", stream_input)
        if not isinstance(board, str | os.PathLike | None):
            expect.refuse("board", board, "a name or a path")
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

        if hop is not None and (isinstance(hop, bool) or not isinstance(hop, Integral) or hop < 1):
            raise InputError(f"a window cannot move by {hop!r} rows. Give --hop 1 or more.")
        if hop is not None and stream_input:
            raise InputError(
                "--hop and --stream-input exclude each other: with --hop, the input is only the "
                "newest rows already. Leave one out."
            )

        return Options(
            goal,
            size,
            keep_inputs,
            stream_input,
            _texts("state", state, "1:0"),
            int(threads),
            _shapes(shape),
            None if board is None else find_board(board),
            expect.flag("layer_hooks", layer_hooks),
            expect.flag("self_test", self_test),
            signature=None if signature is None else expect.text("signature", signature),
            hop=None if hop is None else int(hop),
            integer_io=expect.flag("integer_io", integer_io),
            flash=checked_size(flash, "flash"),
        )


def checked_size(given: int | str | None, memory: str) -> int | None:
    size = parse_size(given) if isinstance(given, str) else given
    if size is not None and not (isinstance(size, Integral) and size >= 0):
        raise InputError(f"{given!r} is not a size of {memory}. Give bytes, or text such as '64K'.")
    return None if size is None else int(size)


def _texts(option: str, given: str | Iterable[str], example: str) -> tuple[str, ...]:
    several = [given] if isinstance(given, str) else given
    return expect.each(option, several, str, f'text such as "{example}"')


def _shapes(given: Shapes) -> tuple[tuple[str, tuple[int, ...]], ...]:
    if isinstance(given, Mapping):
        listed = {name: expect.items("an input's shape", sizes) for name, sizes in given.items()}
        given = [f"{name}={'x'.join(map(str, extents))}" for name, extents in listed.items()]

    shapes: dict[str, tuple[int, ...]] = {}
    for text in _texts("shape", given, "x=1x8"):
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
