"""Transposition."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.boxes import BoxAxis, StridedBox, strides_of
from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, Surroundings, reader
from snugnet.graph.shapes import MisfitError, least_divisor
from snugnet.graph.structure import Join, View
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ops.movement.axis_orders import Permutation
from snugnet.ops.movement.pad import Pad
from snugnet.ops.movement.slice import Slice
from snugnet.ops.reduction.row_by_row import Accumulator

_CHANNELS_LAST = (0, 2, 3, 1)
_MOST_PLANES = 16
"""Each plane takes a pointer in every step, or a layer of its own."""
_FEW_PLANES = 4
"""More planes of a computed tensor would leave holes too small for what takes its place."""
_SHORTEST_ROW = 32
"""In elements. Copying a shorter one costs little beside its loops."""


class Transpose(Operator):
    name = "transpose"
    only_moves = True

    order: tuple[int, ...]
    """The input axis that each output axis is."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        shape = inputs[0].shape
        if sorted(self.order) != list(range(len(shape))):
            raise MisfitError(f"{list(self.order)} is no order of {len(shape)} axes")
        return tuple(shape[axis] for axis in self.order)

    def simplified(self, inputs: Sequence[Tensor]) -> Operator:
        moved = [axis for axis in self.order if inputs[0].shape[axis] > 1]
        return View() if moved == sorted(moved) else self

    def move_constants(self, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return arrays[0].transpose(self.order)

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        leading = len(node.output.row_grid)
        return RowAccess() if self.order[:leading] == tuple(range(leading)) else None

    def absorb(self, node: Node, producer: Node, is_only_reader: bool) -> list[Node] | None:
        g, earlier = GraphBuilder.replacing(node), producer.operator
        if isinstance(earlier, Pad) and is_only_reader:
            # With the padding last, a convolution can absorb it in turn.
            moved = g.add(self, *producer.inputs, name=producer.inputs[0].name)
            pad = replace(earlier, amounts=tuple(earlier.amounts[axis] for axis in self.order))
            return [*g.nodes, Node(pad, (moved,), node.output, producer.origin)]
        if not isinstance(earlier, Transpose):
            return None
        both = Transpose(tuple(earlier.order[axis] for axis in self.order))
        return g.finish([g.add(both, *producer.inputs)], [node.output])

    def in_rows(self, node: Node, around: Surroundings) -> list[Node] | None:
        (source,), g = node.inputs, GraphBuilder.replacing(node)
        if node.row_access(0) and 2 * node.output.rows > around.given > 1:
            return None
        result = _streamed(g, source, Permutation(source.shape, self.order).merged(), around)
        return g.finish([result], [node.output])

    def pushed_by_rows(self, node: Node) -> list[Node] | None:
        if self.order != _CHANNELS_LAST:
            return None
        batch, channels, height, width = node.inputs[0].shape
        rows = replace(node.inputs[0], shape=(batch, height, channels, width))
        g = GraphBuilder.replacing(node)
        return g.finish([g.add(Transpose((0, 1, 3, 2)), rows)], [node.output])

    def boxes(self, node: Node) -> list[StridedBox]:
        shape = node.inputs[0].shape
        pitches = strides_of(shape)
        return [
            StridedBox(tuple(BoxAxis(range(shape[axis]), 0, pitches[axis]) for axis in self.order))
        ]

    def define(self, node: Node, site: Site) -> Element:
        read, axes = reader(node, site, 0), range(len(self.order))
        return lambda channel: read([(*site.index, channel)[self.order.index(a)] for a in axes])


class Interleave(Operator):
    """From channels first to last. With the planes as one tall image, a dilated window does it."""

    name = "interleave"

    channels: int

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        batch, rows, width = inputs[0].shape
        return (batch, rows // self.channels, width, self.channels)

    def row_access(self, node: Node, operand: int) -> RowAccess:
        _, height, _, channels = node.output.shape
        return RowAccess(Window(channels, dilation=height))

    def boxes(self, node: Node) -> list[StridedBox]:
        plane = StridedBox.holding((*node.output.shape[:3], 1))
        return [replace(plane, repeats_by_tap=True)]

    def define(self, node: Node, site: Site) -> Element:
        return lambda channel: site.row(0, channel)[site.index[2]]


class ScatterRows(Accumulator):
    """A transposition that takes its input row by row, and writes all over its one output row."""

    name = "scatter_rows"
    only_moves = True

    order: tuple[int, ...]

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (1, inputs[0].count)

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return inputs[0].dtype

    def pitches(self, node: Node) -> Shape:
        """For each axis of the input, the output's elements between its positions."""
        move = Permutation(node.inputs[0].shape, self.order)
        return tuple(strides_of(move.result)[axis] for axis in move.inverse().order)

    def define(self, node: Node, site: Site) -> None:
        b, row = site.builder, site.row(0)
        with ExitStack() as loops:
            inner = [loops.enter_context(b.serial("i", n)) for n in node.inputs[0].row_shape]
            pairs = zip((*site.index, *inner), self.pitches(node), strict=True)
            b.store(site.line, sum(at * pitch for at, pitch in pairs), row[inner])


def permuted(g: GraphBuilder, x: Tensor, move: Permutation) -> Tensor:
    return g.add(Transpose(move.order), g.reshape(x, move.shape))


def _streamed(g: GraphBuilder, x: Tensor, move: Permutation, around: Surroundings) -> Tensor:
    """A merged permutation, in the form that keeps the least in memory.

    Unless rows stay rows, one side is stored whole. That should be a side that is whole anyway.
    """
    most = max(x.count // _SHORTEST_ROW, 1)
    given, wanted = min(around.given, most), min(around.wanted, most)
    items, *extents = move.shape
    if items > _MOST_PLANES // 2 or items >= given > 1:
        return permuted(g, x, move.in_rows(min(items, given if given > 1 else wanted)))

    if given > 1 and around.ends_whole:
        planes = move.result[1]
        rest = _with_last(move.inverse(), 1).inverse().merged()
        if around.is_result and items == 1 and planes <= _MOST_PLANES and _keeps_rows(rest):
            return _deinterleaved(g, _rest(g, x, rest, given), planes, given)
        move = move.in_rows(given)
        return g.add(ScatterRows(move.order), g.reshape(x, move.shape))

    rest = _with_last(move, 1).merged()
    if extents[0] <= (_FEW_PLANES if given > 1 else _MOST_PLANES) and _keeps_rows(rest, items):
        pixels = math.prod(extents[1:])
        rows = least_divisor(pixels, wanted / items)
        planar = g.reshape(x, (items, extents[0] * rows, pixels // rows))
        return _rest(g, g.add(Interleave(extents[0]), planar), rest, items * rows)
    return permuted(g, x, move.inverse().in_rows(wanted).inverse())


def _with_last(move: Permutation, axis: int) -> Permutation:
    """What is left to do once an axis of the source has become its last."""
    order = [other for other in range(len(move.shape)) if other != axis] + [axis]
    return Permutation(tuple(move.shape[old] for old in order), tuple(map(order.index, move.order)))


def _keeps_rows(move: Permutation, items: int = 1) -> bool:
    return move.shape[0] > items


def _rest(g: GraphBuilder, x: Tensor, move: Permutation, rows: int) -> Tensor:
    return x if len(move.shape) == 1 else permuted(g, x, move.in_rows(min(rows, move.shape[0])))


def _deinterleaved(g: GraphBuilder, x: Tensor, planes: int, rows: int) -> Tensor:
    """From channels last to first. A plane's row takes memory only once it is written."""
    rows = least_divisor(x.count // planes, rows)
    image = g.reshape(x, (1, rows, x.count // planes // rows, planes))
    pixels = tuple(map(range, image.shape[:-1]))
    return g.add(Join(), *(g.add(Slice((*pixels, range(n, n + 1))), image) for n in range(planes)))
