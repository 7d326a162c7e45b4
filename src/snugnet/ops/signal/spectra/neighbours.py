"""Looking back through reshapes, for the rules that fuse a spectrum's layers."""

from snugnet.graph.graph import Graph, Node
from snugnet.graph.structure import is_reshape
from snugnet.graph.tensor import Tensor


class Neighbours:
    def __init__(self, graph: Graph) -> None:
        self._readers, self._kept = graph.readers(), frozenset(graph.needed_after)
        self._producers = {node.output: node for node in graph.nodes}

    def root(self, tensor: Tensor) -> Tensor:
        """The tensor before any reshapes."""
        while (producer := self._producers.get(tensor)) and _keeps_values(producer):
            tensor = producer.inputs[0]
        return tensor

    def private(self, tensor: Tensor) -> tuple[Tensor, Node | None]:
        """The same, as far as each tensor has only one reader. Then also its producer, if any."""
        while tensor not in self._kept and len(set(self._readers[tensor])) == 1:
            producer = self._producers.get(tensor)
            if producer is None or not _keeps_values(producer):
                return tensor, producer
            tensor = producer.inputs[0]
        return tensor, None

    def feeder(self, tensor: Tensor) -> Node | None:
        """The layer whose whole result goes, perhaps reshaped, to the tensor's one reader alone."""
        return self.private(tensor)[1]


def _keeps_values(node: Node) -> bool:
    return is_reshape(node) and node.inputs[0].is_coded_like(node.output)


def variables_of(node: Node) -> list[Tensor]:
    """An elementwise layer's inputs that vary, if none is broadcast and the rest are scalars."""
    found = list(dict.fromkeys(tensor for tensor in node.inputs if tensor.data is None))
    are_whole = all(t.count == (node.output.count if t in found else 1) for t in node.inputs)
    return found if are_whole else []
