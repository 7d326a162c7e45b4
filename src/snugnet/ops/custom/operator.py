"""The graph's operator for a user's definition."""

from dataclasses import dataclass, replace
from functools import partial

from snugnet.graph.graph import Node, Origin
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.structure import as_shape
from snugnet.ir import Expr
from snugnet.ir.expr import as_expr
from snugnet.ir.types import INT32, DType
from snugnet.ops.custom.definition import CustomOperator, Input
from snugnet.ops.custom.inputs import Demand, IndexToken, OwnElement, SiteInput


@dataclass(frozen=True, eq=False)
class Custom(Operator):
    name = "custom"

    definition: CustomOperator
    accesses: tuple[RowAccess | None, ...]

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return self.accesses[operand]

    def is_channelwise(self, node: Node) -> bool:
        return self.definition.channelwise

    def define(self, node: Node, site: Site) -> Element:
        return self.trace(node, site, lambda condition, fault: None)

    def trace(self, node: Node, site: Site, demand: Demand) -> Element:
        inputs = [
            SiteInput(site, operand, tensor, access.window if access else None, demand)
            for operand, (tensor, access) in enumerate(zip(node.inputs, self.accesses, strict=True))
        ]
        if self.definition.writes_rows():
            return self._row(node, site, inputs)
        return partial(self._element, node, site, inputs)

    def _element(self, node: Node, site: Site, inputs: list[SiteInput], channel: Expr) -> Expr:
        index = (*site.index, channel)[: len(node.output.shape)]
        offered: list[Input] = list(inputs)
        if self.is_elementwise:
            # Passes may reshape such a node, so its body gets an index that is only a token.
            own, index = (
                index,
                tuple(IndexToken(INT32, "index") for _ in self.definition.output.shape),
            )
            for operand, source in enumerate(inputs):
                if source.window is not None:
                    offered[operand] = OwnElement(operand, index, partial(source.__getitem__, own))

        value = self.definition.element(site.builder, offered, index)
        return as_expr(value, DType.of(node.output.dtype))

    def _row(self, node: Node, site: Site, inputs: list[SiteInput]) -> Element:
        b, dtype = site.builder, DType.of(node.output.dtype)
        row = b.scratch("row", dtype, self.definition.output.row_shape)
        self.definition.row(b, inputs, site.index, row)
        return row.flatten().__getitem__


class _CustomElementwise(Custom):
    is_elementwise = True


def custom_nodes(definition: CustomOperator, origin: Origin) -> list[Node]:
    """The node that computes a definition's output, and then any view that gives it its shape."""
    accesses = []
    for operand in range(len(definition.inputs)):
        window = definition.window(operand)
        accesses.append(None if window is None else RowAccess(window, definition.fill(operand)))

    operator = (_CustomElementwise if definition.elementwise else Custom)(
        definition, tuple(accesses)
    )
    output = definition.output
    if not definition.writes_rows() or len(output.row_shape) == 1:
        return [Node(operator, definition.inputs, output, origin)]

    # An operator is defined a line at a time, so each row becomes one line.
    lines = replace(output, shape=(*output.row_grid, output.row_elements))
    return as_shape(Node(operator, definition.inputs, lines, origin), output)
