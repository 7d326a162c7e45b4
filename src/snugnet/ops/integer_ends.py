"""Leave out the conversions from and to float at a quantized model's ends.

Converting each element commutes with moving elements. So the moves between an end and its
conversion are done on the integers, and no result changes.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.graph.graph import Graph, Node, State
from snugnet.graph.passes.feed_back import rounds_back
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.structure import Copy, Join, View
from snugnet.graph.tensor import Tensor
from snugnet.ops.elementwise.quantize import Dequantize, Quantize, dequantized, quantized
from snugnet.ops.movement.pad import Pad
from snugnet.ops.window.resize import ResizeNearest
from snugnet.support.text import brief


class IntegerEnds(NamedTuple):
    graph: Graph
    left: list[str]
    """A sentence for each end that stays float, with the reason."""


def with_integer_ends(graph: Graph) -> IntegerEnds:
    """State becomes integer too, where it is quantized as it was dequantized."""
    ends = _Ends(graph := remove_unused(graph))
    quantizers = {tensor: ends.quantizer(tensor) for tensor in graph.inputs if tensor.is_float}
    sources = {tensor: ends.source(tensor) for tensor in graph.outputs if tensor.is_float}
    left = [
        f"the {side} {brief(tensor.name)} stays float, since {reason}."
        for side, found in (("input", quantizers), ("output", sources))
        for tensor, reason in found.items()
        if isinstance(reason, str)
    ]

    inputs = tuple(ends.entering(tensor, quantizers.get(tensor)) for tensor in graph.inputs)
    outputs = tuple(ends.leaving(tensor, sources.get(tensor)) for tensor in graph.outputs)
    state = tuple(map(ends.carried, graph.state))
    changed = replace(graph, nodes=tuple(ends.nodes()), inputs=inputs, outputs=outputs, state=state)
    return IntegerEnds(remove_unused(changed), left)


class _Ends:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._readers = graph, graph.readers()
        self._writers = {node.output: node for node in graph.nodes}
        self._quantizers: dict[Tensor, Node] = {}
        """For the floats between an input and its conversion: a node that converts them."""
        self._twins: dict[Tensor, Tensor] = {}
        """The integers that take the place of a float."""

    def quantizer(self, end: Tensor) -> Node | str:
        """A node that converts an input as all of its readers do, or why there is none."""
        moved = self._moved_from(end)
        if not set(moved).isdisjoint(self._graph.results):
            return "the model also gives its values as floats"
        readers = [node for tensor in moved for node in self._readers[tensor] if not _moves(node)]
        for node in readers:
            if not isinstance(node.operator, Quantize):
                return f"{node.origin} reads it as floats"
            if not node.output.is_coded_like(readers[0].output):
                return f"{readers[0].origin} and {node.origin} give it different scales"
        return readers[0] if readers else "nothing reads it"

    def source(self, end: Tensor) -> Tensor | str:
        """Integers that are coded like all of those behind an output, or why there are none."""
        integers: list[Tensor] = []
        given: list[ArrayLike] = []
        for tensor in self._moved_to(end):
            node = self._writers.get(tensor)
            if tensor.data is not None:
                given.append(tensor.data)
            elif node is None:
                return "it holds the floats of an input or of state"
            elif isinstance(node.operator, Dequantize):
                integers += node.inputs
            elif not _moves(node):
                return f"{node.origin} computes it in floats"
            elif isinstance(node.operator, Pad):
                given.append(np.float32(node.operator.fill))

        if not integers:
            return "it is constant"
        first = integers[0]
        if not all(each.is_coded_like(first) for each in integers):
            return "its parts have different scales"
        if not all(np.array_equal(dequantized(quantized(x, first), first), x) for x in given):
            return "it holds a constant that no integer of its scale stands for"
        return first

    def entering(self, end: Tensor, quantizer: Node | str | None) -> Tensor:
        if not isinstance(quantizer, Node):
            return end
        for tensor in self._moved_from(end):
            self._quantizers[tensor] = quantizer
            self._twins[tensor] = _coded(tensor, quantizer.output)
        return self._twins[end]

    def leaving(self, end: Tensor, source: Tensor | str | None) -> Tensor:
        if not isinstance(source, Tensor):
            return end
        for tensor in self._moved_to(end):
            if tensor.data is None:
                self._twins.setdefault(tensor, _coded(tensor, source))
        return self._twins[end]

    def carried(self, state: State) -> State:
        quantizer, source = self.quantizer(state.current), self.source(state.value)
        if isinstance(quantizer, str) or isinstance(source, str):
            return state
        if not rounds_back(source, quantizer.output):
            return state
        current, value = self.entering(state.current, quantizer), self.leaving(state.value, source)
        return State(current, value, _stored(state.initial, current, quantizer))

    def nodes(self) -> Iterator[Node]:
        """The floats are still computed, for other readers. Those that have none go later."""
        for node in self._graph.nodes:
            twin = self._twins.get(node.output)
            if isinstance(node.operator, Quantize) and node.inputs[0] in self._quantizers:
                yield Node(View(), (self._twins[node.inputs[0]],), node.output, node.origin)
                continue
            yield node
            if twin and isinstance(node.operator, Dequantize):
                yield Node(View(), node.inputs, twin, node.origin)
            elif twin:
                yield from self._on_integers(node, twin)

    def _on_integers(self, move: Node, output: Tensor) -> Iterator[Node]:
        quantizer, inputs = self._quantizers.get(move.output), []
        for tensor in move.inputs:
            inputs.append(coded := _coded(tensor, output))
            if tensor.data is not None:
                inputs[-1] = replace(coded, data=_stored(tensor.data, output, quantizer))
            elif quantizer and tensor not in self._quantizers:
                yield replace(quantizer, inputs=(tensor,), output=coded)
            else:
                inputs[-1] = self._twins[tensor]

        operator = move.operator
        if isinstance(operator, View):
            operator = View(operator.offset // move.output.dtype.itemsize * output.dtype.itemsize)
        if isinstance(operator, Pad):
            operator = replace(operator, fill=int(_stored(operator.fill, output, quantizer)))
        yield Node(operator, tuple(inputs), output, move.origin)

    def _moved_from(self, end: Tensor) -> list[Tensor]:
        found = [end]
        for tensor in found:
            found += [
                n.output for n in self._readers[tensor] if _moves(n) and n.output not in found
            ]
        return found

    def _moved_to(self, end: Tensor) -> list[Tensor]:
        found = [end]
        for tensor in found:
            if (node := self._writers.get(tensor)) and _moves(node):
                found += [source for source in node.inputs if source not in found]
        return found


def _moves(node: Node) -> bool:
    operator = node.operator
    moves = operator.only_moves or isinstance(operator, View | Join | Copy | Pad | ResizeNearest)
    return moves and node.reads("float32") and node.output.is_float


def _coded(tensor: Tensor, like: Tensor) -> Tensor:
    return replace(tensor, dtype=like.dtype, quantization=like.quantization, data=None)


def _stored(reals: ArrayLike, like: Tensor, quantizer: Node | None) -> NDArray[Any]:
    operator = quantizer and quantizer.operator
    return quantized(
        reals, like, ties_to_even=isinstance(operator, Quantize) and operator.ties_to_even
    )
