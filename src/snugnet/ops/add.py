"""Addition and subtraction."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT32
from snugnet.ops.activation import Clamp, Clamping
from snugnet.ops.elementwise import Elementwise
from snugnet.ops.fixed_point import Scaling, rescale_small

_FRACTION_BITS = {"int8": 20, "uint8": 20, "int16": 15}
"""Quantized inputs meet on a common scale with this many bits below the point."""


@dataclass(frozen=True)
class Add(Elementwise, Clamping):
    name = "add"

    clamp: Clamp = Clamp()
    subtracts: bool = False

    def is_channelwise(self, node: Node) -> bool:
        return True

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        combine = operator.sub if self.subtracts else operator.add
        if node.output.is_float:
            return self.clamp.apply(combine(*values), node.output)

        terms, bits = [], _FRACTION_BITS[node.output.dtype.name]
        for value, tensor in zip(values, node.inputs, strict=True):
            steps = value.cast(INT32) - tensor.zero_point
            share = tensor.scale / _common_scale(node)
            if share == 0.5:
                terms.append(steps << (bits - 1))
            else:
                terms.append(rescale_small(b, steps << bits, Scaling.nearest(share)))

        total = b.bind("total", combine(*terms))
        result = rescale_small(b, total, Scaling.nearest(output_factor(node)))
        return self.clamp.apply(result + node.output.zero_point, node.output)


def _common_scale(node: Node) -> float:
    return 2 * max(tensor.scale for tensor in node.inputs) or node.output.scale


def output_factor(node: Node) -> float:
    """What scales a quantized sum to the output. It must be below one."""
    return float(
        _common_scale(node) / (2 ** _FRACTION_BITS[node.output.dtype.name] * node.output.scale)
    )
