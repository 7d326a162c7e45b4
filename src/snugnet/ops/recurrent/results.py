"""Give the results that lie end to end in a node's output tensors of their own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from snugnet.graph.graph import Graph, Node
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor

Part = tuple[int, Tensor]
"""An offset in the node's output, and a tensor that holds the bytes from there on."""


class Results(NamedTuple):
    """What replaces the node."""

    nodes: Sequence[Node]
    parts: Sequence[Part]


class ReadResults:
    """The parts of a node's output that other layers or the caller read, through any views."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self._node, offsets = node, {node.output: 0}
        read = set(graph.results)
        for other in graph.nodes:
            if not isinstance(other.operator, View):
                read.update(other.inputs)
            elif other.inputs[0] in offsets:
                offsets[other.output] = offsets[other.inputs[0]] + other.operator.offset
        self._views = offsets.keys()
        self._parts = [(offset, tensor) for tensor, offset in offsets.items() if tensor in read]

    def any_of(self, offset: int, size: int, but: Part | None = None) -> bool:
        """Whether anything is read among some bytes, other than within one part of them."""
        inside = (part for part in self._parts if offset <= part[0] < offset + size)
        return any(not (but and _holds(but, part)) for part in inside)

    def moved_to(self, results: Results, graph: Graph) -> Graph:
        """Replace the node. Each tensor that is read becomes a view of one of the new results."""
        views = []
        for offset, tensor in self._parts:
            start, holder = next(part for part in results.parts if _holds(part, (offset, tensor)))
            views.append(Node(View(offset - start), (holder,), tensor, self._node.origin))

        nodes: list[Node] = []
        for node in graph.nodes:
            if node is self._node:
                nodes += [*results.nodes, *views]
            elif node.output not in self._views:
                nodes.append(node)
        return replace(graph, nodes=tuple(nodes))


def _holds(outer: Part, inner: Part) -> bool:
    return outer[0] <= inner[0] and inner[0] + inner[1].bytes <= outer[0] + outer[1].bytes
