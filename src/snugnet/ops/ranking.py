"""The positions of the largest or smallest elements. `GatherElements` then gives their values."""

from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator, RowAccess, Site
from snugnet.ir import Expr
from snugnet.ir.expr import minimum
from snugnet.ir.types import INT32


@dataclass(frozen=True)
class TopPositions(Operator):
    """Along the last axis, as many as the output holds: the best first, and of equals the first."""

    name = "top_positions"

    is_largest: bool = True

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess()

    def define(self, node: Node, site: Site) -> None:
        b, row, best = site.builder, site.row(0), site.line
        line, kept = site.index[len(node.output.row_grid) :], node.output.shape[-1]

        with b.serial("i", node.inputs[0].shape[-1]) as i:
            value, place = b.bind("value", row[(*line, i)]), b.variable("place", minimum(i, kept))

            def beats(position: Expr) -> Expr:
                other = row[(*line, position.cast(INT32))]
                return value > other if self.is_largest else value < other

            with b.while_((place.value > 0) & beats(best[place.value - 1])):
                with b.when(place.value < kept):
                    b.store(best, place.value, best[place.value - 1])
                b.assign(place, place.value - 1)
            with b.when(place.value < kept):
                b.store(best, place.value, i)
