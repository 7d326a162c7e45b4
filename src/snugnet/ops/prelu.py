"""A ReLU whose slope below zero is a tensor."""

from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import select
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import INT32, DType
from snugnet.ops.elementwise import Elementwise
from snugnet.ops.fixed_point import Scaling, rescale, working_scale
from snugnet.ops.multiply import product_factor


@dataclass(frozen=True)
class Prelu(Elementwise):
    name = "prelu"

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        (source, slopes), output = node.inputs, node.output
        if output.is_float:
            x = b.bind("x", values[0])
            return select(x >= 0, x, x * values[1])

        x = b.bind("x", values[0].cast(INT32) - source.zero_point)
        slope = values[1].cast(INT32) - slopes.zero_point
        ratio = working_scale(source) / working_scale(output)
        above, below = map(Scaling.nearest, (ratio, product_factor(node)))
        scaled = select(
            x >= 0,
            rescale(x, above.multiplier, above.shift),
            rescale(x * slope, below.multiplier, below.shift),
        )
        return saturate(scaled + output.zero_point, DType.of(output.dtype))
