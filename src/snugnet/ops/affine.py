"""A factor and an offset for each channel of a float tensor: batch norm, a bias, a rescaling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Quantization, Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand
from snugnet.ops.activation import Clamp, Clamping
from snugnet.ops.convolution import Convolution


@dataclass(frozen=True, eq=False)
class Affine(Clamping):
    """Each array has one number, or one for each position on the last axis."""

    name = "affine"
    is_elementwise = True

    factors: NDArray[np.float32]
    offsets: NDArray[np.float32]
    clamp: Clamp = Clamp()

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess()

    def is_channelwise(self, node: Node) -> bool:
        return True

    def along_height(self, node: Node) -> Operator:
        return self

    def absorb(self, node: Node, producer: Node, is_only_reader: bool) -> list[Node] | None:
        earlier = producer.operator
        if not (is_only_reader and isinstance(earlier, Convolution) and earlier.clamp == Clamp()):
            return None
        weights = _scaled(earlier.weights, self.factors)
        if weights is None:
            return None

        data = earlier.float_filter()[1] * self.factors + self.offsets
        bias = Tensor("bias", data.shape, data.dtype, data=data)
        folded = replace(earlier, weights=weights, bias=bias, clamp=self.clamp)
        return [replace(producer, operator=folded, output=node.output)]

    def define(self, node: Node, site: Site) -> Element:
        b, row, line = site.builder, site.row(0), site.index[len(node.output.row_grid) :]

        def element(channel: Expr) -> Expr:
            value = row[(*line, channel)]
            if np.any(self.factors != 1):
                value *= _of_channel(b, "factors", self.factors.tolist(), channel)
            if np.any(self.offsets != 0):
                value += _of_channel(b, "offsets", self.offsets.tolist(), channel)
            return self.clamp.apply(value, node.output)

        return element


def _of_channel(b: Builder, name: str, values: Sequence[float], channel: Expr) -> Operand:
    return b.constant(name, np.array(values, np.float32))[channel] if values[1:] else values[0]


def _scaled(weights: Tensor, factors: NDArray[np.float32]) -> Tensor | None:
    """None if they would no longer fit their small form."""
    assert weights.data is not None
    if np.all(factors == 1):
        return weights
    if (coding := weights.quantization) is not None:
        scales = np.broadcast_to(coding.scales * factors, weights.shape[0])
        return replace(weights, quantization=Quantization(scales, coding.zero_points))
    if weights.dtype == np.float32:
        return replace(weights, data=weights.data * factors[:, None, None, None])
    return None
