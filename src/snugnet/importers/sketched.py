"""A sketch as a model, so that it takes the path of a model file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.tensor import Tensor
from snugnet.importers.model import ImportedModel, ListedOperator, ListedTensor


@dataclass(frozen=True)
class SketchedModel:
    graph: Graph
    target: str | None = None
    """The one that the sketch was made for."""
    auxiliary: int = 0
    """How many of the last outputs stay in the build's own memory."""
    fuses: bool = True
    path: Path = Path("sketch")
    """Names the sketch in messages, and gives the default prefix."""
    sources: tuple[Path, ...] = ()
    """The files that were read to make it."""

    def imported(self) -> ImportedModel:
        graph = self.graph
        ends = (tuple(map(_listed, tensors)) for tensors in (graph.inputs, graph.outputs))
        return ImportedModel(self.path, *ends, tuple(_operators(graph)), (), graph)


def _operators(graph: Graph) -> Iterator[ListedOperator]:
    """A call may add several nodes. Its operands and results are what it shares with others."""
    calls: dict[Origin, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        calls[node.origin].append(node)

    for origin, nodes in calls.items():
        read = dict.fromkeys(tensor for node in nodes for tensor in node.inputs)
        made = dict.fromkeys(node.output for node in nodes)
        inputs = tuple(_listed(tensor) for tensor in read if tensor not in made)
        outputs = tuple(_listed(tensor) for tensor in made if tensor not in read)
        yield ListedOperator(origin, inputs, outputs, None)


def _listed(tensor: Tensor) -> ListedTensor:
    return ListedTensor(tensor.name, tensor.dtype.name, tensor.shape, tensor.data is not None)
