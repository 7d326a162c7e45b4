"""Resizing the height and width of [batch, height, width, channel] tensors.

Where each output position reads is worked out at compile time, in TensorFlow Lite Micro's
arithmetic. Rows follow from that through the row access, and columns through a table.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.boxes import StridedBox, boxes_by_axis
from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, Surroundings
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import minimum
from snugnet.ir.types import FLOAT32, INT16, INT32, INT64, UINT8, DType
from snugnet.ops.movement.remap import Remap
from snugnet.ops.window.phases import by_moments

_FRACTION_BITS = 10
WHOLE_SHARE = 2**_FRACTION_BITS
_EXACT_FRACTION_BITS = 7
"""With shares of so few bits, floats blend bytes without rounding, so integers give the same."""


def _works_in_floats(node: Node) -> bool:
    """LiteRT, the reference for uint8, interpolates that type in floats too."""
    return node.output.dtype.name in ("float32", "uint8")


class Resize(Operator):
    size: Shape
    """The output's height and width."""
    aligns_corners: bool
    has_half_pixel_centres: bool
    position_type: type[np.floating[Any]] = np.float32
    """Micro computes positions in float32, which is coarse far along an axis. ONNX need not."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        shape = inputs[0].shape
        if (len(shape), len(self.size)) != (4, 2):
            raise MisfitError(
                f"it cannot give {list(shape)} the height and width {list(self.size)}"
            )
        return (shape[0], *self.size, shape[3])

    @abstractmethod
    def sources(self, before: int, after: int, in_floats: bool) -> NDArray[np.int32]:
        """For each position along a resized axis, the input positions that it reads."""

    def row_access(self, node: Node, operand: int) -> RowAccess:
        sources = self.sources(*self.extents(node, 1), _works_in_floats(node))
        return RowAccess(Window(sources.shape[1]), sources=tuple(map(tuple, sources.tolist())))

    def is_channelwise(self, node: Node) -> bool:
        return True

    def in_rows(self, node: Node, around: Surroundings) -> list[Node] | None:
        """A signal that lies in one row goes by moments."""
        (source,), g = node.inputs, GraphBuilder.replacing(node)
        batch, height, width, channels = source.shape
        if (height, self.size[0]) != (1, 1) or width == 1:
            return None
        result = self.of_moments(g, g.reshape(source, (batch, width, 1, channels)))
        return g.finish([result], [node.output]) if result else None

    def of_moments(self, g: GraphBuilder, x: Tensor) -> Tensor | None:
        return by_moments(g, replace(self, size=self.size[::-1]), x)

    def extents(self, node: Node, axis: int) -> tuple[int, int]:
        return node.inputs[0].shape[axis], node.output.shape[axis]

    def positions(self, before: int, after: int) -> NDArray[np.floating[Any]]:
        """Where each output's centre falls in the input, measured from its edge."""
        trim = int(self.aligns_corners and after > 1)
        scale = self.position_type(before - trim) / self.position_type(after - trim)
        centres = np.arange(after) + 0.5 * self.has_half_pixel_centres
        return np.asarray(centres.astype(self.position_type) * scale)


class ResizeNearest(Resize):
    name = "resize_nearest"

    def sources(self, before: int, after: int, in_floats: bool) -> NDArray[np.int32]:
        nearest = np.floor(self.positions(before, after).astype(float) + 0.5 * self.aligns_corners)
        return np.array(np.clip(nearest, 0, before - 1)[:, None], np.int32)

    def of_moments(self, g: GraphBuilder, x: Tensor) -> Tensor | None:
        batch, length, *line = (tuple(range(extent)) for extent in x.shape)
        sources = self.sources(len(length), self.size[1], x.is_float)[:, 0].tolist()
        return Remap((batch, tuple(sources), *line)).of_moments(g, x)

    def boxes(self, node: Node) -> list[StridedBox]:
        batch, height, _, channels = map(range, node.output.shape)
        columns = self.sources(*self.extents(node, 2), _works_in_floats(node))[:, 0].tolist()
        return boxes_by_axis(node.inputs[0], (batch, height, columns, channels), in_rows=True)

    def define(self, node: Node, site: Site) -> Element:
        b, row = site.builder, site.row(0)
        columns = b.constant(
            "columns", self.sources(*self.extents(node, 2), _works_in_floats(node))
        )
        column = b.bind("column", columns[site.index[2], 0])
        return lambda channel: row[column, channel]


class ResizeBilinear(Resize):
    name = "resize_bilinear"

    def is_channelwise(self, node: Node) -> bool:
        return node.output.dtype.name != "int16"

    def sources(self, before: int, after: int, in_floats: bool) -> NDArray[np.int32]:
        at = self._samples(before, after, in_floats) / (1 if in_floats else 2**_FRACTION_BITS)
        neighbours = np.column_stack([np.floor(at), np.ceil(at)])
        return np.array(np.clip(neighbours, 0, before - 1), np.int32)

    def columns(self, node: Node) -> NDArray[np.int32]:
        """For each output column, the input columns to its left and right."""
        return self.sources(*self.extents(node, 2), _works_in_floats(node))

    def shares(self, node: Node) -> list[NDArray[Any]]:
        """The lower input's weight in each row, and the right one's in each column."""
        in_floats, is_bytes = _works_in_floats(node), node.output.dtype.name == "uint8"
        shares = [self._shares(*self.extents(node, axis), in_floats) for axis in (1, 2)]
        if is_bytes and not any((each * 2**_EXACT_FRACTION_BITS % 1).any() for each in shares):
            return [(each * WHOLE_SHARE).astype(np.int32) for each in shares]
        return shares

    def define(self, node: Node, site: Site) -> Element:
        b, (_, y, x), shares = site.builder, site.index, self.shares(node)
        down, across = (
            b.bind(name, b.constant(f"{name}_shares", each)[position])
            for name, each, position in zip(("down", "across"), shares, (y, x), strict=True)
        )
        columns = b.constant("columns", self.columns(node))
        left, right = b.bind("left", columns[x, 0]), b.bind("right", columns[x, 1])
        rows = site.row(0, 0), site.row(0, 1)

        def element(channel: Expr) -> Expr:
            corners = [row[at, channel] for row in rows for at in (left, right)]
            return blend_between(b, corners, down)(across)

        return element

    def _shares(self, before: int, after: int, in_floats: bool) -> NDArray[Any]:
        """The weight of the second of the two inputs, at each position along an axis."""
        first = self.sources(before, after, in_floats)[:, 0] * (1 if in_floats else WHOLE_SHARE)
        shares = self._samples(before, after, in_floats) - first
        return np.asarray(shares, np.float32 if in_floats else np.int32)

    def _samples(self, before: int, after: int, in_floats: bool) -> NDArray[Any]:
        """Where each output samples the input: as a float, or with ten fraction bits."""
        if in_floats:
            return self.positions(before, after) - np.float32(0.5 * self.has_half_pixel_centres)

        trim = int(self.aligns_corners and after > 1)
        scale = (((before - trim) << _FRACTION_BITS) + (after - trim) // 2) // (after - trim)
        shift = scale // 2 - 2 ** (_FRACTION_BITS - 1) if self.has_half_pixel_centres else 0
        return np.arange(after) * scale + shift


def blend_between(b: Builder, corners: Sequence[Expr], down: Expr) -> Callable[[Expr], Expr]:
    """Write what a row's outputs between four inputs share. The result takes one's share across."""
    stored = corners[0].dtype.with_lanes(1)
    corners = [b.bind("corner", corner.cast(down.dtype)) for corner in corners]
    if down.dtype == FLOAT32:
        return partial(_blend_bytes if stored == UINT8 else _blend_floats, corners, down)

    # Integers are exact, so they may blend downward first.
    left, right = (
        b.bind("side", corners[at] * (WHOLE_SHARE - down) + corners[at + 2] * down) for at in (0, 1)
    )
    wide = INT64 if stored == INT16 else INT32

    def blend(across: Expr) -> Expr:
        if left.dtype.lanes > 1:
            total: Expr = left * (WHOLE_SHARE - across) + right * across
        else:
            # A C compiler shares all but one multiply among the outputs.
            total = left.cast(wide) * WHOLE_SHARE + (right - left).cast(wide) * across.cast(wide)
        return rounded_blend(b, total, stored)

    return blend


def rounded_blend(b: Builder, total: Expr, stored: DType) -> Expr:
    """From the sum of four integers, each times its share down and its share across."""
    total = b.bind("total", total)
    if stored != UINT8:
        total += total >> (total.dtype.bits - 1)
    rounded: Expr = total + WHOLE_SHARE * WHOLE_SHARE // 2
    return rounded >> 2 * _FRACTION_BITS


def _blend_floats(corners: list[Expr], down: Expr, across: Expr) -> Expr:
    upper, lower = (corners[at] * (1 - across) + corners[at + 1] * across for at in (0, 2))
    return upper * (1 - down) + lower * down


def _blend_bytes(corners: list[Expr], down: Expr, across: Expr) -> Expr:
    """The result depends on this order of the roundings."""
    upper_left, upper_right, lower_left, lower_right = corners
    products = (
        upper_left * (1 - down) * (1 - across),
        lower_left * down * (1 - across),
        upper_right * (1 - down) * across,
        lower_right * down * across,
    )
    # No product reaches the bound, but it keeps C compilers from fusing one with its addition.
    total = reduce(add, (minimum(product, 1024) for product in products))
    return (total + 0.5).cast(INT32)
