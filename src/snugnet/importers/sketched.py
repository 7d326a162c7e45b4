"""A sketch as a model, so that it takes the path of a model file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.tensor import Tensor
from snugnet.importers.model import ImportedModel, ListedOperator, ListedTensor


@dataclass(frozen=True)
class SketchedModel(ImportedModel):
    """Its path is that of its Python file, or else only a name for it."""

    target: str | None = None
    """The one that the sketch was made for."""
    auxiliary: int = 0
    """How many of the last outputs stay in a GPU's own memory."""
    fuses: bool = True

    @staticmethod
    def of(graph: Graph, target: str | None, auxiliary: int) -> "SketchedModel":
        inputs, outputs = (tuple(map(_listed, ends)) for ends in (graph.inputs, graph.outputs))
        operators = tuple(_operators(graph))
        return SketchedModel(
            Path("sketch"),
            inputs,
            outputs,
            operators,
            (),
            graph,
            target=target,
            auxiliary=auxiliary,
        )

    def without_auxiliary(self) -> "SketchedModel":
        graph = self.require_graph()
        kept = len(graph.outputs) - self.auxiliary
        graph = replace(graph, outputs=graph.outputs[:kept])
        return replace(self, graph=graph, outputs=self.outputs[:kept], auxiliary=0)


@runtime_checkable
class Sketching(Protocol):
    """`snugnet.Sketch`, as the compiler below it knows it."""

    def as_model(self) -> SketchedModel: ...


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
