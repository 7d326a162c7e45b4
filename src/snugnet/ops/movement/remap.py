"""Moves that treat each axis on its own, at positions known at compile time.

Tiling, broadcasting, mirrored padding, reversal and nearest resizing are all of this form.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from snugnet.graph.boxes import StridedBox, boxes_by_axis
from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, Surroundings, reader
from snugnet.graph.structure import View
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr
from snugnet.ir.types import INT32
from snugnet.ops.window.phases import by_moments

_FEWEST_BYTES_A_STEP = 64
"""A row that moves is a step of its own, which costs more than a shorter one saves."""


class Remap(Operator):
    name = "remap"
    only_moves = True

    sources: tuple[tuple[int, ...], ...]
    """For each axis, the input position that each output position reads."""
    lists_rows: bool = False
    """Moved rows are read one by one, however short they are."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return tuple(map(len, self.sources))

    def simplified(self, inputs: Sequence[Tensor]) -> Operator:
        return View() if self.sources == _unmoved(inputs[0].shape) else self

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        (source,) = node.inputs
        moves = [
            positions != tuple(range(extent))
            for positions, extent in zip(self.sources, source.row_grid, strict=False)
        ]
        if not any(moves):
            return RowAccess()
        if any(moves[:-1]):
            return None
        rows = self.sources[len(moves) - 1]
        access = RowAccess(sources=tuple((row,) for row in rows), steady=_longest_count(rows))
        steps = len(rows) - len(access.steady) + 1
        is_worth_it = len(rows) * node.output.row_bytes >= steps * _FEWEST_BYTES_A_STEP
        return access if is_worth_it or self.lists_rows else None

    def along_height(self, node: Node) -> Operator:
        batch, height, width, channels = self.sources
        return replace(self, sources=(batch, width, height, channels))

    def with_batch(self, node: Node, axes: int, batch: Shape) -> Operator | None:
        if self.sources[:axes] != _unmoved(node.inputs[0].shape[:axes]):
            return None
        return Remap(_unmoved(batch) + self.sources[axes:])

    def in_rows(self, node: Node, around: Surroundings) -> list[Node] | None:
        (source,), g = node.inputs, GraphBuilder.replacing(node)
        grid = source.row_grid
        if len(grid) < 2 or node.row_access(0) or self.sources[:1] != _unmoved(grid[:1]):
            return None
        result = self.of_moments(g, source)
        return g.finish([result], [node.output]) if result else None

    def of_moments(self, g: GraphBuilder, x: Tensor) -> Tensor | None:
        """Where each row is repeated equally often, its repeats become one row."""
        repeats = len(self.sources[1]) // x.height
        if self.sources[1] != tuple(np.repeat(range(x.height), repeats).tolist()):
            return by_moments(g, replace(self, lists_rows=True), x)
        repeat = Remap((*_unmoved(x.row_grid), (0,) * repeats, *self.sources[2:]))
        return g.add(repeat, g.reshape(x, (*x.row_grid, 1, *x.row_shape)))

    def boxes(self, node: Node) -> list[StridedBox]:
        in_rows = node.row_access(0) is not None
        return boxes_by_axis(node.inputs[0], self.sources, in_rows=in_rows)

    def define(self, node: Node, site: Site) -> Element:
        b, read = site.builder, reader(node, site, 0)
        *outer, channels = self.sources
        line = [
            b.bind("at", _position(b, positions, at))
            for positions, at in zip(outer, site.index, strict=True)
        ]
        return lambda channel: read([*line, _position(b, channels, channel)])


def _unmoved(shape: Shape) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(range(extent)) for extent in shape)


def _longest_count(sources: tuple[int, ...]) -> range:
    """The longest run of positions whose sources count up, as between mirrored margins."""
    breaks = [0, *(np.flatnonzero(np.diff(sources) != 1) + 1).tolist(), len(sources)]
    return max(map(range, breaks, breaks[1:]), key=len)


def _position(b: Builder, positions: tuple[int, ...], at: Expr) -> Expr:
    """The common patterns need no table."""
    table, largest = np.array(positions), max(positions)
    counting = np.arange(len(positions), dtype=np.int64)
    first, step = positions[0], positions[min(1, len(positions) - 1)] - positions[0]
    repeats = max(len(positions) // (largest + 1), 1)

    if np.array_equal(table, counting * step + first):
        return as_expr(at * step + first)
    if np.array_equal(table, counting % (largest + 1)):
        return at - at / (largest + 1) * (largest + 1)
    if np.array_equal(table, counting // repeats):
        return at / repeats
    return b.constant("positions", table.astype(np.min_scalar_type(largest)))[at].cast(INT32)
