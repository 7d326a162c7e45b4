"""Thin out the rows in flight through a float network's separable convolutions.

Nothing is computed twice. Each runs in groups of channels, which the next layer reads where they
lie. A strided filter keeps the sums of its next output row, which are shorter than the input rows
that it would wait with. Integer sums would be four times as wide.
"""

from dataclasses import replace
from functools import partial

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
from snugnet.recompute.blocks import GROUPS, Block, blocks_of, in_groups, with_blocks

_FEWEST_CHANNELS = 16
"""With fewer channels in a group, the kernels slow down."""


def with_thinner_rows(graph: Graph) -> list[Graph]:
    """A variant, if some filter is strided. Groups alone gain too little."""
    rewrite = partial(in_groups, multiple=1)
    blocks = [block for block in blocks_of(graph) if _is_separable(block) and rewrite(block)]
    strided = {block[-1].whole for block in blocks if _is_strided(block[-1])}
    if not (strided and (grouped := with_blocks(graph, blocks, rewrite))):
        return []

    joined, readers = {block[-1].output for block in blocks}, grouped.readers()
    stacks: dict[Tensor, Tensor] = {}

    def rewritten(node: Node) -> list[Node] | None:
        g = GraphBuilder.replacing(node)
        if node.output in joined:
            if node.output not in graph.needed_after and all(
                map(_is_pointwise, readers[node.output])
            ):
                _, height, width, depth = node.inputs[0].shape
                tall = (1, GROUPS * height, width, depth)
                stacks[node.output] = g.reshape(g.add(Join(), *node.inputs), tall)
            return [*g.nodes, node]
        if node.whole in strided:
            _by_rows_of_taps(g, node)
            return [*g.nodes[:-1], replace(g.nodes[-1], output=node.output)]
        if node.inputs and node.inputs[0] in stacks:
            return [_over_stack(node, stacks[node.inputs[0]])]
        return None

    return [remove_unused(grouped.rewritten(rewritten))]


def _is_separable(block: Block) -> bool:
    head, last = block[0], block[-1]
    size, rest = divmod(head.output.shape[3], GROUPS)
    is_plain = _is_float_filter(last) or not isinstance(last.operator, Convolution)
    return size >= _FEWEST_CHANNELS and not rest and _is_pointwise(head) and is_plain


def _is_strided(node: Node) -> bool:
    return isinstance(node.operator, Convolution) and node.operator.rows.stride > 1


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


def _by_rows_of_taps(g: GraphBuilder, node: Node) -> None:
    """Add a filter for each row of taps, and their sum."""
    whole, (x,) = node.operator, node.inputs
    assert isinstance(whole, Convolution) and whole.weights.data is not None
    rows, terms = whole.rows, {}
    # The last comes first, so that a row starts the next sum before this one moves downstream.
    for tap in (rows.size - 1, *range(rows.size - 1)):
        window = Window(stride=rows.stride, before=rows.before - tap * rows.dilation)
        window = window.padded(0, window.input_extent(node.output.height) - x.height)
        data = np.ascontiguousarray(whole.weights.data[:, tap : tap + 1])
        weights = replace(whole.weights, shape=data.shape, data=data)
        term = replace(whole, weights=weights, rows=window, clamp=Clamp())
        terms[tap] = g.add(replace(term, bias=None) if tap else term, x)

    total = terms[0]
    for tap in range(1, rows.size):
        total = g.add(Add(clamp=whole.clamp) if tap == rows.size - 1 else Add(), total, terms[tap])


def _over_stack(node: Node, stack: Tensor) -> Node:
    """With the groups as one tall image, a dilated window reads them where they lie."""
    pointwise, g = node.operator, GraphBuilder.replacing(node)
    assert isinstance(pointwise, Convolution)
    weights = g.reshape(pointwise.weights, (node.output.shape[3], GROUPS, 1, stack.shape[3]))
    rows = Window(GROUPS, dilation=node.output.height)
    return replace(node, operator=replace(pointwise, weights=weights, rows=rows), inputs=(stack,))
