"""A filter that covers all of a model's input is a dense layer, which needs no im2col.

Its rows lie end to end already. Those of a computed tensor need not, and are better left apart.
So are pushed rows, if the filter can take them one at a time.
"""

from dataclasses import replace

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.structure import View
from snugnet.graph.window import Window
from snugnet.ops.linear.convolution import Convolution


def flatten_covering_filters(graph: Graph) -> Graph:
    contiguous = set(graph.filled_before)
    pushed = {graph.nodes[0].output} if graph.streams_input else set()

    def rewritten(node: Node) -> list[Node] | None:
        operator = node.operator
        if not node.inputs or (source := node.inputs[0]) not in contiguous | pushed:
            return None
        if isinstance(operator, View):
            (pushed if source in pushed else contiguous).add(node.output)
        if not isinstance(operator, Convolution) or operator.rows.size == 1:
            return None
        is_padded = operator.rows.is_padded or operator.columns.is_padded
        if is_padded or operator.weights.shape[1:] != source.shape[1:]:
            return None
        if source in pushed and operator.as_dot(node, source.row_elements):
            return None

        g, depth = GraphBuilder.replacing(node), source.count // source.shape[0]
        weights = g.reshape(operator.weights, (operator.weights.shape[0], 1, 1, depth))
        dense = replace(operator, weights=weights, rows=Window(), columns=Window())
        vectors = g.reshape(source, (source.shape[0], 1, 1, depth))
        return g.finish([g.add(dense, vectors, like=node.output)], [node.output])

    return graph.rewritten(rewritten)
