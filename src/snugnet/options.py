"""What a user can ask of a schedule."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral

from snugnet.errors import InputError
from snugnet.sizes import parse_size
from snugnet.text import quoted

GOALS = ("balanced", "ram", "speed")


@dataclass(frozen=True)
class Options:
    optimize: str | None = None
    ram: int | None = None
    keep_inputs: bool = False
    stream_input: bool = False
    state: tuple[str, ...] = ()

    @staticmethod
    def checked(
        optimize: str | None,
        ram: int | str | None,
        keep_inputs: bool,
        stream_input: bool,
        state: str | Iterable[str],
    ) -> "Options":
        goal = optimize if optimize is None else optimize.strip().lower()
        if goal is not None and goal not in GOALS:
            raise InputError(f"cannot optimize for {quoted(goal)}. Use {', '.join(GOALS)}.")

        size = parse_size(ram) if isinstance(ram, str) else ram
        if size is not None and not (isinstance(size, Integral) and size >= 0):
            raise InputError(f"{ram!r} is not a size of RAM. Give bytes, or text such as '64K'.")

        if keep_inputs and stream_input:
            raise InputError(
                "--keep-inputs and --stream-input exclude each other: a streamed input is never "
                "whole in RAM. Leave one out."
            )
        pairs = (state,) if isinstance(state, str) else tuple(state)
        return Options(goal, size if size is None else int(size), keep_inputs, stream_input, pairs)
