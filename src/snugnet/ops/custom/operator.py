"""The graph's operator for a user's definition."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import as_expr
from snugnet.ir.types import INT32, DType
from snugnet.ops.custom.definition import CustomOperator, Input
from snugnet.ops.custom.inputs import Demand, IndexToken, OwnElement, SiteInput


class Custom(Operator):
    name = "custom"

    definition: CustomOperator
    accesses: tuple[RowAccess | None, ...]

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        """An operator is defined along its last axis, so a row that `row` writes is flattened."""
        if self.is_elementwise and any(self.accesses):
            return next(t.shape for t, access in zip(inputs, self.accesses, strict=True) if access)
        output = self.definition.output
        if self.definition.writes_rows() and len(output.row_shape) > 1:
            return (*output.row_grid, output.row_elements)
        return output.shape

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return self.definition.output.dtype

    @property
    def grid(self) -> Shape:
        """The axes that number the rows that it writes."""
        return self.definition.output.row_grid

    def add_to(self, g: GraphBuilder, inputs: Sequence[Tensor]) -> list[Tensor]:
        output = self.definition.output
        return [g.reshape(g.add(self, *inputs, like=output), output.shape)]

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return self.accesses[operand]

    def is_channelwise(self, node: Node) -> bool:
        return self.definition.channelwise

    def define(self, node: Node, site: Site) -> Element | None:
        return self.trace(node, site, lambda condition, fault: None)

    def trace(self, node: Node, site: Site, demand: Demand) -> Element | None:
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
            own = index
            index = tuple(IndexToken(INT32, "index") for _ in self.definition.output.shape)
            for operand, source in enumerate(inputs):
                if source.window is not None:
                    offered[operand] = OwnElement(operand, index, partial(source.__getitem__, own))

        value = self.definition.element(site.builder, offered, index)
        return as_expr(value, DType.of(node.output.dtype))

    def _row(self, node: Node, site: Site, inputs: list[SiteInput]) -> Element | None:
        output = self.definition.output
        row = cleared_row(site.builder, output, output.row_shape)
        self.definition.row(site.builder, inputs, site.index, row)
        return row.flatten().__getitem__


class _CustomElementwise(Custom):
    is_elementwise = True

    def along_height(self, node: Node) -> Operator | None:
        tables = (t for t, access in zip(node.inputs, self.accesses, strict=True) if not access)
        return None if any(len(table.shape) == 4 for table in tables) else self


def cleared_row(b: Builder, output: Tensor, shape: Shape) -> Buffer:
    row = b.scratch("row", DType.of(output.dtype), shape)
    with b.serial("i", row.count) as i:
        b.store(row.flatten(), i, output.dtype.type(output.zero_point).item())
    return row


def operator_for(definition: CustomOperator) -> Custom:
    kind = _CustomElementwise if definition.elementwise else Custom
    return kind(definition, accesses_of(definition))


def accesses_of(definition: CustomOperator) -> tuple[RowAccess | None, ...]:
    accesses = []
    for operand in range(len(definition.inputs)):
        window = definition.window(operand)
        if isinstance(window, Window) and all(isinstance(n, Integral) for n in astuple(window)):
            window = Window(*map(int, astuple(window)))  # A user may give NumPy's integers.
        accesses.append(None if window is None else RowAccess(window, definition.fill(operand)))
    return tuple(accesses)
