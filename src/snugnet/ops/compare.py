"""Comparisons of quantized values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import binary
from snugnet.ir.types import INT32
from snugnet.ops.elementwise import Elementwise
from snugnet.ops.fixed_point import Scaling, rescale_small

_FRACTION_BITS = 8


@dataclass(frozen=True)
class QuantizedComparison(Elementwise):
    """As in TensorFlow Lite Micro, both sides are first rounded to multiples of 1/256."""

    name = "compare"

    symbol: str

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        # Scales of one and more, which Micro refuses, are brought below it.
        excess = max(math.frexp(max(tensor.scale for tensor in node.inputs))[1], 0)
        left, right = (
            rescale_small(
                b,
                (value.cast(INT32) - tensor.zero_point) << _FRACTION_BITS,
                Scaling.nearest(tensor.scale / 2**excess),
            )
            for value, tensor in zip(values, node.inputs, strict=True)
        )
        return binary(self.symbol, left, right)
