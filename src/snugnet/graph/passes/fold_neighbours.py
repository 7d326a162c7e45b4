"""Let each node absorb the one before it: a pad into a convolution, a ReLU into a clamp."""

from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor


def fold_neighbours(graph: Graph) -> Graph:
    readers = graph.readers()
    producers: dict[Tensor, Node] = {}

    def folded(node: Node) -> list[Node]:
        nodes = [node]
        if node.inputs and (producer := producers.get(node.inputs[0])):
            is_only_reader = (
                len(readers[producer.output]) == 1 and producer.output not in graph.results
            )
            nodes = node.operator.absorb(node, producer, is_only_reader) or nodes
            while isinstance(producer.operator, View) and producer.inputs[0] in producers:
                producer = producers[producer.inputs[0]]
            if nodes == [node] and producer.output.count == node.inputs[0].count:
                nodes = node.operator.absorb_through_views(node, producer) or nodes
        producers.update((new.output, new) for new in nodes)
        return nodes

    return remove_unused(graph.rewritten(folded))
