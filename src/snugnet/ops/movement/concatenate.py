"""Concatenation. Where the inputs lie end to end, it becomes a `Join`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.boxes import StridedBox
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.shapes import MisfitError, common_dtype, with_extent
from snugnet.graph.structure import Join
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ops.movement.slice import Slice
from snugnet.ops.movement.splice import Splice


class Concatenate(Operator):
    name = "concatenate"
    only_moves = True

    axis: int

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        first, axis = inputs[0].shape, self.axis
        for part in (tensor.shape for tensor in inputs):
            if axis >= len(part) or with_extent(part, axis) != with_extent(first, axis):
                raise MisfitError(f"{list(first)} and {list(part)} do not join along axis {axis}")
        return with_extent(first, axis, sum(tensor.shape[axis] for tensor in inputs))

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return common_dtype(inputs)

    def simplified(self, inputs: Sequence[Tensor]) -> Operator:
        return Join() if math.prod(inputs[0].shape[: self.axis]) == 1 else self

    def move_constants(self, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(arrays, self.axis)

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return RowAccess() if self.axis >= len(node.output.row_grid) else None

    def along_height(self, node: Node) -> Operator | None:
        return self if self.axis == 3 else None

    def with_batch(self, node: Node, axes: int, batch: Shape) -> Operator | None:
        return Concatenate(self.axis - axes + len(batch)) if axes <= self.axis else None

    def boxes(self, node: Node) -> list[StridedBox]:
        return self.as_splice(node).boxes(node)

    def define(self, node: Node, site: Site) -> Element:
        return self.as_splice(node).define(node, site)

    def as_splice(self, node: Node) -> Splice:
        return Splice(
            self.axis, tuple(Slice(tuple(map(range, part.shape))) for part in node.inputs)
        )
