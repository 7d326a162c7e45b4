"""Interpret a loop's nodes for many trips at once, which saves building their IR for each."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.evaluation import result_of
from snugnet.graph.graph import Node
from snugnet.graph.structure import Copy, Join, View
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder
from snugnet.ir.running.interpreter import interpret
from snugnet.ir.types import DType
from snugnet.ops.elementwise.broadcasting import Elementwise

Values = Mapping[Tensor, NDArray[Any]]
"""As [trip, element], or the elements of one trip."""

_EFFORT_OF_BUILDING = 40
"""Building a node's IR takes about as long as interpreting so many elements."""


class ManyTrips:
    def __init__(self, nodes: Sequence[Node], given: Values, trips: int) -> None:
        self._known, self._trips = dict(given), trips
        self.effort = _EFFORT_OF_BUILDING + trips
        for node in nodes:
            self._known[node.output] = self._results(node).reshape(trips, node.output.count)

    def knows(self, tensor: Tensor) -> bool:
        return tensor in self._known or tensor.data is not None

    def of(self, tensor: Tensor) -> NDArray[Any]:
        if tensor.data is not None:
            return np.tile(tensor.data.ravel(), (self._trips, 1))
        return self._known[tensor]

    def _results(self, node: Node) -> NDArray[Any]:
        operator, output = node.operator, node.output
        if isinstance(operator, View | Join | Copy):
            content = np.hstack([self.of(tensor).view("u1") for tensor in node.inputs])
            offset = operator.offset if isinstance(operator, View) else 0
            return content[:, offset : offset + output.bytes].copy().view(output.dtype)

        values = [self.of(tensor).reshape(self._trips, *tensor.shape) for tensor in node.inputs]
        self.effort += self._trips * output.count
        if isinstance(operator, Elementwise) and all(t.count == output.count for t in node.inputs):
            self.effort += _EFFORT_OF_BUILDING
            return _applied(node, operator, values)
        self.effort += self._trips * _EFFORT_OF_BUILDING
        return np.array([result_of(node, own) for own in zip(*values, strict=True)])


def _applied(node: Node, operator: Elementwise, values: Sequence[NDArray[Any]]) -> NDArray[Any]:
    b, results = Builder(), np.empty(values[0].size, node.output.dtype)
    with b.function("applied"):
        destination = b.output("destination", DType.of(results.dtype), results.shape)
        sources = [b.constant("source", value.ravel()) for value in values]
        with b.serial("i", results.size) as i:
            b.store(destination, i, operator.apply(b, node, [source[i] for source in sources]))
    interpret(b.result, results)
    return results
