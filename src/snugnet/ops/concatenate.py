"""Concatenation whose inputs interleave. Where they lie end to end, it is a `Join`."""

import math
from dataclasses import dataclass
from itertools import accumulate

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.structure import Join
from snugnet.graph.tensor import Shape
from snugnet.ir import Expr
from snugnet.ir.expr import select
from snugnet.ops.reading import reader


@dataclass(frozen=True)
class Concatenate(Operator):
    name = "concatenate"

    axis: int

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return RowAccess() if self.axis >= len(node.output.row_grid) else None

    def along_height(self, node: Node) -> Operator | None:
        return self if self.axis == 3 else None

    def define(self, node: Node, site: Site) -> Element:
        readers = [reader(node, site, operand) for operand in range(len(node.inputs))]
        starts = [0, *accumulate(tensor.shape[self.axis] for tensor in node.inputs)]

        def element(channel: Expr) -> Expr:
            index = [*site.index, channel]
            position = index[self.axis]

            def part(operand: int) -> Expr:
                index[self.axis] = position - starts[operand]
                return readers[operand](index)

            value = part(len(readers) - 1)
            for operand in reversed(range(len(readers) - 1)):
                value = select(position < starts[operand + 1], part(operand), value)
            return value

        return element


def concatenation_along(axis: int, shape: Shape) -> Operator:
    return Join() if math.prod(shape[:axis]) == 1 else Concatenate(axis)
