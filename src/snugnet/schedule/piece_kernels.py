"""One kernel for all pieces of a layer, since each kernel stores the weights in its own way."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

from snugnet.graph.graph import Graph, Node
from snugnet.kernels.kernel import RowKernel

KernelsByGoals = Callable[[Node, list[str]], list[RowKernel]]


def alike_for_pieces(graph: Graph, kernels_for: KernelsByGoals) -> KernelsByGoals:
    """A piece gets the fastest kernel that suits all its like, or else its own fastest."""
    alike: dict[tuple[Node, int], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.piece_of and node.operator.multiplies(node):
            alike[node.piece_of, node.output.shape[-1]].append(node)
    peers = {node: nodes for nodes in alike.values() for node in nodes}

    @cache
    def tuned(node: Node) -> dict[str, RowKernel]:
        """By name. The portable kernel comes last, and counts only if it is alone."""
        kernels = kernels_for(node, [])
        by_name: dict[str, RowKernel] = {}
        for kernel in kernels[:-1] or kernels:
            by_name.setdefault(kernel.name, kernel)
        return by_name

    def kernels(node: Node, goals: list[str]) -> list[RowKernel]:
        if node not in peers:
            return kernels_for(node, goals)
        offered = [tuned(peer) for peer in peers[node]]
        common = [name for name in offered[0] if all(name in own for own in offered)]
        return [tuned(node)[next(iter(common or tuned(node)))]]

    return kernels
