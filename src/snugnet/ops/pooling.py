"""Maximum and average pooling of [batch, height, width, channel] tensors."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.ir.expr import as_expr, maximum, minimum
from snugnet.ir.types import FLOAT32, INT32
from snugnet.ops.activation import Clamp
from snugnet.ops.columns import columns_inside


@dataclass(frozen=True)
class Pool(Operator):
    """Quantized pooling works on stored values, so it ignores the scales and zero points."""

    rows: Window
    columns: Window
    clamp: Clamp = Clamp()

    @abstractmethod
    def neutral(self, source: Tensor) -> float:
        """The value that changes no result, which padding rows hold."""

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess(self.rows, self.neutral(node.inputs[0]))

    def is_channelwise(self, node: Node) -> bool:
        return True

    def reduce(
        self, node: Node, site: Site, channel: Expr, combine: Callable[[Expr, Expr], Expr]
    ) -> Expr:
        b, (source,) = site.builder, node.inputs
        dtype = (FLOAT32 if source.is_float else INT32).with_lanes(channel.dtype.lanes)
        result = b.variable("result", self.neutral(source), dtype)
        with b.serial("tap_y", self.rows.size) as tap_y:
            row = site.row(0, tap_y)
            with columns_inside(b, self.columns, site.index[2], source.shape[2]) as (_, column):
                b.assign(result, combine(result.value, row[column, channel].cast(dtype)))
        return result.value


@dataclass(frozen=True)
class MaxPool(Pool):
    name = "max_pool"

    def neutral(self, source: Tensor) -> float:
        if source.is_float:
            return float(np.finfo(source.dtype).min)
        return int(np.iinfo(source.dtype).min)

    def define(self, node: Node, site: Site) -> Element:
        return lambda channel: self.clamp.apply(
            self.reduce(node, site, channel, maximum), node.output
        )


@dataclass(frozen=True)
class AveragePool(Pool):
    """Padding does not count toward the average."""

    name = "average_pool"

    def neutral(self, source: Tensor) -> float:
        return 0

    def define(self, node: Node, site: Site) -> Element:
        b = site.builder
        count = b.bind("taps", site.rows_inside(0) * self._columns_inside(node, site))

        def element(channel: Expr) -> Expr:
            total = self.reduce(node, site, channel, lambda total, value: total + value)
            if node.output.is_float:
                return self.clamp.apply(total / count.cast(FLOAT32), node.output)

            sign = b.bind("sign", total >> 31)
            half_away_from_zero = ((count >> 1) ^ sign) - sign
            return self.clamp.apply((total + half_away_from_zero) / count, node.output)

        return element

    def _columns_inside(self, node: Node, site: Site) -> Expr:
        window = self.columns
        if not window.is_padded:
            return as_expr(window.size)
        first = site.builder.bind("first", site.index[2] * window.stride - window.before)
        return minimum(first + window.size, node.inputs[0].shape[2]) - maximum(first, 0)
