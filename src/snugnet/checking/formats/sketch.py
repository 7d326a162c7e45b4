"""A sketch as checking sees it. Its reference is the IR's interpreter, which takes a graph."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from snugnet.checking.agreement import Agreement
from snugnet.checking.formats.format import SHOWN_TYPES, Format, LayerOutput, Opinion
from snugnet.checking.frameworks.request import INTERPRETER
from snugnet.checking.reference import Framework
from snugnet.graph.control import Control
from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.structure import View, is_layout
from snugnet.graph.tensor import Tensor
from snugnet.importers.sketched import SketchedModel
from snugnet.ops.recurrent.recurrence import Recurrence

_HALF_PRECISION = 2**-10
"""A float32 that is off in its last bit may round to the next float16."""


class SketchFormat(Format):
    """A tensor's key is its place among the inputs and the nodes' results."""

    model: SketchedModel

    def __init__(self, model: SketchedModel, hidden: Collection[str]) -> None:
        super().__init__(model, hidden)
        self._graph = graph = remove_unused(model.require_graph())
        self._tensors = [*graph.inputs, *(node.output for node in graph.nodes), *graph.outputs]
        self._keys = {tensor: key for key, tensor in enumerate(self._tensors)}
        self.inputs = [self._keys[tensor] for tensor in graph.inputs]
        self.outputs = [self._keys[tensor] for tensor in graph.outputs]

    def _showable_results(self) -> Iterator[LayerOutput]:
        packed = _packed(self._graph)
        for node in self._graph.nodes:
            result = node.output
            is_own = result not in packed and (not is_layout(node) or node.inputs[0] in packed)
            has_type = result.dtype.name in (*SHOWN_TYPES, "float16")
            if result in self._graph.outputs or (is_own and has_type and result.count):
                operands = tuple(self._keys[x] for x in node.inputs if x in self._keys)
                yield LayerOutput(node.origin, result.name, self._keys[result], operands)

    @property
    def frameworks(self) -> Sequence[Framework]:
        return [INTERPRETER]

    def write_for_frameworks(self, folder: Path) -> Graph:
        return self._graph

    def write_showing(self, folder: Path, shown: Sequence[LayerOutput]) -> SketchedModel:
        graph = self._graph
        views = [
            Node(View(), (tensor,), replace(tensor), Origin(-1, "output"))
            for tensor in map(self._tensor, shown)
        ]
        outputs = (*graph.outputs, *(view.output for view in views))
        return replace(
            self.model, graph=replace(graph, nodes=(*graph.nodes, *views), outputs=outputs)
        )

    def opinions(self, folder: Path, wanted: Sequence[LayerOutput]) -> Iterator[Opinion]:
        yield self.uncorrected_opinion(folder, wanted)

    def uncorrected_opinion(self, folder: Path, wanted: Sequence[LayerOutput]) -> Opinion:
        graph, given = self._graph, {x: replace(x) for x in map(self._tensor, self.layers)}
        cut = Graph(
            tuple(replace(n, inputs=tuple(given.get(x, x) for x in n.inputs)) for n in graph.nodes),
            (*graph.inputs, *given.values()),
            tuple(map(self._tensor, wanted)),
            tuple(replace(each, value=given.get(each.value, each.value)) for each in graph.state),
        )
        return Opinion(cut, INTERPRETER)

    def agreement(self, layer: LayerOutput, sources: Sequence[str]) -> Agreement:
        is_half = self._tensor(layer).dtype.name == "float16"
        return Agreement(_HALF_PRECISION) if is_half else Agreement()

    def _tensor(self, layer: LayerOutput) -> Tensor:
        return self._tensors[int(layer.key)]


def _packed(graph: Graph) -> set[Tensor]:
    """The tensors that hold several results end to end. The views that pick those out are shown."""
    packed: set[Tensor] = set()
    readers = graph.readers()
    for node in reversed(graph.nodes):
        whole = node.output
        views = [reader.output for reader in readers[whole] if isinstance(reader.operator, View)]
        is_picked = any(
            x in packed or (x.dtype, x.count) != (whole.dtype, whole.count) for x in views
        )
        is_only_viewed = len(views) == len(readers[whole]) and whole not in graph.outputs
        if isinstance(node.operator, Control | Recurrence) or (is_picked and is_only_viewed):
            packed.add(whole)
    return packed
