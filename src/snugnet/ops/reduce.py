"""Reductions over some axes, which stay in the output with one element."""

import math
from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import as_expr, binary, maximum
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import FLOAT32, INT32, DType
from snugnet.ops import arithmetic
from snugnet.ops.accumulate import FoldRows
from snugnet.ops.fixed_point import Scaling, rescale
from snugnet.ops.reading import reader


@dataclass(frozen=True)
class Reduction(Operator):
    axes: frozenset[int]

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return RowAccess() if node.inputs[0].row_grid == node.output.row_grid else None

    def along_height(self, node: Node) -> Operator | None:
        return replace(self, axes=frozenset({1: 2, 2: 1}.get(axis, axis) for axis in self.axes))


class Fold(Reduction):
    """Combines elements in any order, so it can take its input row by row."""

    def neutral(self, source: Tensor) -> float:
        return 0

    def combine(self, total: Expr, value: Expr) -> Expr:
        return total + value

    def total_type(self, source: Tensor) -> DType:
        return FLOAT32 if source.is_float else INT32

    @abstractmethod
    def finish(self, node: Node, total: Expr) -> Expr: ...

    def is_channelwise(self, node: Node) -> bool:
        return len(node.output.shape) - 1 not in self.axes

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        # The reduced axes must be the height and those straight after it.
        shape, last = node.inputs[0].shape, max(self.axes, default=0)
        if len(shape) < 3 or last < 1 or node.output.shape[: last + 1] != (shape[0], *[1] * last):
            return None
        folded = (*shape[:2], math.prod(shape[2 : last + 1]), math.prod(shape[last + 1 :]))
        fold = FoldRows(self.combine, self.neutral(node.inputs[0]))
        return fold.nodes(node, folded, lambda b, total, _: self.finish(node, total))

    def define(self, node: Node, site: Site) -> Element:
        b, (source,), read = site.builder, node.inputs, reader(node, site, 0)

        def element(channel: Expr) -> Expr:
            dtype = self.total_type(source).with_lanes(channel.dtype.lanes)
            total, index = b.variable("total", self.neutral(source), dtype), [*site.index, channel]
            with ExitStack() as loops:
                for axis in sorted(self.axes):
                    index[axis] = loops.enter_context(b.serial("i", source.shape[axis]))
                b.assign(total, self.combine(total.value, read(index).cast(dtype)))
            return self.finish(node, total.value)

        return element


@dataclass(frozen=True)
class Sum(Fold):
    name = "sum"

    def finish(self, node: Node, total: Expr) -> Expr:
        return _scaled(node, total, divisor=1)


@dataclass(frozen=True)
class Mean(Fold):
    name = "mean"

    def finish(self, node: Node, total: Expr) -> Expr:
        return _scaled(node, total, divisor=node.inputs[0].count // node.output.count)


@dataclass(frozen=True)
class Largest(Fold):
    """Of stored values: the scales and zero points are ignored."""

    name = "largest"

    def neutral(self, source: Tensor) -> float:
        return source.lowest

    def combine(self, total: Expr, value: Expr) -> Expr:
        return maximum(total, value)

    def finish(self, node: Node, total: Expr) -> Expr:
        return total


@dataclass(frozen=True)
class PlainFold(Fold):
    """Of stored values of any type, by a function such as those of `ops.arithmetic`."""

    name = "fold"

    function: Callable[[Expr, Expr], Expr]
    initial: float

    def neutral(self, source: Tensor) -> float:
        return self.initial

    def combine(self, total: Expr, value: Expr) -> Expr:
        return self.function(total, value)

    def total_type(self, source: Tensor) -> DType:
        return DType.of(source.dtype)

    def finish(self, node: Node, total: Expr) -> Expr:
        return total

    def is_channelwise(self, node: Node) -> bool:
        return False

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        return super().row_by_row(node, produced) if node.output.is_float else None


@dataclass(frozen=True)
class PositionOfExtreme(Reduction):
    """Where along its one axis the largest or the smallest element first stands."""

    name = "position_of_extreme"

    is_largest: bool
    prefers_last: bool = False

    def define(self, node: Node, site: Site) -> Element:
        b, (axis,), read = site.builder, self.axes, reader(node, site, 0)

        def element(channel: Expr) -> Expr:
            index = [*site.index, channel]
            best, position = b.variable("best", read(index)), b.variable("position", 0)
            with b.serial("i", node.inputs[0].shape[axis]) as index[axis]:
                value = b.bind("value", read(index))
                symbol = (">" if self.is_largest else "<") + "=" * self.prefers_last
                with b.when(binary(symbol, value, best.value)):
                    b.assign(best, value)
                    b.assign(position, index[axis])
            return position.value

        return element


def _scaled(node: Node, total: Expr, divisor: int) -> Expr:
    (source,), output = node.inputs, node.output
    if output.is_float:
        return total if divisor == 1 else total / divisor

    # TensorFlow Lite Micro divides the multiplier, rounding down.
    scaling = Scaling.nearest(source.scale / output.scale)
    extra = min(divisor.bit_length() - 1, 31 - scaling.shift)
    multiplier = (scaling.multiplier << extra) // divisor
    steps = total - source.zero_point * (source.count // output.count)
    result = rescale(steps, multiplier, scaling.shift + extra)
    return saturate(arithmetic.add(result, as_expr(output.zero_point)), DType.of(output.dtype))
