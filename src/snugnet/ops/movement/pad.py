"""Padding with a constant."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

from snugnet.graph.boxes import BoxAxis, StridedBox
from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, reader
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.ir.expr import select


class Pad(Operator):
    name = "pad"

    amounts: tuple[tuple[int, int], ...]
    """Before and after, for each axis."""
    fill: float
    """A stored value, so for quantized zeros the zero point."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        pairs = zip(inputs[0].shape, self.amounts, strict=True)
        return tuple(before + extent + after for extent, (before, after) in pairs)

    def adds_only_zero_pixels(self, node: Node) -> bool:
        (source,) = node.inputs
        is_zero = self.fill == source.zero_point and source.is_coded_like(node.output)
        return is_zero and len(self.amounts) == 4 and self.amounts[0] == self.amounts[3] == (0, 0)

    def reshaped(self, node: Node, shape: Shape) -> list[Node] | None:
        """A view and a pad that give the output in a shape that differs only in axes of one."""
        (source,), padded = node.inputs, node.output.shape
        kept = [axis for axis, extent in enumerate(padded) if extent > 1]
        if [padded[axis] for axis in kept] != [extent for extent in shape if extent > 1]:
            return None
        amounts = tuple(self.amounts[kept.pop(0)] if extent > 1 else (0, 0) for extent in shape)
        g = GraphBuilder.replacing(node)
        inner = [extent - sum(amount) for extent, amount in zip(shape, amounts, strict=True)]
        g.add(replace(self, amounts=amounts), g.reshape(source, inner), like=node.output)
        return g.nodes

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        leading = self.amounts[: len(node.output.row_grid)]
        if any(amount != (0, 0) for amount in leading[:-1]):
            return None
        return RowAccess(Window().padded(*leading[-1]) if leading else Window(), self.fill)

    def along_height(self, node: Node) -> Operator | None:
        batch, height, width, channels = self.amounts
        return replace(self, amounts=(batch, width, height, channels))

    def with_batch(self, node: Node, axes: int, batch: Shape) -> Operator | None:
        if any(map(any, self.amounts[:axes])):
            return None
        return replace(self, amounts=((0, 0),) * len(batch) + self.amounts[axes:])

    def boxes(self, node: Node) -> list[StridedBox]:
        (source,), shape = node.inputs, node.output.shape
        inside = StridedBox.holding(source.shape, [before for before, _ in self.amounts])

        # A row access brings the rows of padding itself.
        boxes, outer = [inside], [BoxAxis(range(extent)) for extent in shape]
        for axis in range(len(source.row_grid) if node.row_access(0) else 0, len(shape)):
            kept = inside.axes[axis].positions
            for margin in filter(None, (range(kept.start), range(kept.stop, shape[axis]))):
                outer[axis] = BoxAxis(margin)
                boxes.append(StridedBox(tuple(outer), None, self.fill))
            outer[axis] = BoxAxis(kept)
        return boxes

    def define(self, node: Node, site: Site) -> Element:
        read, (source,) = reader(node, site, 0), node.inputs
        first_checked = len(source.row_grid) if node.row_access(0) else 0

        def element(channel: Expr) -> Expr:
            index, conditions = [*site.index, channel], []
            for axis in range(first_checked, len(self.amounts)):
                if self.amounts[axis] != (0, 0):
                    index[axis] = site.builder.bind("at", index[axis] - self.amounts[axis][0])
                    conditions += [index[axis] >= 0, index[axis] < source.shape[axis]]
            return (
                select(reduce(and_, conditions), read(index), self.fill)
                if conditions
                else read(index)
            )

        return element
