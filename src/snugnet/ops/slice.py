"""Slices that are not one run of bytes. Those that are become views."""

from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ops.reading import reader


@dataclass(frozen=True)
class Slice(Operator):
    name = "slice"

    ranges: tuple[range, ...]

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        grid = node.inputs[0].row_grid
        if not grid:
            return RowAccess()
        rows = self.ranges[len(grid) - 1]
        if rows.step < 0 or (len(grid) == 2 and self.ranges[0] != range(grid[0])):
            return None
        return RowAccess(Window(stride=rows.step, before=-rows.start))

    def along_height(self, node: Node) -> Operator | None:
        batch, height, width, channels = self.ranges
        return Slice((batch, width, height, channels))

    def define(self, node: Node, site: Site) -> Element:
        read = reader(node, site, 0)
        return lambda channel: read(
            [
                position * taken.step + taken.start
                for position, taken in zip((*site.index, channel), self.ranges, strict=True)
            ]
        )


def slice_of(source: Tensor, ranges: tuple[range, ...]) -> Operator:
    first = 0
    for taken, extent in zip(ranges, source.shape, strict=True):
        first = first * extent + taken.start

    # After the first axis of which several positions are taken, every axis must be whole.
    several = next((axis for axis, taken in enumerate(ranges) if len(taken) > 1), len(ranges))
    is_contiguous = all(taken.step == 1 for taken in ranges[several:]) and (
        tuple(map(len, ranges[several + 1 :])) == source.shape[several + 1 :]
    )
    return View(first * source.dtype.itemsize) if is_contiguous else Slice(ranges)
