"""Operators that are a scalar function of their inputs, which broadcast as in NumPy."""

from abc import abstractmethod
from collections.abc import Sequence

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr


class Elementwise(Operator):
    is_elementwise = True

    @abstractmethod
    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        """The output element for these input elements."""

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        source, output = node.inputs[operand], node.output
        has_same_rows = len(source.shape) == len(output.shape) and (
            source.row_grid == output.row_grid
        )
        return RowAccess() if has_same_rows else None

    def along_height(self, node: Node) -> Operator | None:
        is_plain = all(len(t.shape) == 4 or t.count == t.row_shape[-1] for t in node.inputs)
        return self if is_plain else None

    def define(self, node: Node, site: Site) -> Element:
        sources = [
            site.row(operand) if node.row_access(operand) else site.whole(operand)
            for operand in range(len(node.inputs))
        ]

        def element(channel: Expr) -> Expr:
            index = (*site.index, channel)
            values = []
            for source, tensor in zip(sources, node.inputs, strict=True):
                rank = len(source.shape)
                extents = (1, *tensor.shape)[-rank:]
                pairs = zip(index[-rank:], extents, strict=True)
                value = source[[0 if extent == 1 else position for position, extent in pairs]]
                values.append(as_expr(value, value.dtype.with_lanes(channel.dtype.lanes)))
            return self.apply(site.builder, node, values)

        return element
