"""Maximum and average pooling of [batch, height, width, channel] tensors."""

from abc import abstractmethod
from dataclasses import dataclass, replace

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr, maximum, minimum
from snugnet.ir.types import FLOAT32, INT32
from snugnet.ops.accumulate import FoldRows
from snugnet.ops.activation import Clamp, Clamping
from snugnet.ops.columns import columns_inside


@dataclass(frozen=True)
class Pool(Clamping):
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

    def along_height(self, node: Node) -> Operator | None:
        return replace(self, rows=self.columns, columns=self.rows)

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        """A window as high as the input, and as wide or one pixel wide."""
        (source,) = node.inputs
        batch, height, width, channels = source.shape
        if self.rows.is_padded or self.rows.size != height or self.columns.is_padded:
            return None
        if self.columns.size != width and (self.columns.size, self.columns.stride) != (1, 1):
            return None

        shape = (batch, height, self.columns.size, width // self.columns.size * channels)
        taps = as_expr(self.rows.size * self.columns.size)
        fold = FoldRows(self.combine, self.neutral(source))
        return fold.nodes(node, shape, lambda b, total, _: self.finish(b, node, total, taps))

    @abstractmethod
    def combine(self, result: Expr, value: Expr) -> Expr: ...

    @abstractmethod
    def finish(self, b: Builder, node: Node, result: Expr, taps: Expr) -> Expr:
        """The output, from the combination of as many values as `taps`."""

    def define(self, node: Node, site: Site) -> Element:
        taps = site.builder.bind("taps", site.rows_inside(0) * self._columns_inside(node, site))
        return lambda channel: self.finish(
            site.builder, node, self._reduce(node, site, channel), taps
        )

    def _columns_inside(self, node: Node, site: Site) -> Expr:
        window = self.columns
        if not window.is_padded:
            return as_expr(window.size)
        first = site.builder.bind("first", site.index[2] * window.stride - window.before)
        return minimum(first + window.size, node.inputs[0].shape[2]) - maximum(first, 0)

    def _reduce(self, node: Node, site: Site, channel: Expr) -> Expr:
        b, (source,) = site.builder, node.inputs
        dtype = (FLOAT32 if source.is_float else INT32).with_lanes(channel.dtype.lanes)
        result = b.variable("result", self.neutral(source), dtype)
        with b.serial("tap_y", self.rows.size) as tap_y:
            row = site.row(0, tap_y)
            with columns_inside(b, self.columns, site.index[2], source.shape[2]) as (_, column):
                b.assign(result, self.combine(result.value, row[column, channel].cast(dtype)))
        return result.value


@dataclass(frozen=True)
class MaxPool(Pool):
    name = "max_pool"

    def neutral(self, source: Tensor) -> float:
        return source.lowest

    def combine(self, result: Expr, value: Expr) -> Expr:
        return maximum(result, value)

    def finish(self, b: Builder, node: Node, result: Expr, taps: Expr) -> Expr:
        return self.clamp.apply(result, node.output)


@dataclass(frozen=True)
class AveragePool(Pool):
    """Padding does not count toward the average."""

    name = "average_pool"

    def neutral(self, source: Tensor) -> float:
        return 0

    def combine(self, result: Expr, value: Expr) -> Expr:
        return result + value

    def finish(self, b: Builder, node: Node, result: Expr, taps: Expr) -> Expr:
        if node.output.is_float:
            return self.clamp.apply(result / taps.cast(FLOAT32), node.output)

        sign = b.bind("sign", result >> 31)
        half_away_from_zero = ((taps >> 1) ^ sign) - sign
        return self.clamp.apply((result + half_away_from_zero) / taps, node.output)
