"""Loop functions over Buffers, written with a Builder. Every kernel and the driver are these."""

from typing import TYPE_CHECKING

from snugnet.ir import nodes
from snugnet.ir.analysis.bounds import check_bounds
from snugnet.ir.analysis.regions import access_regions
from snugnet.ir.analysis.verify import verify
from snugnet.ir.buffer import Buffer
from snugnet.ir.builder import Builder
from snugnet.ir.equality import structural_equal, structural_hash
from snugnet.ir.expr import Expr, const, maximum, minimum, ramp, select, var
from snugnet.ir.function import Function
from snugnet.ir.mathlib import libm
from snugnet.ir.passes.simplify import simplify
from snugnet.ir.printing import functions as _printing  # noqa: F401  Registers `str` of the IR.
from snugnet.ir.producer import DataProducer
from snugnet.ir.running.interpreter import interpret
from snugnet.ir.transforms.loops import bind, reorder, split
from snugnet.ir.transforms.rewriting import rewrite, walk
from snugnet.ir.types import IRError

if TYPE_CHECKING:
    from snugnet.runners.function import build

__all__ = [
    "Buffer",
    "Builder",
    "DataProducer",
    "Expr",
    "Function",
    "IRError",
    "access_regions",
    "bind",
    "build",
    "check_bounds",
    "const",
    "interpret",
    "libm",
    "maximum",
    "minimum",
    "nodes",
    "ramp",
    "reorder",
    "rewrite",
    "select",
    "simplify",
    "split",
    "structural_equal",
    "structural_hash",
    "var",
    "verify",
    "walk",
]


def __getattr__(name: str) -> object:
    # The one import that points upward: building needs the C printer, which needs this package.
    if name == "build":
        from snugnet.runners.function import build

        return build
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
