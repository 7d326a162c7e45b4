"""Reductions over some axes, which stay in the output with one element."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, reader
from snugnet.graph.shapes import axis_among
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import as_expr, binary, const, maximum
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import FLOAT32, INT32, INT64, DType
from snugnet.numerics.fixed_point import Scaling, rescale, rescale_long
from snugnet.numerics.summation import LONGEST_PLAIN_SUM, Combine, Total, sum_type
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.reduction.last_axis import Line
from snugnet.ops.reduction.row_by_row import TrackExtreme, folding_rows

_POSITIONS = 1 << 15


class Combining:
    """How a fold or a pool combines its values. By default it adds them."""

    def neutral(self, source: Tensor) -> float:
        """The value that changes no result, which padding holds."""
        return 0

    @property
    def combine(self) -> Combine:
        return operator.add


class TakingLargest(Combining):
    def neutral(self, source: Tensor) -> float:
        return source.lowest

    @property
    def combine(self) -> Combine:
        return maximum


class Reduction(Operator):
    axes: frozenset[int]

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        axes = {axis_among(axis, len(inputs[0].shape)) for axis in self.axes}
        return tuple(1 if axis in axes else extent for axis, extent in enumerate(inputs[0].shape))

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return RowAccess() if node.inputs[0].row_grid == node.output.row_grid else None

    def along_height(self, node: Node) -> Operator | None:
        return replace(self, axes=frozenset({1: 2, 2: 1}.get(axis, axis) for axis in self.axes))

    def with_batch(self, node: Node, axes: int, batch: Shape) -> Operator | None:
        if (
            node.inputs[0].shape[:axes] != node.output.shape[:axes]
            or max(self.axes, default=0) < axes
        ):
            return None
        shift = len(batch) - axes
        return replace(self, axes=frozenset(axis + shift for axis in self.axes if axis >= axes))

    def passing_by(self, node: Node, produced: Tensor) -> tuple[Shape, int] | None:
        """The input as [item, row, column, channel], where the rows and columns are reduced.

        With it comes how many neighbouring channels are reduced too. None if there is no such
        shape, or if the node streams as it is.
        """
        (source,), runs = node.inputs, [1]
        for extent, kept in zip(source.shape, node.output.shape, strict=True):
            if extent > 1 and (kept > 1) != len(runs) % 2:
                runs.append(1)
            runs[-1] *= extent
        items, terms, channels, neighbours, *others = *runs, *[1] * (4 - len(runs))

        given = produced.rows * source.count // produced.count
        rows = math.gcd(given // items, terms) if given >= 2 * items else 1
        if rows == 1 and source.shape[0] == items and not node.row_access(0):
            rows = math.gcd(source.height, terms)
        if others or rows == 1 or (node.row_access(0) and 2 * node.output.rows > items * rows):
            return None
        return (items, rows, terms // rows, channels * neighbours), neighbours


class Fold(Reduction, Combining):
    """Combines elements in any order, so it can take its input row by row."""

    folds_vectors: ClassVar[bool] = True
    """Whether `combine` takes vectors."""

    def total_type(self, node: Node) -> DType:
        return sum_type(node.inputs[0], _terms(node), self.combine)

    def finish(self, node: Node, total: Expr) -> Expr:
        return total

    def is_channelwise(self, node: Node) -> bool:
        return len(node.output.shape) - 1 not in self.axes and self.finishes_vectors(node)

    def finishes_vectors(self, node: Node) -> bool:
        return self.folds_vectors

    def of_line(self, node: Node, line: Line) -> Expr:
        """The result, where the terms are neighbours."""
        dtype = self.total_type(node)
        neutral = const(self.neutral(node.inputs[0]), dtype)
        total = line.fold("total", lambda i: line.inputs[0](i).cast(dtype), neutral, self.combine)
        return self.finish(node, total)

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        if (layout := self.passing_by(node, produced)) is None:
            return None
        shape, neighbours = layout
        if neighbours > 1 and self.total_type(node) == INT64:
            return None
        fold = folding_rows(self.combine, self.neutral(node.inputs[0]), node.inputs[0], shape[1])
        return fold.nodes(node, shape, lambda b, total, _: self.finish(node, total), neighbours)

    def define(self, node: Node, site: Site) -> Element:
        b, (source,), read = site.builder, node.inputs, reader(node, site, 0)

        def element(channel: Expr) -> Expr:
            dtype = self.total_type(node).with_lanes(channel.dtype.lanes)
            total = Total(b, const(self.neutral(source), dtype), _terms(node), self.combine)
            with total.over(sorted(self.axes), source.shape, [*site.index, channel]) as index:
                total.add(read(index).cast(dtype))
            return self.finish(node, total.value)

        return element


class Sum(Fold):
    name = "sum"

    def divisor(self, node: Node) -> int:
        return 1

    def finishes_vectors(self, node: Node) -> bool:
        return not self._needs_64_bits(node)

    def finish(self, node: Node, total: Expr) -> Expr:
        (source,), output, divisor = node.inputs, node.output, self.divisor(node)
        if output.is_float:
            return total if divisor == 1 else averaged(total, const(divisor))

        scaling, steps = self._scaling(node), total - source.zero_point * _terms(node)
        if self._needs_64_bits(node):
            result = rescale_long(steps.cast(INT64), scaling.multiplier, scaling.shift)
        else:
            result = rescale(steps, scaling.multiplier, scaling.shift)
        return saturate(arithmetic.add(result, as_expr(output.zero_point)), DType.of(output.dtype))

    def _scaling(self, node: Node) -> Scaling:
        """TensorFlow Lite Micro divides the multiplier, rounding down."""
        whole = Scaling.nearest(node.inputs[0].scale / node.output.scale)
        divisor = self.divisor(node)
        extra = min(divisor.bit_length() - 1, 31 - whole.shift)
        return Scaling((whole.multiplier << extra) // divisor, whole.shift + extra)

    def _needs_64_bits(self, node: Node) -> bool:
        """Whether a long sum of quantized values may overflow, by itself or as it is scaled up."""
        if node.output.is_float or _terms(node) <= LONGEST_PLAIN_SUM:
            return False
        return sum_type(node.inputs[0], _terms(node) << max(-self._scaling(node).shift, 0)) == INT64


class Mean(Sum):
    name = "mean"

    def divisor(self, node: Node) -> int:
        return _terms(node)


class Largest(Fold, TakingLargest):
    """The maximum of stored values. The scales and zero points are ignored."""

    name = "largest"


class PlainFold(Fold):
    """Combines stored values in the output's type, by a function such as `arithmetic.add`."""

    name = "fold"
    folds_vectors = False
    converts = True

    function: Combine
    initial: float

    def neutral(self, source: Tensor) -> float:
        return self.initial

    @property
    def combine(self) -> Combine:
        return self.function

    def total_type(self, node: Node) -> DType:
        return DType.of(node.output.dtype)

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        return super().row_by_row(node, produced) if node.output.is_float else None


class PositionOfExtreme(Reduction):
    """Arg-max or arg-min, along one axis."""

    name = "position_of_extreme"
    gives = "int32"
    converts = True

    is_largest: bool
    prefers_last: bool = False

    def has_keys(self, node: Node) -> bool:
        """Whether a value and its position fit one int32, so that the search is a maximum."""
        dtype = node.inputs[0].dtype
        return dtype.kind in "iu" and dtype.itemsize <= 2 and _terms(node) <= _POSITIONS

    def of_line(self, node: Node, line: Line) -> Expr:
        """A key's low bits break ties."""

        def rank(position: Expr) -> Expr:
            return position if self.prefers_last else (_POSITIONS - 1) - position

        def key(i: Expr) -> Expr:
            return line.read(i) * (_POSITIONS if self.is_largest else -_POSITIONS) + rank(i)

        best = line.fold("key", key, const(INT32.limits[0]), maximum)
        return rank(best & (_POSITIONS - 1))

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        (source,), layout = node.inputs, self.passing_by(node, produced)
        if layout is None or produced.rows == 1:
            return None
        if not (source.dtype == "float32" or np.can_cast(source.dtype, "int32")):
            return None
        return TrackExtreme(self._comparison).nodes(node, layout[0], lambda b, place, _: place)

    @property
    def _comparison(self) -> str:
        """What holds between a new extreme and the one before."""
        return (">" if self.is_largest else "<") + "=" * self.prefers_last

    def define(self, node: Node, site: Site) -> Element:
        b, (axis,), read = site.builder, self.axes, reader(node, site, 0)

        def element(channel: Expr) -> Expr:
            index = [*site.index, channel]
            best, position = b.variable("best", read(index)), b.variable("position", 0)
            with b.serial("i", node.inputs[0].shape[axis]) as index[axis]:
                value = b.bind("value", read(index))
                with b.when(binary(self._comparison, value, best.value)):
                    b.assign(best, value)
                    b.assign(position, index[axis])
            return position.value

        return element


def averaged(total: Expr, terms: Expr) -> Expr:
    """Of a float sum. A vector takes the reciprocal, since not every vector unit can divide."""
    divisor = terms.cast(FLOAT32)
    return total / divisor if total.dtype.lanes == 1 else total * (1 / divisor)


def _terms(node: Node) -> int:
    return node.inputs[0].count // node.output.count
