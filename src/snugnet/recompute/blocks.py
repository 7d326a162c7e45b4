"""Thin out the rows between a convolution and the filter that follows it.

In an inverted residual block those rows are several times as wide as any others.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ops.elementwise.broadcasting import only_broadcasts
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.volumes import StackedConvolution
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.slice import Slice
from snugnet.ops.reduction.reduce import Fold
from snugnet.ops.window.pooling import Pooling
from snugnet.recompute.pieces import piece_of
from snugnet.sliding.rules import slide_along

GROUPS = 4

Block = Sequence[Node]
"""A convolution, any elementwise layers, and a filter, pool or fold. Each alone reads the last."""
BlockRewrite = Callable[[Block], list[Node] | None]


def block_rewrites(channel_group: int) -> list[BlockRewrite]:
    """The two together may help where neither does alone."""

    def both(block: Block) -> list[Node] | None:
        repeated = with_rows_repeated(block)
        return repeated and in_groups(repeated, channel_group)

    return [partial(in_groups, multiple=channel_group), with_rows_repeated, both]


def blocks_of(graph: Graph) -> list[Block]:
    readers, kept = graph.readers(), set(graph.needed_after)

    def block_from(head: Node) -> Block | None:
        block = [head]
        while len(own := set(readers[block[-1].output])) == 1 and block[-1].output not in kept:
            (node,) = own
            if isinstance(node.operator, Convolution | Pooling):
                return [*block, node] if node.operator.rows.size > 1 else None
            if isinstance(node.operator, Fold):
                return [*block, node] if node.operator.axes == {1, 2} else None
            if not _is_uniform(node, block[-1].output):
                return None
            block.append(node)
        return None

    heads = (node for node in graph.nodes if isinstance(node.operator, Convolution))
    return list(filter(None, map(block_from, heads)))


def _is_uniform(node: Node, source: Tensor) -> bool:
    """Whether a node treats all of its source's rows alike, element by element."""
    others = (tensor for tensor in node.inputs if tensor is not source)
    is_same = all(t.data is not None and t.shape[-1:] in ((), (t.count,)) for t in others)
    return only_broadcasts(node) and is_same and node.output.shape == source.shape


def with_blocks(graph: Graph, blocks: Sequence[Block], rewrite: BlockRewrite) -> Graph | None:
    """None unless all of them can be rewritten."""
    written = {block[-1]: rewrite(block) for block in blocks}
    if not all(written.values()):
        return None
    inner = {node for block in blocks for node in block[:-1]}
    others = replace(graph, nodes=tuple(node for node in graph.nodes if node not in inner))
    return others.rewritten(written.get)


def in_groups(block: Block, multiple: int) -> list[Node] | None:
    """Compute a group of channels at a time, which repeats no multiply.

    The rows that the window still needs stay for every group, but its new rows only for one.
    """
    head, last = block[0], block[-1]
    channels = head.output.shape[3]
    size = -(-channels // (GROUPS * multiple)) * multiple
    assert isinstance(head.operator, Convolution)
    is_apart = isinstance(last.operator, Pooling | Fold) or last.operator.is_depthwise(last)
    is_group = channels < head.whole.output.shape[3]
    if size >= channels or is_group or head.operator.groups(head) > 1 or not is_apart:
        return None
    if not all(slide_along(node, -1) for node in block[1:-1]):
        return None

    nodes: list[Node] = []
    parts = []
    for start in range(0, channels, size):
        pieces: dict[Tensor, Tensor] = {}
        group = range(channels)[start : start + size]
        for node in block:
            with piece_of(node, nodes) as g:
                pieces[node.output] = _of_channels(g, node, group, pieces)
        parts.append(pieces[last.output])
    return [
        *nodes,
        Node(Concatenate(3), tuple(parts), last.output, last.origin, piece_of=last.whole),
    ]


def _of_channels(g: GraphBuilder, node: Node, group: range, pieces: dict[Tensor, Tensor]) -> Tensor:
    def operand(tensor: Tensor) -> Tensor:
        if tensor.data is None or tensor.count == 1 or not node.operator.is_elementwise:
            return pieces.get(tensor, tensor)
        return g.add(Slice((*map(range, tensor.shape[:-1]), group)), tensor)

    operator = node.operator
    if isinstance(operator, Convolution):
        operator = operator.of_channels(node, group)
    return g.add(operator, *map(operand, node.inputs), like=node.output)


def with_rows_repeated(block: Block) -> list[Node] | None:
    """Compute a row anew for each window that reads it, so that only the narrower source waits."""
    head, *between, last = block
    first, filter_ = head.operator, last.operator
    if type(filter_) is not Convolution or not isinstance(first, Convolution):
        return None

    windows = [filter_.rows.taps(y) for y in range(last.output.height)]
    rows = [row for taps in windows for row in taps if 0 <= row < head.output.height]
    if len(set(rows)) == len(rows) or set(rows) != set(range(head.output.height)):
        return None
    places = iter(range(len(rows)))
    taps = [[next(places) if 0 <= r < head.output.height else -1 for r in own] for own in windows]

    access = head.row_access(0)
    assert access is not None
    operators = [
        _reading(first, [access.taps(row) for row in rows]),
        *(node.operator for node in between),
        _reading(filter_, taps),
    ]
    nodes: list[Node] = []
    pieces: dict[Tensor, Tensor] = {}
    for node, operator in zip(block, operators, strict=True):
        with piece_of(node, nodes) as g:
            inputs = (pieces.get(tensor, tensor) for tensor in node.inputs)
            pieces[node.output] = g.add(operator, *inputs, like=node.output)
    return [*nodes[:-1], replace(nodes[-1], output=last.output)]


def _reading(operator: Convolution, sources: Sequence[Sequence[int]]) -> StackedConvolution:
    size, stacked = operator.rows.size, StackedConvolution(**vars(operator))
    return replace(stacked, rows=Window(size, stride=size), sources=tuple(map(tuple, sources)))
