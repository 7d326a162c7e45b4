"""The least and the greatest value that each channel of each int8 tensor can take."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Graph, Node
from snugnet.graph.structure import View, is_reshape
from snugnet.graph.tensor import Tensor
from snugnet.numerics.fixed_point import INT32_MAX
from snugnet.numerics.integer_filter import channel_bias, channel_scalings
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.reduction.reduce import Mean
from snugnet.ops.window.pooling import Pooling

Integers = NDArray[np.int64]


class Flow(Enum):
    """How a node's output channels depend on those of its one input."""

    MIXED = auto()
    """An output channel is a weighted sum of all input channels."""
    APART = auto()
    """An output channel depends only on the same input channel."""


class Ranges(NamedTuple):
    low: Integers
    high: Integers

    @property
    def is_constant(self) -> NDArray[np.bool_]:
        return np.asarray(self.low == self.high)


def flow_of(node: Node) -> Flow | None:
    """None for the nodes that this analysis does not see through."""
    operator, output = node.operator, node.output
    if len(node.inputs) != 1 or not node.reads("int8") or output.dtype != np.int8:
        return None
    source = node.inputs[0]
    if source.data is not None or not (source.shape and output.shape):
        return None

    if isinstance(operator, Convolution):
        if operator.has_wide_sums or operator.shares_weights:
            return None
        if operator.groups(node) == 1:
            return Flow.MIXED
        return Flow.APART if operator.is_depthwise(node) else None

    is_mean = isinstance(operator, Mean) and len(source.shape) - 1 not in operator.axes
    keeps_channels = is_reshape(node) or is_mean or isinstance(operator, Pooling)
    return Flow.APART if keeps_channels and source.shape[-1] == output.shape[-1] else None


class ChannelRanges:
    def __init__(self, graph: Graph) -> None:
        self._known: dict[Tensor, Ranges] = {}
        for node in filter(flow_of, graph.nodes):
            source = self.of(node.inputs[0])
            if isinstance(node.operator, Convolution):
                self._known[node.output] = _filtered(node, node.operator, self.seen_by(node))
            elif isinstance(node.operator, View):
                self._known[node.output] = source
            elif isinstance(node.operator, Pooling) and _never_only_padding(node.operator):
                bounds = node.operator.clamp.stored_bounds(node.output)
                self._known[node.output] = Ranges(*(ends.clip(*bounds) for ends in source))
            elif isinstance(node.operator, Mean):
                self._known[node.output] = _averaged(node, source)

    def of(self, tensor: Tensor) -> Ranges:
        channels = tensor.shape[-1]
        return self._known.get(tensor) or Ranges(np.full(channels, -128), np.full(channels, 127))

    def seen_by(self, node: Node) -> Ranges:
        """A convolution's inputs less their zero point, with the zeros that pad them."""
        operator, (source,) = node.operator, node.inputs
        assert isinstance(operator, Convolution)
        low, high = (ends - source.zero_point for ends in self.of(source))
        if operator.rows.is_padded or operator.columns.is_padded:
            return Ranges(np.minimum(low, 0), np.maximum(high, 0))
        return Ranges(low, high)


def plain_weights(operator: Convolution) -> NDArray[np.int32]:
    assert operator.weights.data is not None
    return operator.weights.data.astype(np.int32) - np.int32(operator.weights.zero_point)


def _filtered(node: Node, operator: Convolution, inputs: Ranges) -> Ranges:
    weights, output = plain_weights(operator).astype(np.int64), node.output
    positive, negative = (part(weights, 0).sum(axis=(1, 2)) for part in (np.maximum, np.minimum))
    low, high = inputs if flow_of(node) is Flow.MIXED else (ends[:, None] for ends in inputs)
    bias = channel_bias(operator.weights, operator.bias)
    least = bias + (positive * low + negative * high).sum(axis=1)
    greatest = bias + (positive * high + negative * low).sum(axis=1)

    # Requantizing keeps the order of accumulators, unless they wrap.
    scalings, ends = channel_scalings(node.inputs[0], operator.weights, output), []
    for scaling, *sums in zip(scalings, least.tolist(), greatest.tolist(), strict=True):
        may_wrap = max(map(abs, sums)) << max(1 - scaling.shift, 0) > INT32_MAX
        ends.append((-256, 256) if may_wrap else tuple(map(scaling, sums)))
    results = np.add(ends, output.zero_point, dtype=np.int64).clip(
        *operator.clamp.stored_bounds(output)
    )
    return Ranges(results[:, 0], results[:, 1])


def _never_only_padding(pool: Pooling) -> bool:
    return all(
        w.dilation == 1 and max(w.before, w.after) < w.size for w in (pool.rows, pool.columns)
    )


def _averaged(node: Node, inputs: Ranges) -> Ranges:
    """However the mean rounds, it takes a channel of zeros to zero."""
    is_zero = inputs.is_constant & (inputs.low == node.inputs[0].zero_point)
    zero = node.output.zero_point
    return Ranges(np.where(is_zero, zero, -128), np.where(is_zero, zero, 127))
