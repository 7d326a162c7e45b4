"""Drop the nodes that no output depends on."""

from dataclasses import replace

from snugnet.graph.graph import Graph


def remove_unused(graph: Graph) -> Graph:
    needed = set(graph.results)
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.results):
            needed.update(node.inputs)
            kept.append(node)
    return replace(graph, nodes=tuple(reversed(kept)))
