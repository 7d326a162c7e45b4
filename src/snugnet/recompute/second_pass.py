"""Compute a tensor again for its late readers, so that it need not wait for them whole.

In a squeeze-and-excite block, the first pass feeds the mean and the second one the product.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from snugnet.graph.control import Control
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.regions import Regions
from snugnet.graph.structure import Join, is_layout
from snugnet.graph.tensor import Tensor
from snugnet.recompute.pieces import work_of

_MOST_NODES = 64


@dataclass(frozen=True)
class SecondPass:
    nodes: tuple[Node, ...]
    """The last one gives the tensor."""
    place: int
    """That of the first node in the graph to read the new result."""
    saved_bytes: int
    """The tensor's, less those of the sources that wait in its place."""

    @property
    def saving_for_work(self) -> float:
        return self.saved_bytes / sum(map(work_of, self.nodes))

    def applied(self, graph: Graph) -> Graph:
        first = {node: replace(node, piece_of=node.whole) for node in self.nodes}
        copies = {node.output: replace(node.output) for node in self.nodes}
        again = (replace(_reading(n, copies), output=copies[n.output]) for n in first.values())

        tensor = self.nodes[-1].output
        earlier = (first.get(node, node) for node in graph.nodes[: self.place])
        later = (_reading(node, {tensor: copies[tensor]}) for node in graph.nodes[self.place :])
        return remove_unused(replace(graph, nodes=(*earlier, *again, *later)))


def _reading(node: Node, copies: dict[Tensor, Tensor]) -> Node:
    if copies.keys().isdisjoint(node.inputs):
        return node
    return replace(node, inputs=tuple(copies.get(tensor, tensor) for tensor in node.inputs))


class SecondPasses:
    """Those that a graph allows."""

    def __init__(self, graph: Graph, regions: Regions) -> None:
        self._graph, self._regions, self._readers = graph, regions, graph.readers()
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        self._producers = {node.output: node for node in graph.nodes if _can_repeat(node)}

        self._last_read = {
            regions.span(tensor).region: place
            for place, node in enumerate(graph.nodes)
            for tensor in node.inputs
        }
        for tensor in graph.needed_after:
            self._last_read[regions.span(tensor).region] = len(graph.nodes)

    def around(self, layers: Sequence[Node]) -> Iterator[SecondPass]:
        """For the tensors that are alive during a stage, and wait whole for some reader."""
        first, last = self._places[layers[0]], self._places[layers[-1]]
        for tensor, producer in self._producers.items():
            uses = [self._places[node] for node in (producer, *self._readers[tensor])]
            if self._last_read.get(self._regions.span(tensor).region) == len(self._places):
                continue
            for earlier, later in pairwise(uses):
                between = [n for n in self._graph.nodes[earlier + 1 : later] if not is_layout(n)]
                is_stored = uses[0] < first or last < later or any(map(_is_barrier, between))
                if between and is_stored and uses[0] <= last and first <= later:
                    yield from self._ever_longer(producer, later)

    def _ever_longer(self, producer: Node, place: int) -> Iterator[SecondPass]:
        """Start further and further back, behind the largest source. Each saves more."""
        nodes, saved = {producer}, 0
        while len(nodes) <= _MOST_NODES:
            ordered = sorted(nodes, key=self._places.__getitem__)
            computed = {node.output for node in ordered}
            sources = (t for node in ordered for t in node.inputs if t not in computed)
            waiting = [t for t in dict.fromkeys(sources) if self._must_wait(t, producer, place)]

            saving = producer.output.bytes - sum(tensor.bytes for tensor in waiting)
            if saving > saved and not all(map(is_layout, nodes)):
                yield SecondPass(tuple(ordered), place, saved := saving)
            largest = max(waiting, key=lambda tensor: tensor.bytes, default=None)
            if largest not in self._producers:
                return
            nodes.add(self._producers[largest])

    def _must_wait(self, source: Tensor, producer: Node, place: int) -> bool:
        """Whether only the second pass would keep a source alive until then."""
        region, own = (self._regions.span(tensor).region for tensor in (source, producer.output))
        dies_sooner = region is own or self._last_read[region] < place
        return dies_sooner and not self._regions.is_external(source)


def _is_barrier(node: Node) -> bool:
    """Whether it gives nothing before it has all the rows of its input, as a mean does."""
    return node.output.height == 1


def _can_repeat(node: Node) -> bool:
    is_special = node.operator.patches or isinstance(node.operator, Join | Control)
    return bool(node.inputs) and not (is_special or node.carried)
