"""Operators that read where a tensor of indices says.

A negative index counts from the end. One that is still out of range reads the nearest element.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from snugnet.graph.boxes import strides_of
from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, Surroundings, reader
from snugnet.graph.shapes import MisfitError, least_divisor, with_extent
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import maximum, minimum, select
from snugnet.ir.types import INT32, INT64
from snugnet.ops.reduction.row_by_row import Accumulator


def from_start(b: Builder, index: Expr, extent: int) -> Expr:
    """An index of any integer type, counted from the start, but not yet clamped."""
    index = b.bind("index", index.cast(INT64 if index.dtype.bits > 32 else INT32))
    return b.bind("index", select(index < 0, index + extent, index))


def nearest_inside(b: Builder, index: Expr, extent: int) -> Expr:
    inside = minimum(maximum(from_start(b, index, extent), 0), extent - 1)
    return b.bind("position", inside.cast(INT32))


class Gather(Operator):
    """[batch, outer, *indexed, inner] at [batch, pick, axis] gives [batch, outer, pick, inner].

    Data of one item serves every item of the indices, which are then [batch, 1, pick, axis].
    """

    name = "gather"

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        data, indices = inputs
        return (indices.shape[0], data.shape[1], indices.shape[-2], data.shape[-1])

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        """The indices go by rows in place of the data where that is shared."""
        is_shared = node.inputs[0].shape[0] < node.output.shape[0]
        return RowAccess() if operand == is_shared else None

    def in_rows(self, node: Node, around: Surroundings) -> list[Node] | None:
        """The smaller of the data and the picks is whole, and the other goes by rows."""
        (data, indices), g = node.inputs, GraphBuilder.replacing(node)
        batch, outer, *indexed, inner = data.shape
        rows = math.gcd(around.given // batch, math.prod(indexed))
        if outer > 1:
            return None
        if data.data is None and rows > 1 and 2 * node.output.count <= data.count:
            if indices.count * rows > data.count:
                return None  # Every row would look through more indices than it has elements.
            lines = g.reshape(data, (batch, rows, math.prod(indexed) // rows, inner))
            return g.finish([g.add(GatherFromRows(tuple(indexed)), lines, indices)], [node.output])
        if batch > 1:
            return None
        rows = least_divisor(picks := indices.shape[1], around.wanted)
        by_rows = g.reshape(indices, (rows, 1, picks // rows, len(indexed)))
        return g.finish([g.add(self, data, by_rows)], [node.output]) if rows > 1 else None

    def define(self, node: Node, site: Site) -> Element:
        (item, _, pick), read = site.index, reader(node, site, 0)
        indices, extents = reader(node, site, 1), node.inputs[0].shape[2:-1]
        line = [item, pick] if node.row_access(0) else [item, 0, pick]
        place = place_of(site.builder, lambda axis: indices([*line, axis]), extents)
        return lambda channel: read([0, 0, *place, channel])


class GatherFromRows(Accumulator):
    """A gather whose data passes by as [batch, row, line, inner]. It keeps the picked lines."""

    name = "gather_from_rows"
    only_moves = True

    extents: Shape
    """Of the indexed axes, which number the lines of an item."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        data, indices = inputs
        return (data.shape[0], indices.shape[1] * data.shape[-1])

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return inputs[0].dtype

    def define(self, node: Node, site: Site) -> None:
        b, (item, y), row, indices = site.builder, site.index, site.row(0), site.whole(1)
        lines, inner = node.inputs[0].row_shape
        with b.serial("pick", node.inputs[1].shape[1]) as pick:
            place = place_of(b, lambda axis: indices[item, pick, axis], self.extents)
            pairs = zip(place, strides_of(self.extents), strict=True)
            line = b.bind("line", sum((at * pitch for at, pitch in pairs), -y * lines))
            with b.when((line >= 0) & (line < lines)), b.serial("i", inner) as i:
                b.store(site.line, pick * inner + i, row[line, i])


def place_of(b: Builder, index: Callable[[int], Expr], extents: Shape) -> list[Expr]:
    """Where a pick lies on each indexed axis."""
    return [nearest_inside(b, index(axis), extent) for axis, extent in enumerate(extents)]


class GatherElements(Operator):
    """Each element has an index of its own, which replaces its position on one axis."""

    name = "gather_elements"

    axis: int

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        check_element_indices(inputs[0].shape, inputs[1].shape, self.axis)
        return inputs[1].shape

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        grid = node.output.row_grid
        is_in_row = self.axis >= len(grid) and node.inputs[0].row_grid == grid
        return RowAccess() if operand or is_in_row else None

    def define(self, node: Node, site: Site) -> Element:
        read, indices = reader(node, site, 0), reader(node, site, 1)

        def element(channel: Expr) -> Expr:
            index, extent = [*site.index, channel], node.inputs[0].shape[self.axis]
            index[self.axis] = nearest_inside(site.builder, indices(index), extent)
            return read(index)

        return element


def check_element_indices(data: Shape, indices: Shape, axis: int) -> None:
    """On every other axis, an index's own position must lie in the data."""
    others = with_extent(indices, axis), with_extent(data, axis)
    if len(indices) != len(data) or np.greater(*others).any():
        raise MisfitError(f"indices of {list(indices)} do not fit {list(data)}")
