"""Leave out the channels that are constant, or that no result depends on. No output bit changes.

Tensors joined by depthwise layers, pools and reshapes form a strand, and keep the same channels. A
strand can lose channels if a convolution starts it and only convolutions end it. The
constant channels are folded into the biases of the convolutions at its end.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Graph, Node
from snugnet.graph.tensor import Quantization, Tensor
from snugnet.numerics.integer_filter import channel_bias
from snugnet.ops.channels.ranges import ChannelRanges, Flow, flow_of, plain_weights
from snugnet.ops.linear.convolution import Convolution

Mask = NDArray[np.bool_]


def drop_constant_channels(graph: Graph, group: int) -> Graph:
    """Channels that were a multiple of `group` stay one."""
    ranges = ChannelRanges(graph)
    kept = _kept_channels(graph, ranges, group)
    narrowed = {
        tensor: replace(tensor, shape=(*tensor.shape[:-1], int(mask.sum())))
        for tensor, mask in kept.items()
    }

    def rewritten(node: Node) -> list[Node] | None:
        if not any(tensor in kept for tensor in (*node.inputs, node.output)):
            return None
        operator, (source,), output = node.operator, node.inputs, node.output
        if isinstance(operator, Convolution):
            operator = _restricted(node, operator, kept.get(source), kept.get(output), ranges)
        inputs = (narrowed.get(source, source),)
        return [Node(operator, inputs, narrowed.get(output, output), node.origin)]

    return graph.rewritten(rewritten)


def _kept_channels(graph: Graph, ranges: ChannelRanges, group: int) -> dict[Tensor, Mask]:
    """A mask for each tensor that loses channels."""
    starts: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if flow_of(node) is Flow.MIXED:
            starts[node.output] = node.output
        elif flow_of(node) is Flow.APART and node.inputs[0] in starts:
            starts[node.output] = starts[node.inputs[0]]

    needed = {start: np.zeros(start.shape[-1], bool) for start in starts.values()}
    opaque = [tensor for node in graph.nodes if flow_of(node) is None for tensor in node.inputs]
    for tensor in (*graph.results, *opaque):
        if tensor in starts:
            needed[starts[tensor]][:] = True

    # All readers of a strand come after its start, so by then its channels are settled.
    for node in reversed(graph.nodes):
        if flow_of(node) is Flow.MIXED:
            assert isinstance(node.operator, Convolution)
            outputs = _fill_up(needed[node.output], group)
            if node.inputs[0] in starts:
                is_read = plain_weights(node.operator)[outputs].any(axis=(0, 1, 2))
                needed[starts[node.inputs[0]]] |= is_read & ~ranges.seen_by(node).is_constant
    return {tensor: needed[start] for tensor, start in starts.items() if not needed[start].all()}


def _fill_up(mask: Mask, group: int) -> Mask:
    """Keep further channels, in place, until their number is a multiple of the group."""
    while len(mask) % group:
        group //= 2
    count = int(mask.sum())
    mask[np.flatnonzero(~mask)[: max(count + -count % group, group) - count]] = True
    return mask


def _restricted(
    node: Node,
    operator: Convolution,
    inputs: Mask | None,
    outputs: Mask | None,
    ranges: ChannelRanges,
) -> Convolution:
    weights, bias = operator.weights, channel_bias(operator.weights, operator.bias)
    data, coding = weights.data, weights.quantization
    assert data is not None and coding is not None

    if inputs is not None and flow_of(node) is Flow.MIXED:
        # A dropped input that is not constant has only zero weights in the outputs that stay.
        totals = plain_weights(operator).sum(axis=(1, 2), dtype=np.int64)
        bias = bias + totals[:, ~inputs] @ ranges.seen_by(node).low[~inputs]
        data = data[..., inputs]
    if outputs is not None:
        scales = coding.scales if len(coding.scales) == 1 else coding.scales[outputs]
        data = data[outputs]
        bias = bias[outputs]
        coding = Quantization(scales, coding.zero_points[:1])

    # Accumulators wrap at 32 bits, so a bias may too.
    offsets = Tensor.constant("bias", bias.astype(np.int32))
    narrow = replace(
        weights, shape=data.shape, quantization=coding, data=np.ascontiguousarray(data)
    )
    return replace(operator, weights=narrow, bias=offsets)
