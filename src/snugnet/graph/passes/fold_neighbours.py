"""Let each node absorb the one before it: a pad into a convolution, a ReLU into a clamp."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor


def fold_neighbours(graph: Graph) -> Graph:
    return remove_unused(graph.rewritten(_Folder(graph).folded))


class _Folder:
    def __init__(self, graph: Graph) -> None:
        self._producers: dict[Tensor, Node] = {}
        self._uses = Counter([*graph.results, *(t for node in graph.nodes for t in node.inputs)])

    def folded(self, node: Node) -> list[Node]:
        nodes = self._absorbed(node) or [node]
        self._producers.update((new.output, new) for new in nodes)
        self._uses.update(tensor for new in nodes for tensor in new.inputs)
        self._release(node.inputs)
        return nodes

    def _release(self, tensors: Iterable[Tensor]) -> None:
        """A node whose output has lost its last reader no longer counts as a reader itself."""
        pending = list(tensors)
        while pending:
            tensor = pending.pop()
            self._uses[tensor] -= 1
            if not self._uses[tensor] and tensor in self._producers:
                pending += self._producers[tensor].inputs

    def _absorbed(self, node: Node) -> list[Node] | None:
        if not node.inputs or (producer := self._producers.get(node.inputs[0])) is None:
            return None

        is_only_reader = self._uses[producer.output] == 1
        if nodes := node.operator.absorb(node, producer, is_only_reader):
            return nodes

        while isinstance(producer.operator, View) and producer.inputs[0] in self._producers:
            producer = self._producers[producer.inputs[0]]
            is_only_reader &= self._uses[producer.output] == 1
        if producer.output.count != node.inputs[0].count:
            return None

        if is_only_reader and (moved := _before_views(node, producer.output)):
            view = Node(View(), (moved.output,), node.output, node.origin)
            if nodes := moved.operator.absorb(moved, producer, True):
                return [*nodes, view]
        return node.operator.absorb_through_views(node, producer)


def _before_views(node: Node, source: Tensor) -> Node | None:
    """An elementwise node moved to the tensor that its first input is a view of, if it can be."""
    viewed, *others = node.inputs
    if not node.operator.is_elementwise or source is viewed or not source.is_coded_like(viewed):
        return None
    if node.output.shape != viewed.shape:
        return None

    constants = []
    for other in others:
        is_by_channel = (other.count,) == other.shape[-1:] == source.shape[-1:]
        if other.data is None or not (other.count == 1 or is_by_channel):
            return None
        shape = (other.count,) if source.shape else ()
        constants.append(replace(other, shape=shape, data=other.data.reshape(shape)))
    output = replace(node.output, shape=source.shape)
    return replace(node, inputs=(source, *constants), output=output)
