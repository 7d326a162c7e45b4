"""Conversions between floats and quantized integers, and from one quantization to another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr, maximum, minimum
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import FLOAT32, INT32, DType
from snugnet.numerics.fixed_point import Scaling, rescale, rescale_within, rounded
from snugnet.numerics.rounding import nearest_steps, suits_vectors
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.elementwise.formula import LookUp


class Quantize(Elementwise):
    name = "quantize"
    converts = True

    ties_to_even: bool = False
    """As in ONNX. Micro's ties go away from zero."""

    def is_channelwise(self, node: Node) -> bool:
        return suits_vectors(node.output.scale)

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        output = node.output
        steps = nearest_steps(values[0].cast(FLOAT32), output.scale, ties_to_even=self.ties_to_even)
        return saturate(steps + output.zero_point, DType.of(output.dtype))


class Dequantize(Elementwise):
    name = "dequantize"
    gives = "float32"

    def is_channelwise(self, node: Node) -> bool:
        return True

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        return real(values[0], node.inputs[0])


def real(stored: Expr, tensor: Tensor) -> Expr:
    """Dequantize an element of a tensor, unless the tensor holds floats."""
    if tensor.is_float:
        return stored
    return (stored.cast(INT32) - tensor.zero_point).cast(FLOAT32) * tensor.scale


def quantized(reals: ArrayLike, like: Tensor, *, ties_to_even: bool = False) -> NDArray[Any]:
    """What `Quantize` gives for an array."""
    with np.errstate(over="ignore"):
        steps = np.nan_to_num(np.asarray(reals, np.float32) / np.float32(like.scale)).astype(float)
    whole = np.rint(steps) if ties_to_even else np.trunc(steps + np.copysign(0.5, steps))
    limits = np.iinfo(like.dtype)
    return np.asarray(np.clip(whole + like.zero_point, limits.min, limits.max), like.dtype)


def dequantized(stored: NDArray[Any], like: Tensor) -> NDArray[np.float32]:
    """What `Dequantize` gives for an array."""
    steps = (stored.astype(np.int64) - like.zero_point).astype(np.float32)
    return np.asarray(steps * np.float32(like.scale))


class Requantize(Elementwise):
    name = "requantize"
    converts = True

    def is_channelwise(self, node: Node) -> bool:
        return node.output.dtype.itemsize < 4

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        (source,), output = node.inputs, node.output
        scaling = Scaling.nearest(source.scale / output.scale)
        if source.dtype.itemsize < 4:
            steps = values[0].cast(INT32) - source.zero_point
            scaled = rescale_within(b, steps, scaling, 2 ** (8 * source.dtype.itemsize))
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
