"""Operators that are a scalar function of their inputs, which broadcast as in NumPy."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.shapes import broadcast, common_dtype
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import COMPARISONS, Binary, as_expr
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import Bind, Return
from snugnet.ir.types import FLOAT32, IRError
from snugnet.ir.visit import walk

_FLOATS = FLOAT32.with_lanes(4)


def only_broadcasts(node: Node) -> bool:
    """Whether a node is elementwise in all its inputs. A custom one may look values up in some."""
    operator = node.operator
    return isinstance(operator, Elementwise) or (operator.is_elementwise and len(node.inputs) == 1)


class Elementwise(Operator):
    is_elementwise = True

    @abstractmethod
    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        """The output element for these input elements."""

    def prepared(self, b: Builder, node: Node) -> Callable[[Sequence[Expr]], Expr]:
        """`apply` for several elements, which share the tables that this declares."""
        return partial(self.apply, b, node)

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return broadcast(*(tensor.shape for tensor in inputs))

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return super().output_dtype(inputs) if self.converts or self.gives else common_dtype(inputs)

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        source, output = node.inputs[operand], node.output
        has_same_rows = len(source.shape) == len(output.shape) and (
            source.row_grid == output.row_grid
        )
        return RowAccess() if has_same_rows else None

    def is_channelwise(self, node: Node) -> bool:
        """Plain float arithmetic takes vectors by itself. Any other function must say so."""
        if not (node.reads("float32") and node.output.dtype == "float32"):
            return False
        b = Builder()
        try:
            with b.function("trial"):
                b.give(self.apply(b, node, [b.parameter("x", _FLOATS) for _ in node.inputs]))
        except IRError:
            return False
        return all(map(_is_float_arithmetic, walk(*b.result.body)))

    def along_height(self, node: Node) -> Operator | None:
        is_plain = all(len(t.shape) == 4 or t.count == t.row_shape[-1] for t in node.inputs)
        return self if is_plain else None

    def with_batch(self, node: Node, axes: int, batch: Shape) -> Operator:
        return self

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


def _is_float_arithmetic(node: IRNode) -> bool:
    """Such a node may be evaluated in lanes that a `select` then drops."""
    if isinstance(node, Binary) and node.symbol in COMPARISONS:
        return True
    if isinstance(node, Expr):
        return node.type in (FLOAT32, _FLOATS)
    return isinstance(node, Bind | Return)
