"""Reductions over a whole item that take it a row at a time, so that it is never stored.

Each becomes an accumulator, whose output is a row of sums for each item, and a `Finish`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.structure import as_shape, reshaped
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import const
from snugnet.ir.types import FLOAT32, INT32, UINT32

Finisher = Callable[[Builder, Expr, Expr], Expr]
"""From a total and its channel to the output element."""


@dataclass(frozen=True)
class Finish(Operator):
    name = "finish"

    finisher: Finisher

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess()

    def define(self, node: Node, site: Site) -> Element:
        totals = site.row(0)
        return lambda channel: self.finisher(site.builder, totals[channel], channel)


class Accumulator(Operator):
    accumulates = True

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess()

    def nodes(self, replaced: Node, shape: Shape, finisher: Finisher) -> list[Node] | None:
        """What replaces a node whose input is taken as `shape`: items, rows, and a row's axes.

        None if the sums would take about as much memory as the input.
        """
        (source,), output, origin = replaced.inputs, replaced.output, replaced.origin
        rows, flat = reshaped(source, shape, origin), (shape[0], output.count // shape[0])
        sums = Tensor(f"sums of {output.name}", flat, np.dtype("f4" if source.is_float else "i4"))
        if sums.bytes + 2 * rows.output.row_bytes >= source.bytes:
            return None

        finish = Node(Finish(finisher), (sums,), replace(output, shape=flat), origin)
        return [rows, Node(self, (rows.output,), sums, origin), *as_shape(finish, output)]


@dataclass(frozen=True)
class FoldRows(Accumulator):
    """Combine all pixels of [item, row, column, channel], channel by channel."""

    name = "fold_rows"

    combine: Callable[[Expr, Expr], Expr]
    initial: float

    def is_channelwise(self, node: Node) -> bool:
        return True

    def define(self, node: Node, site: Site) -> Element:
        b, row = site.builder, site.row(0)

        def element(channel: Expr) -> Expr:
            dtype = (FLOAT32 if node.output.is_float else INT32).with_lanes(channel.dtype.lanes)
            total = b.variable("total", site.so_far(channel, const(self.initial, dtype)))
            with b.serial("column", node.inputs[0].shape[2]) as column:
                b.assign(total, self.combine(total.value, row[column, channel].cast(dtype)))
            return total.value

        return element


@dataclass(frozen=True, eq=False)
class DotRows(Accumulator):
    """A dense layer on [item, row, element], with weights of [channel, row, element].

    An integer bias includes the input's zero point, and sums wrap.
    """

    name = "dot_rows"

    weights: NDArray[Any]
    bias: NDArray[Any]

    def multiplies(self, node: Node) -> int:
        return node.output.rows * self.weights.size

    def define(self, node: Node, site: Site) -> Element:
        b, row, y = site.builder, site.row(0), site.index[1]
        weights, bias = b.constant("weights", self.weights), b.constant("bias", self.bias)
        factor, dtype = (FLOAT32, FLOAT32) if node.output.is_float else (INT32, UINT32)

        def element(channel: Expr) -> Expr:
            total = b.variable("total", site.so_far(channel, bias[channel]), dtype)
            with b.serial("i", self.weights.shape[2]) as i:
                product = row[i].cast(factor) * weights[channel, y, i].cast(factor)
                b.assign(total, total.value + product.cast(dtype))
            return total.value

        return element
