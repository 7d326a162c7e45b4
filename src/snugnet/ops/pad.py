"""Padding with a constant."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import and_

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.ir.expr import select
from snugnet.ops.reading import reader


@dataclass(frozen=True)
class Pad(Operator):
    name = "pad"

    amounts: tuple[tuple[int, int], ...]
    """Before and after, for each axis."""
    fill: float
    """As a stored value."""

    def adds_only_zero_pixels(self, node: Node) -> bool:
        (source,) = node.inputs
        is_zero = self.fill == source.zero_point and source.is_coded_like(node.output)
        return is_zero and len(self.amounts) == 4 and self.amounts[0] == self.amounts[3] == (0, 0)

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        leading = self.amounts[: len(node.output.row_grid)]
        if any(amount != (0, 0) for amount in leading[:-1]):
            return None
        return RowAccess(Window().padded(*leading[-1]) if leading else Window(), self.fill)

    def along_height(self, node: Node) -> Operator | None:
        batch, height, width, channels = self.amounts
        return replace(self, amounts=(batch, width, height, channels))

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
