"""Conversions between floats and quantized integers, and from one quantization to another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr, maximum, minimum, select
from snugnet.ir.intrinsics import round_half_away, saturate
from snugnet.ir.types import FLOAT32, INT32, DType
from snugnet.ops import arithmetic
from snugnet.ops.elementwise import Elementwise
from snugnet.ops.fixed_point import Scaling, rescale, rounded
from snugnet.ops.formula import LookUp


@dataclass(frozen=True)
class Quantize(Elementwise):
    name = "quantize"

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        output = node.output
        low, high = (limit - output.zero_point for limit in DType.of(output.dtype).limits)

        # Clamping comes first, and catches NaN: C cannot convert a float that is out of range.
        steps = b.bind("steps", values[0] / output.scale)
        steps = select(steps > low, select(steps < high, steps, high), low)
        return round_half_away(steps).cast(INT32) + output.zero_point


@dataclass(frozen=True)
class Dequantize(Elementwise):
    name = "dequantize"

    def is_channelwise(self, node: Node) -> bool:
        return True

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        (source,) = node.inputs
        return (values[0].cast(INT32) - source.zero_point).cast(FLOAT32) * source.scale


@dataclass(frozen=True)
class Requantize(Elementwise):
    name = "requantize"

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        (source,), output = node.inputs, node.output
        scaling = Scaling.nearest(source.scale / output.scale)
        if source.dtype.itemsize < 4:
            steps = values[0].cast(INT32) - source.zero_point
        else:
            steps = arithmetic.subtract(values[0], as_expr(source.zero_point))
            if scaling.shift <= 0:
                # What lies beyond would overflow, and saturates either way.
                bound = 2**30 >> -scaling.shift
                steps = minimum(maximum(steps, -bound), bound)
        scaled = rescale(steps, scaling.multiplier, scaling.shift)
        return saturate(scaled + output.zero_point, DType.of(output.dtype))


def requantize_in_floats(source: Tensor, output: Tensor) -> LookUp:
    """From uint8 to uint8, as LiteRT's concatenation does it."""
    factor = np.float32(source.scale) * np.float32(min(1 / output.scale, 2**127))
    steps = np.arange(256, dtype=np.float32) * factor - source.zero_point * factor
    results = [rounded(value) + output.zero_point for value in steps]
    return LookUp(np.clip(results, 0, 255).astype(np.uint8))
