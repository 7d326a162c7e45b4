"""Make each step of a recurrent layer, and each trip of a loop over a sequence, a row."""

from snugnet.graph.control import Loop, in_subgraphs
from snugnet.graph.graph import Graph
from snugnet.ops.recurrent.recurrence import Recurrence
from snugnet.ops.recurrent.results import ReadResults
from snugnet.ops.recurrent.rows import recurrence_by_rows
from snugnet.ops.recurrent.walks import loop_by_rows


def steps_as_rows(graph: Graph) -> Graph:
    """The new nodes have several results, which the earlier passes know nothing of."""
    graph = in_subgraphs(graph, steps_as_rows)
    for node in graph.nodes:
        if isinstance(node.operator, Recurrence):
            reads = ReadResults(graph, node)
            graph = reads.moved_to(recurrence_by_rows(node, node.operator, reads), graph)
        elif isinstance(node.operator, Loop):
            reads = ReadResults(graph, node)
            if results := loop_by_rows(node, node.operator, reads):
                graph = reads.moved_to(results, graph)
    return graph
