"""Interpolation of floats along one axis, with any taps and weights."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, Surroundings, reader
from snugnet.graph.shapes import with_extent
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.ops.window.phases import by_moments

_MOST_UNROLLED_TAPS = 16


class Resample(Operator):
    """`sources` and `weights` are shaped [output position, tap]."""

    name = "resample"

    axis: int
    sources: NDArray[np.int32]
    weights: NDArray[np.float32]
    lists_rows: bool = False
    """The axis numbers the rows, and each output row reads only those of its taps."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return with_extent(inputs[0].shape, self.axis, len(self.sources))

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        if self.lists_rows:
            taps = Window(self.sources.shape[1])
            return RowAccess(taps, sources=tuple(map(tuple, self.sources.tolist())))
        return RowAccess() if self.axis >= len(node.output.row_grid) else None

    def with_batch(self, node: Node, axes: int, batch: Shape) -> Operator | None:
        return replace(self, axis=self.axis - axes + len(batch)) if axes <= self.axis else None

    def in_rows(self, node: Node, around: Surroundings) -> list[Node] | None:
        (source,), g = node.inputs, GraphBuilder.replacing(node)
        items, extent = math.prod(source.shape[: self.axis]), source.shape[self.axis]
        if (
            2 * items > around.given > 1
            or items >= around.wanted
            or self.weights.shape[1] > _MOST_UNROLLED_TAPS
        ):
            return None
        moments = g.reshape(source, (items, extent, source.count // (items * extent)))
        result = by_moments(g, replace(self, axis=1, lists_rows=True), moments)
        return g.finish([result], [node.output]) if result else None

    def is_channelwise(self, node: Node) -> bool:
        return self.lists_rows

    def multiplies(self, node: Node) -> int:
        return int(node.output.count * self.weights.shape[1])

    def define(self, node: Node, site: Site) -> Element:
        b = site.builder
        weights = b.constant("weights", self.weights)
        if self.lists_rows:
            taps = range(self.weights.shape[1])
            pairs = [
                (site.row(0, tap), b.bind("weight", weights[site.index[1], tap])) for tap in taps
            ]
            return lambda channel: reduce(add, (row[channel] * weight for row, weight in pairs))
        read, sources = reader(node, site, 0), b.constant("sources", self.sources)

        def element(channel: Expr) -> Expr:
            index, total = [*site.index, channel], b.variable("total", 0.0)
            position = index[self.axis]
            with b.serial("tap", self.weights.shape[1]) as tap:
                index[self.axis] = sources[position, tap]
                b.assign(total, total.value + read(index) * weights[position, tap])
            return total.value

        return element
