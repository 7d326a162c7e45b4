"""Where in its author's Python some IR was written."""

import sys
from typing import NamedTuple

_MACHINERY = (
    "snugnet.support.arguments",
    "snugnet.support.defaults",
    "snugnet.ir.",
    "snugnet.ops.custom.",
    "snugnet.runners.function",
    "snugnet.runners.gpu_function",
    "snugnet.runners.transfers",
    "snugnet.gpu.functions.",
    "contextlib",
    "dataclasses",
)
"""The modules whose frames stand between an author's line and the code that asks for it."""


class SourceSpan(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def caller() -> SourceSpan:
    """The line that called into this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_MACHINERY):
        frame = frame.f_back
    return SourceSpan(frame.f_code.co_filename, frame.f_lineno)


def is_called_by_user() -> bool:
    """Whether the function that asks was called from outside snugnet."""
    return not sys._getframe(2).f_globals.get("__name__", "").startswith("snugnet.")
