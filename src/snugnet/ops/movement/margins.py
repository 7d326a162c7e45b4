"""Mirror a signal's ends beside the model's input, so that the signal itself need not move."""

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.regions import Regions
from snugnet.graph.structure import Join
from snugnet.ops.movement.remap import Remap


def margins_beside_inputs(graph: Graph) -> Graph:
    """Only for an input of one row. A longer one is freed row by row as it is padded."""
    regions, given = Regions(graph), () if graph.keeps_inputs else graph.filled_before

    def rewritten(node: Node) -> list[Node] | None:
        if not isinstance(node.operator, Remap):
            return None
        (source,), taken = node.inputs, node.operator.sources[-1]
        if regions.span(source).region not in given or len(taken) != node.output.count:
            return None
        if source.shape[-1] != source.count or len(taken) >= 2 * source.count or 0 not in taken:
            return None
        start, length = taken.index(0), source.count
        if taken[start : start + length] != tuple(range(length)):
            return None

        g = GraphBuilder.replacing(node)
        signal = g.reshape(source, (length,))
        before, after = (
            [g.add(Remap((margin,)), signal)] if margin else []
            for margin in (taken[:start], taken[start + length :])
        )
        return g.finish([g.add(Join(), *before, g.copy(signal), *after)], [node.output])

    return graph.rewritten(rewritten)
