"""The squared difference of quantized values."""

from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import DType
from snugnet.ops.add import common_scale, on_common_scale
from snugnet.ops.elementwise import Elementwise
from snugnet.ops.fixed_point import Scaling, rescale

_FRACTION_BITS = {"int8": 7, "int16": 0}


@dataclass(frozen=True)
class QuantizedSquaredDifference(Elementwise):
    name = "squared_difference"

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        output, scaling = node.output, Scaling.nearest(square_factor(node))
        left, right = on_common_scale(b, node, values, _FRACTION_BITS[output.dtype.name])
        difference = b.bind("difference", left - right)
        steps = rescale(difference * difference, scaling.multiplier, scaling.shift)
        return saturate(steps + output.zero_point, DType.of(output.dtype))


def square_factor(node: Node) -> float:
    """What scales the square to the output."""
    bits = _FRACTION_BITS[node.output.dtype.name]
    return float(common_scale(node) ** 2 / (4**bits * node.output.scale))
