"""Strided slices. A slice that is one run of bytes becomes a view."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from snugnet.graph.boxes import BoxAxis, StridedBox, strides_of
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, reader
from snugnet.graph.shapes import MisfitError
from snugnet.graph.structure import View
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ir import Expr


class Slice(Operator):
    name = "slice"
    only_moves = True

    ranges: tuple[range, ...]

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        for taken, extent in zip(self.ranges, inputs[0].shape, strict=True):
            if taken and not (0 <= taken[0] < extent and 0 <= taken[-1] < extent):
                raise MisfitError(f"an axis of {extent} has no positions {taken[0]} to {taken[-1]}")
        return tuple(map(len, self.ranges))

    def simplified(self, inputs: Sequence[Tensor]) -> Operator:
        (source,), ranges, first = inputs, self.ranges, 0
        for taken, extent in zip(ranges, source.shape, strict=True):
            first = first * extent + taken.start

        # After the first axis of which several positions are taken, every axis must be whole.
        several = next((axis for axis, taken in enumerate(ranges) if len(taken) > 1), len(ranges))
        is_contiguous = all(taken.step == 1 for taken in ranges[several:]) and (
            tuple(map(len, ranges[several + 1 :])) == source.shape[several + 1 :]
        )
        return View(first * source.dtype.itemsize) if is_contiguous else self

    def move_constants(self, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        index = (slice(r.start, None if r.stop < 0 else r.stop, r.step) for r in self.ranges)
        return arrays[0][tuple(index)]

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return self.rows_of(node.inputs[0])

    def rows_of(self, source: Tensor) -> RowAccess | None:
        grid = source.row_grid
        if not grid:
            return RowAccess()
        rows = self.ranges[len(grid) - 1]
        if rows.step < 0 or (len(grid) == 2 and self.ranges[0] != range(grid[0])):
            return None
        return RowAccess(Window(stride=rows.step, before=-rows.start))

    def along_height(self, node: Node) -> "Slice":
        batch, height, width, channels = self.ranges
        return Slice((batch, width, height, channels))

    def with_batch(self, node: Node, axes: int, batch: Shape) -> "Slice | None":
        if self.ranges[:axes] != tuple(map(range, node.inputs[0].shape[:axes])):
            return None
        return Slice((*map(range, batch), *self.ranges[axes:]))

    def boxes(self, node: Node) -> list[StridedBox]:
        return [self.box_of(node.inputs[0])]

    def box_of(self, source: Tensor) -> StridedBox:
        pairs = zip(self.ranges, strides_of(source.shape), strict=True)
        axes = (BoxAxis(range(len(r)), r.start * pitch, r.step * pitch) for r, pitch in pairs)
        return StridedBox(tuple(axes))

    def define(self, node: Node, site: Site) -> Element:
        read = reader(node, site, 0)
        return lambda channel: read(self.source_index([*site.index, channel]))

    def source_index(self, index: Sequence[Expr]) -> list[Expr]:
        return [at * taken.step + taken.start for at, taken in zip(index, self.ranges, strict=True)]

    def after(self, earlier: "Slice") -> "Slice":
        """The one slice that takes what this takes of another's result."""
        ranges = []
        for outer, inner in zip(earlier.ranges, self.ranges, strict=True):
            first, step = outer[inner.start], outer.step * inner.step if len(inner) > 1 else 1
            ranges.append(range(first, first + len(inner) * step, step))
        return Slice(tuple(ranges))
