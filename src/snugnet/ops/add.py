"""Addition and subtraction."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr, maximum, minimum
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import INT8, INT32
from snugnet.ops import arithmetic
from snugnet.ops.activation import Clamp, Clamping
from snugnet.ops.elementwise import Elementwise
from snugnet.ops.fixed_point import Scaling, rescale, rescale_small

FRACTION_BITS = {"int8": 20, "uint8": 20, "int16": 15}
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

        terms = on_common_scale(b, node, values, FRACTION_BITS[node.output.dtype.name])
        total = b.bind("total", combine(*terms))
        result = rescale_small(b, total, Scaling.nearest(output_factor(node)))
        return self.clamp.apply(result + node.output.zero_point, node.output)


def on_common_scale(b: Builder, node: Node, values: Sequence[Expr], bits: int) -> list[Expr]:
    """Quantized inputs in steps of their common scale, with so many bits below the point."""
    terms = []
    for value, tensor in zip(values, node.inputs, strict=True):
        steps, share = value.cast(INT32) - tensor.zero_point, tensor.scale / common_scale(node)
        if share == 0.5 and bits:
            terms.append(steps << (bits - 1))
        else:
            terms.append(rescale_small(b, steps << bits, Scaling.nearest(share)))
    return terms


def term_on_common_scale(node: Node, operand: int, stored: int) -> int:
    """What a quantized addition makes of one stored input, for kernels that look it up."""
    tensor, bits = node.inputs[operand], FRACTION_BITS[node.output.dtype.name]
    return Scaling.nearest(tensor.scale / common_scale(node))((stored - tensor.zero_point) << bits)


def total_to_output(steps: Expr, source: Tensor, output: Tensor) -> Expr:
    """The int8 for a sum of many inputs, each less its zero point.

    TensorFlow Lite Micro starts such a sum at a stored zero, and not at the zero point.
    """
    scaling = Scaling.nearest(total_factor(source, output))
    total = arithmetic.subtract(steps, as_expr(source.zero_point)) << (FRACTION_BITS["int8"] - 1)
    scaled = minimum(maximum(rescale(total, scaling.multiplier, scaling.shift), -256), 256)
    return saturate(scaled + output.zero_point, INT8)


def total_factor(source: Tensor, output: Tensor) -> float:
    """What scales that sum to the output. It must be below one."""
    return float(2 * source.scale / (2 ** FRACTION_BITS["int8"] * output.scale))


def common_scale(node: Node) -> float:
    return 2 * max(tensor.scale for tensor in node.inputs) or node.output.scale


def output_factor(node: Node) -> float:
    """What scales a quantized sum to the output. It must be below one."""
    return float(
        common_scale(node) / (2 ** FRACTION_BITS[node.output.dtype.name] * node.output.scale)
    )
