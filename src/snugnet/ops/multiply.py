"""Multiplication."""

from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT32
from snugnet.ops.activation import Clamp, Clamping
from snugnet.ops.elementwise import Elementwise
from snugnet.ops.fixed_point import Scaling, rescale, rescale_small, working_scale


@dataclass(frozen=True)
class Multiply(Elementwise, Clamping):
    name = "multiply_elements"

    clamp: Clamp = Clamp()

    def is_channelwise(self, node: Node) -> bool:
        return node.output.dtype.name != "int16"

    def multiplies(self, node: Node) -> int:
        return node.output.count

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        if node.output.is_float:
            return self.clamp.apply(values[0] * values[1], node.output)

        left, right = (
            v.cast(INT32) - t.zero_point for v, t in zip(values, node.inputs, strict=True)
        )
        scaling = Scaling.nearest(product_factor(node))
        if node.output.dtype.name == "int16":
            product = rescale(left * right, scaling.multiplier, scaling.shift)
        else:
            product = rescale_small(b, left * right, scaling)
        return self.clamp.apply(product + node.output.zero_point, node.output)


def product_factor(node: Node) -> float:
    left, right, output = map(working_scale, (*node.inputs[:2], node.output))
    return float(left * right / output)
