"""What the rewrites share: the measure of work, and how new nodes stand for the model's layers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.structure import is_layout

_WORK_PER_ELEMENT, _WORK_PER_ROW = 2, 100
"""In multiplies: for loading or storing an element, and for the call that computes a row."""


def work_of(node: Node) -> int:
    """A measure of time that holds on every target, and needs no kernel."""
    if is_layout(node):
        return 0
    elements = sum(tensor.count for tensor in (*node.inputs, node.output))
    moving = _WORK_PER_ELEMENT * elements + _WORK_PER_ROW * node.domain.rows
    return node.operator.multiplies(node) + moving


def total_work(graph: Graph) -> int:
    return sum(map(work_of, graph.nodes))


@contextmanager
def piece_of(node: Node, nodes: list[Node]) -> Iterator[GraphBuilder]:
    """A builder that adds to `nodes`, and whose nodes all count as pieces of one layer."""
    g = GraphBuilder.replacing(node)
    yield g
    nodes += (replace(new, piece_of=node.whole) for new in g.nodes)


def in_order(graph: Graph, layers: Sequence[Node]) -> Graph:
    """With the layers fixed in an order, and each view or join just before its first use."""
    layout = {node.output: node for node in graph.nodes if is_layout(node)}
    nodes, pending = [], [*reversed(layout.values()), *reversed(layers)]
    done: set[Node] = set()
    while pending:
        missing = (layout[t] for t in pending[-1].inputs if t in layout and layout[t] not in done)
        if earlier := next(missing, None):
            pending.append(earlier)
        elif (node := pending.pop()) not in done:
            done.add(node)
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes), is_ordered=True)
