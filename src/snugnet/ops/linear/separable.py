"""Thin out the rows in flight through a float network's separable convolutions.

Nothing is computed twice. A convolution and the layers after it that keep channels apart run a
group of channels at a time. A strided depthwise filter keeps the sums of its next output row, which
are shorter than the input rows that it would wait with. Integer sums would be four times as wide.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.structure import Join
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.numerics.activation import Clamp
from snugnet.ops.elementwise.add import Add
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.reduction.reduce import Fold

_GROUPS, _FEWEST_CHANNELS = 4, 16
"""With fewer channels in a group, the kernels slow down."""
_LEAST_GAIN = 0.1
"""Of the RAM. A smaller gain repays neither the steps nor another search for a schedule."""


def with_thinner_rows(graph: Graph) -> list[Graph]:
    """A variant, if one is likely to pay."""
    readers, kept = graph.readers(), set(graph.needed_after)
    followers = {
        reader
        for node in graph.nodes
        if _may_be_divided(node) and node.output not in kept and len(readers[node.output]) == 1
        for reader in readers[node.output]
        if _keeps_channels_apart(reader)
    }
    if not _pays(graph, followers):
        return []
    divided = {node.inputs[0] for node in followers}
    groups: dict[Tensor, list[Tensor]] = {}

    def rewritten(node: Node) -> list[Node] | None:
        g, whole = GraphBuilder.replacing(node), node
        if node in followers:
            results = [_on_group(g, node, n, x) for n, x in enumerate(groups[node.inputs[0]])]
        elif _is_pointwise(node):
            if node.inputs[0] in groups and len(readers[node.inputs[0]]) == 1:
                node = _over_groups(g, node, groups[node.inputs[0]])
            if node.output not in divided:
                return [*g.nodes, node]
            results = [g.add(_of_group(node, n), *node.inputs) for n in range(_GROUPS)]
        else:
            return None
        groups[node.output] = results
        joined = Node(Concatenate(3), tuple(results), node.output, node.origin)
        return [replace(piece, piece_of=whole) for piece in (*g.nodes, joined)]

    return [remove_unused(graph.rewritten(rewritten))]


def _pays(graph: Graph, followers: Collection[Node]) -> bool:
    """By an estimate: a strided filter then waits with about one row less."""
    held, gain = sum(tensor.bytes for tensor in graph.filled_before), 0
    for node in graph.nodes:
        if node.inputs and (access := node.row_access(0)):
            held += node.inputs[0].row_bytes * (access.window.span - 1)
            gain += node.inputs[0].row_bytes * (node in followers and _is_strided(access.window))
    return gain > _LEAST_GAIN * held


def _is_strided(rows: Window) -> bool:
    return min(rows.size, rows.stride) > 1


def _is_float_filter(node: Node) -> bool:
    operator = node.operator
    if type(operator) is not Convolution or operator.block_scales:
        return False
    return operator.weights.is_float and node.reads("float32") and node.output.shape[0] == 1


def _is_pointwise(node: Node) -> bool:
    operator = node.operator
    if not (isinstance(operator, Convolution) and _is_float_filter(node)):
        return False
    return operator.rows == operator.columns == Window() and operator.groups(node) == 1


def _may_be_divided(node: Node) -> bool:
    size, rest = divmod(node.output.row_shape[-1], _GROUPS)
    return _is_pointwise(node) and node.output.height > 1 and size >= _FEWEST_CHANNELS and not rest


def _keeps_channels_apart(node: Node) -> bool:
    if isinstance(node.operator, Fold):
        return node.operator.axes == {1, 2}
    return _is_float_filter(node) and node.operator.is_depthwise(node)


def _of_group(node: Node, number: int) -> Convolution:
    operator, size = node.operator, node.output.shape[3] // _GROUPS
    assert isinstance(operator, Convolution)
    return operator.of_channels(node, range(number * size, (number + 1) * size))


def _on_group(g: GraphBuilder, node: Node, number: int, x: Tensor) -> Tensor:
    if not isinstance(node.operator, Convolution):
        return g.add(node.operator, x)
    depthwise = _of_group(node, number)
    if _is_strided(depthwise.rows):
        return _by_rows_of_taps(g, depthwise, x, node.output.height)
    return g.add(depthwise, x)


def _by_rows_of_taps(g: GraphBuilder, whole: Convolution, x: Tensor, height: int) -> Tensor:
    """A filter for each row of taps, and their sum."""
    assert whole.weights.data is not None
    rows, terms = whole.rows, {}
    # The last comes first, so that a row starts the next sum before this one moves downstream.
    for tap in (rows.size - 1, *range(rows.size - 1)):
        window = Window(stride=rows.stride, before=rows.before - tap * rows.dilation)
        window = window.padded(0, window.input_extent(height) - x.height)
        data = np.ascontiguousarray(whole.weights.data[:, tap : tap + 1])
        weights = replace(whole.weights, shape=data.shape, data=data)
        term = replace(whole, weights=weights, rows=window, clamp=Clamp())
        terms[tap] = g.add(replace(term, bias=None) if tap else term, x)

    total = terms[0]
    for tap in range(1, rows.size):
        total = g.add(Add(clamp=whole.clamp) if tap == rows.size - 1 else Add(), total, terms[tap])
    return total


def _over_groups(g: GraphBuilder, node: Node, parts: list[Tensor]) -> Node:
    """With the groups as one tall image, a dilated window reads them where they lie."""
    pointwise, (_, height, width, depth) = node.operator, parts[0].shape
    assert isinstance(pointwise, Convolution)
    tall = g.reshape(g.add(Join(), *parts), (1, _GROUPS * height, width, depth))
    weights = g.reshape(pointwise.weights, (node.output.shape[3], _GROUPS, 1, depth))
    operator = replace(pointwise, weights=weights, rows=Window(_GROUPS, dilation=height))
    return replace(node, operator=operator, inputs=(tall,))
