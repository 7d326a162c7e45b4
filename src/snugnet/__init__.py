"""snugnet compiles trained networks to plain C with every byte placed at compile time."""

from importlib import import_module
from typing import TYPE_CHECKING

from snugnet.support.errors import (
    DoesNotFitError,
    InputError,
    InternalError,
    SnugnetError,
    ToolError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from snugnet.api import Build, compile
    from snugnet.graph.window import Window
    from snugnet.ops.custom.definition import CustomOperator
    from snugnet.pin import pin_model
    from snugnet.quantizer import quantize
    from snugnet.sketch import Sketch

__all__ = [
    "Build",
    "CustomOperator",
    "DoesNotFitError",
    "InputError",
    "InternalError",
    "Sketch",
    "SnugnetError",
    "ToolError",
    "UnsupportedError",
    "Window",
    "compile",
    "pin_model",
    "quantize",
]

# These load on first use, so that `--help` and `snugnet.memory` start quickly.
_MODULES = {
    "Build": "api",
    "compile": "api",
    "pin_model": "pin",
    "quantize": "quantizer",
    "Sketch": "sketch",
    "CustomOperator": "ops.custom.definition",
    "Window": "graph.window",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"snugnet.{_MODULES[name]}"), name)
