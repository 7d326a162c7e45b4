"""The logarithm of a softmax along the last axis."""

from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Site
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import maximum, minimum, select
from snugnet.ir.intrinsics import exp, saturate
from snugnet.ir.mathlib import libm
from snugnet.ir.types import INT32, DType
from snugnet.ops.fixed_point import INT32_MAX, rescale
from snugnet.ops.fixed_point_functions import logarithm, shifted_right
from snugnet.ops.lines import AlongLines, largest_of
from snugnet.ops.softmax import difference_scaling, exponentials, sum_of_exponentials

_FAR_BELOW = -(2**30)
"""Minus 16 with 26 fraction bits, from where on every result is the least."""


@dataclass(frozen=True)
class LogSoftmax(AlongLines):
    """A quantized output has the scale 1/16, and its type's greatest value as zero point."""

    name = "log_softmax"

    def define(self, node: Node, site: Site) -> Element:
        b, (source,), read = site.builder, node.inputs, self.reader(node, site)
        largest = largest_of(b, source, read)
        if not source.is_float:
            return _in_fixed_point(b, node, lambda i: largest - read(i).cast(INT32))

        total = b.variable("total", 0.0)
        with b.serial("i", source.row_shape[-1]) as i:
            b.assign(total, total.value + exp(read(i) - largest))
        log_total = b.bind("log_total", libm("log", total.value))
        return lambda channel: read(channel) - largest - log_total


def _in_fixed_point(b: Builder, node: Node, distance_of: Element) -> Element:
    (source,), output = node.inputs, node.output
    table = b.constant("exponentials", exponentials(1, source.scale))
    total = sum_of_exponentials(
        b, source.row_shape[-1], lambda i: table[minimum(distance_of(i), table.count - 1)]
    )
    log_total = b.bind("log_total", logarithm(minimum(total.value, INT32_MAX).cast(INT32)))
    scaling, radius = difference_scaling(1, source.scale)

    def element(channel: Expr) -> Expr:
        distance = b.bind("distance", distance_of(channel))
        near = maximum(rescale(-distance, scaling.multiplier, scaling.shift), _FAR_BELOW)
        result = b.bind("result", select(distance <= radius, near, _FAR_BELOW) - log_total)
        return saturate(shifted_right(result, 22) + output.zero_point, DType.of(output.dtype))

    return element
