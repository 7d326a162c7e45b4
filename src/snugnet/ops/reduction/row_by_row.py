"""Reductions over a whole item that take it a row at a time, so that it is never stored.

Such a reduction becomes an `Accumulator`, whose output is a row of sums for each item, and a
`Finish`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, RowWise, Site
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import binary, const, select
from snugnet.ir.types import FLOAT32, INT32, INT64, UINT32, DType
from snugnet.numerics.stored_weights import store_weights
from snugnet.numerics.summation import LONGEST_PLAIN_SUM, Combine, Total, sum_type

Finisher = Callable[[Builder, Expr, Expr], Expr]
"""From a total and its channel to the output element."""


class Finish(RowWise):
    """Turns accumulators of [item, part, channel, neighbour] into outputs of [item, channel]."""

    name = "finish"
    converts = True

    finisher: Finisher
    channels: int
    combine: Combine = operator.add
    neighbours: int = 1

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (inputs[0].shape[0], self.channels)

    def define(self, node: Node, site: Site) -> Element:
        b, sums, part = site.builder, site.row(0), self.channels * self.neighbours

        def of_parts(at: Expr) -> Expr:
            others = range(part, node.inputs[0].row_elements, part)
            return reduce(self.combine, (sums[start + at] for start in others), sums[at])

        def element(channel: Expr) -> Expr:
            if self.neighbours == 1:
                return self.finisher(b, of_parts(channel), channel)
            first = b.bind("first", channel * self.neighbours)
            total = Total(b, of_parts(first), self.neighbours - 1, self.combine)
            with total.loop("i", self.neighbours - 1) as i:
                total.add(of_parts(first + i + 1))
            return self.finisher(b, total.value, channel)

        return element


class Accumulator(RowWise):
    accumulates = True

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return np.dtype(np.float32 if inputs[0].is_float else np.int32)

    def merge(self, one: Expr, other: Expr) -> Expr:
        """Combine two accumulators of one result."""
        return one + other

    def nodes(
        self, replaced: Node, shape: Shape, finisher: Finisher, neighbours: int = 1
    ) -> list[Node] | None:
        """What replaces a node whose input is taken as `shape`: items, rows, and a row's axes.

        So many `neighbours` among the accumulators give one result.
        None if the sums would take about as much memory as the input.
        """
        g, (source,), output = GraphBuilder.replacing(replaced), replaced.inputs, replaced.output
        rows = g.reshape(source, shape)
        sums = g.add(self, rows, name=f"sums of {output.name}")
        if sums.bytes + 2 * rows.row_bytes >= source.bytes:
            return None
        finish = Finish(finisher, output.count // shape[0], self.merge, neighbours)
        return g.finish([g.add(finish, sums, like=output)], [output])


class FoldRows(Accumulator):
    """Combine all pixels of [item, row, column, channel], channel by channel."""

    name = "fold_rows"

    combine: Combine
    initial: float

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (inputs[0].shape[0], inputs[0].shape[3])

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return np.dtype(str(sum_type(inputs[0], _pixels(inputs[0]), self.combine)))

    def is_channelwise(self, node: Node) -> bool:
        return DType.of(node.output.dtype) != INT64

    def merge(self, one: Expr, other: Expr) -> Expr:
        return self.combine(one, other)

    def sums_rows_apart(self, node: Node) -> bool:
        """Whether each row has a partial sum of its own, as a long sum of floats needs."""
        is_long = _pixels(node.inputs[0]) > LONGEST_PLAIN_SUM
        return is_long and self.combine is operator.add and node.output.is_float

    def define(self, node: Node, site: Site) -> Element:
        row = site.row(0)

        def element(channel: Expr) -> Expr:
            initial = const(
                self.initial, DType.of(node.output.dtype).with_lanes(channel.dtype.lanes)
            )
            so_far = site.so_far(channel, initial)
            if self.sums_rows_apart(node):
                return so_far + _fold_row(node, site, row, channel, initial, self.combine)
            return _fold_row(node, site, row, channel, so_far, self.combine)

        return element


class SumRowsInBlocks(Accumulator):
    """A float sum of too many rows for one total.

    It keeps two lines of sums: that of the current block of rows, and that of all earlier blocks.
    """

    name = "sum_rows_in_blocks"

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (inputs[0].shape[0], 2 * inputs[0].shape[3])

    def define(self, node: Node, site: Site) -> None:
        b, row, y = site.builder, site.row(0), site.index[1]
        _, height, _, channels = node.inputs[0].shape
        block = 1 << math.isqrt(height).bit_length()
        sums = b.view("sums", site.line.data, (2, channels))

        with b.when((y & (block - 1)).equals(0)), b.serial("channel", channels) as channel:
            b.store(sums, (1, channel), select(y > 0, sums[1, channel] + sums[0, channel], 0))
            b.store(sums, (0, channel), 0)
        with b.serial("channel", channels) as channel:
            total = _fold_row(node, site, row, channel, const(0.0), operator.add)
            b.store(sums, (0, channel), sums[0, channel] + total)


class TrackExtreme(Accumulator):
    """Arg-max or arg-min over the pixels of [item, row, column, channel].

    It keeps two lines of words: the position of each channel's extreme so far, and its value.
    """

    name = "track_extreme"

    comparison: str

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (inputs[0].shape[0], 2 * inputs[0].shape[3])

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return np.dtype(np.int32)

    def merge(self, one: Expr, other: Expr) -> Expr:
        return one

    def define(self, node: Node, site: Site) -> None:
        b, row, y, places = site.builder, site.row(0), site.index[1], site.line
        width, channels = node.inputs[0].row_shape
        dtype = FLOAT32 if node.inputs[0].is_float else INT32
        extremes = b.view("extremes", places.address(channels), (channels,), dtype)

        with b.serial("channel", channels) as channel:
            best, place = b.variable("best", row[0, channel].cast(dtype)), b.variable("place", 0)
            with b.when(y > 0):
                b.assign(best, extremes[channel])
                b.assign(place, places[channel])
            with b.serial("column", width) as column:
                value = b.bind("value", row[column, channel].cast(dtype))
                with b.when(binary(self.comparison, value, best.value)):
                    b.assign(best, value)
                    b.assign(place, y * width + column)
            b.store(extremes, channel, best.value)
            b.store(places, channel, place.value)


def folding_rows(combine: Combine, initial: float, source: Tensor, height: int) -> Accumulator:
    is_tall_sum = combine is operator.add and source.is_float and height > LONGEST_PLAIN_SUM
    return SumRowsInBlocks() if is_tall_sum else FoldRows(combine, initial)


def _pixels(rows: Tensor) -> int:
    return rows.shape[1] * rows.shape[2]


def _fold_row(
    node: Node, site: Site, row: Buffer, channel: Expr, initial: Expr, combine: Combine
) -> Expr:
    width = node.inputs[0].shape[2]
    total = Total(site.builder, initial, width, combine)
    with total.loop("column", width) as column:
        total.add(row[column, channel].cast(initial.dtype))
    return total.value


class DotRows(Accumulator):
    """A dense layer on [item, row, element], with weights of [channel, row, element].

    An integer bias includes the input's zero point, and sums wrap.
    """

    name = "dot_rows"

    weights: NDArray[Any]
    bias: NDArray[Any]

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (inputs[0].shape[0], len(self.weights))

    def multiplies(self, node: Node) -> int:
        return node.output.rows * self.weights.size

    def define(self, node: Node, site: Site) -> Element:
        b, row, y = site.builder, site.row(0), site.index[1]
        weights, bias = store_weights(b, self.weights, False), b.constant("bias", self.bias)
        factor, dtype = (FLOAT32, FLOAT32) if node.output.is_float else (INT32, UINT32)

        def element(channel: Expr) -> Expr:
            total = b.variable("total", site.so_far(channel, bias[channel]), dtype)
            with b.serial("i", self.weights.shape[2]) as i:
                product = row[i].cast(factor) * weights[channel, y, i].cast(factor)
                b.assign(total, total.value + product.cast(dtype))
            return total.value

        return element
