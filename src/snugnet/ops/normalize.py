"""Scaling each element by the length of its line, or of its neighbours on that line."""

from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Site
from snugnet.ir import Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.intrinsics import saturate
from snugnet.ir.mathlib import libm
from snugnet.ir.types import INT32, DType
from snugnet.ops.fixed_point import INT32_MAX, rescale
from snugnet.ops.fixed_point_functions import inverse_root
from snugnet.ops.lines import AlongLines

LONGEST_QUANTIZED_LINE = INT32_MAX // 255**2
_SHORTEST_LENGTH = 1e-6


@dataclass(frozen=True)
class L2Normalization(AlongLines):
    """A quantized output has the scale 1/128."""

    name = "l2_normalization"

    def define(self, node: Node, site: Site) -> Element:
        b, (source,), stored = site.builder, node.inputs, self.reader(node, site)

        def read(channel: Expr) -> Expr:
            value = stored(channel)
            return value if source.is_float else value.cast(INT32) - source.zero_point

        total = b.variable("total", 0.0 if source.is_float else 0)
        with b.serial("i", source.row_shape[-1]) as i:
            value = b.bind("value", read(i))
            b.assign(total, total.value + value * value)

        if source.is_float:
            length = b.bind("length", maximum(libm("sqrt", total.value), _SHORTEST_LENGTH))
            return lambda channel: read(channel) / length

        multiplier, shift = inverse_root(b, total.value)

        def element(channel: Expr) -> Expr:
            if source.dtype.name == "uint8":  # LiteRT rounds this type differently.
                steps = rescale(read(channel) << 7, multiplier, shift)
            else:
                steps = rescale(read(channel), multiplier, shift - 7)
            return saturate(steps + node.output.zero_point, DType.of(source.dtype))

        return element


@dataclass(frozen=True)
class LocalResponseNormalization(AlongLines):
    """x * (bias + alpha * the sum of squares within `radius` channels) ** -beta, in floats."""

    name = "local_response_normalization"

    radius: int
    bias: float
    alpha: float
    beta: float

    def define(self, node: Node, site: Site) -> Element:
        b, read, length = site.builder, self.reader(node, site), node.output.row_shape[-1]
        radius = min(self.radius, length)

        def element(channel: Expr) -> Expr:
            total = b.variable("total", 0.0)
            first, stop = maximum(channel - radius, 0), minimum(channel + radius + 1, length)
            with b.serial("i", stop, start=first) as i:
                b.assign(total, total.value + read(i) * read(i))
            return read(channel) * libm("pow", total.value * self.alpha + self.bias, -self.beta)

        return element
