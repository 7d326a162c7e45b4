"""Loop functions over Buffers, written with a Builder. Every kernel and the driver are these."""

from snugnet.ir.buffer import Buffer
from snugnet.ir.builder import Builder
from snugnet.ir.expr import Expr

__all__ = ["Buffer", "Builder", "Expr"]
