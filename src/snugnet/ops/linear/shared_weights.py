"""Mark the convolutions whose weights others have too, as an unrolled cell's steps do."""

from collections import defaultdict
from dataclasses import replace

from snugnet.graph.graph import Graph, Node
from snugnet.ops.linear.convolution import Convolution


def mark_shared_weights(graph: Graph) -> Graph:
    """Equal constants are stored once, so no later pass may fit these weights to one layer."""
    sharers: dict[bytes, dict[Node, Convolution]] = defaultdict(dict)
    for node in graph.nodes:
        if isinstance(node.operator, Convolution):
            sharers[node.operator.weight_data][node] = node.operator

    marked = {
        node: [replace(node, operator=replace(operator, shares_weights=True))]
        for group in sharers.values()
        if len(group) > 1
        for node, operator in group.items()
    }
    return graph.rewritten(marked.get)
