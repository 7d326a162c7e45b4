"""snugnet compiles trained networks to plain C with every byte placed at compile time."""

from typing import TYPE_CHECKING

from snugnet.errors import (
    DoesNotFitError,
    InputError,
    InternalError,
    SnugnetError,
    ToolError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from snugnet.api import Build, compile

__all__ = [
    "Build",
    "DoesNotFitError",
    "InputError",
    "InternalError",
    "SnugnetError",
    "ToolError",
    "UnsupportedError",
    "compile",
]


def __getattr__(name: str) -> object:
    # The compiler loads on first use, so that `--help` and `snugnet.memory` start quickly.
    if name in ("Build", "compile"):
        from snugnet import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
