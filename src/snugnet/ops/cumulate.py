"""Running sums and products along one axis."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from snugnet.graph.graph import Node, Origin
from snugnet.graph.operator import Operator, RowAccess, Site
from snugnet.graph.structure import as_shape, reshaped
from snugnet.graph.tensor import Tensor
from snugnet.ir import Expr
from snugnet.ir.types import DType


@dataclass(frozen=True)
class Cumulate(Operator):
    """From [1, outer, position, inner] to [1, outer, position * inner]."""

    name = "cumulate"

    combine: Callable[[Expr, Expr], Expr]
    initial: float
    is_exclusive: bool = False
    """An output leaves out the input at its own position."""
    is_reversed: bool = False

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess()

    def define(self, node: Node, site: Site) -> None:
        b, row, (length, inner) = site.builder, site.row(0), node.inputs[0].row_shape
        result = b.view("result", site.line.data, (length, inner))
        with b.serial("i", inner) as i:
            total = b.variable("total", self.initial, DType.of(node.output.dtype))
            with b.serial("step", length) as step:
                at = b.bind("at", length - 1 - step if self.is_reversed else step)
                after = b.bind("after", self.combine(total.value, row[at, i]))
                b.store(result, (at, i), total.value if self.is_exclusive else after)
                b.assign(total, after)


def cumulated(
    operator: Operator, source: Tensor, axis: int, output: Tensor, origin: Origin
) -> list[Node]:
    outer, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
    view = reshaped(source, (1, outer, source.shape[axis], inner), origin)
    lines = replace(output, shape=(1, outer, source.count // outer))
    return [view, *as_shape(Node(operator, (view.output,), lines, origin), output)]
