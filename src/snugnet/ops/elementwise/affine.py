"""A factor and an offset for each channel of a float tensor: batch norm, a bias, a rescaling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Quantization, Tensor
from snugnet.ir import Builder, Expr
from snugnet.numerics.activation import Clamp, Clamping
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.linear.convolution import Convolution


class Affine(Elementwise, Clamping):
    """A term that is None is the next operand: a constant for each position on the last axis.

    As an operand, it keeps passes from moving the node to a shape with another last axis.
    """

    name = "affine"

    factor: float | None
    offset: float | None

    def is_channelwise(self, node: Node) -> bool:
        return True

    def absorb(self, node: Node, producer: Node, is_only_reader: bool) -> list[Node] | None:
        earlier = producer.operator
        if not (is_only_reader and isinstance(earlier, Convolution) and earlier.clamp == Clamp()):
            return None
        operands = (np.ravel(t.data) for t in node.inputs[1:] if t.data is not None)
        factors, offsets = (
            next(operands) if term is None else np.array([term], np.float32)
            for term in (self.factor, self.offset)
        )
        if earlier.has_packed_weights and earlier.weights.is_float and np.any(factors != 1):
            return None  # The products would no longer be the few values that their codes name.
        try:
            with np.errstate(over="raise", invalid="raise"):
                weights = _scaled(earlier.weights, factors)
                data = earlier.filter(producer).float_bias * factors + offsets
        except FloatingPointError:
            return None
        if weights is None:
            return None

        bias = Tensor.constant("bias", data)
        folded = replace(earlier, weights=weights, bias=bias, clamp=self.clamp)
        return [replace(producer, operator=folded, output=node.output)]

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        value, *operands = values
        if self.factor != 1:
            value *= operands[0] if self.factor is None else self.factor
        if self.offset != 0:
            value += operands[-1] if self.offset is None else self.offset
        return self.clamp.apply(value, node.output)


def _scaled(weights: Tensor, factors: NDArray[np.float32]) -> Tensor | None:
    """The weights times a factor for each channel. None for float16 weights, which would round."""
    assert weights.data is not None
    if np.all(factors == 1):
        return weights
    if (coding := weights.quantization) is not None:
        scales = np.broadcast_to(coding.scales * factors, weights.shape[0])
        return replace(weights, quantization=Quantization(scales, coding.zero_points))
    if weights.dtype == np.float32:
        return replace(weights, data=weights.data * factors[:, None, None, None])
    return None
