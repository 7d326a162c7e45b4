"""Resizing the height and width of [batch, height, width, channel] tensors.

Where each output position reads is worked out at compile time, in TensorFlow Lite Micro's
arithmetic. Rows follow from that through the row access, and columns through a table.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.ir.expr import minimum
from snugnet.ir.types import FLOAT32, INT32, INT64

_FRACTION_BITS = 10


def _works_in_floats(node: Node) -> bool:
    """LiteRT, the reference for uint8, interpolates that type in floats too."""
    return node.output.dtype.name in ("float32", "uint8")


@dataclass(frozen=True)
class Resize(Operator):
    aligns_corners: bool
    has_half_pixel_centres: bool
    position_type: type[np.floating[Any]] = np.float32
    """Micro's. ONNX fixes none, and far along an axis a float32 is coarse."""

    @abstractmethod
    def sources(self, before: int, after: int, in_floats: bool) -> NDArray[np.int32]:
        """For each position along a resized axis, the input positions that it reads."""

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return _row_access(self, *self.extents(node, 1), _works_in_floats(node))

    def is_channelwise(self, node: Node) -> bool:
        return True

    def extents(self, node: Node, axis: int) -> tuple[int, int]:
        return node.inputs[0].shape[axis], node.output.shape[axis]

    def positions(self, before: int, after: int) -> NDArray[np.floating[Any]]:
        """Where each output's centre falls in the input, measured from its edge."""
        trim = int(self.aligns_corners and after > 1)
        scale = self.position_type(before - trim) / self.position_type(after - trim)
        centres = np.arange(after) + 0.5 * self.has_half_pixel_centres
        return np.asarray(centres.astype(self.position_type) * scale)


@lru_cache(maxsize=64)
def _row_access(resize: Resize, before: int, after: int, in_floats: bool) -> RowAccess:
    sources = resize.sources(before, after, in_floats)
    return RowAccess(Window(sources.shape[1]), sources=tuple(map(tuple, sources.tolist())))


@dataclass(frozen=True)
class ResizeNearest(Resize):
    name = "resize_nearest"

    def sources(self, before: int, after: int, in_floats: bool) -> NDArray[np.int32]:
        nearest = np.floor(self.positions(before, after).astype(float) + 0.5 * self.aligns_corners)
        return np.array(np.clip(nearest, 0, before - 1)[:, None], np.int32)

    def define(self, node: Node, site: Site) -> Element:
        b, row = site.builder, site.row(0)
        columns = b.constant(
            "columns", self.sources(*self.extents(node, 2), _works_in_floats(node))
        )
        column = b.bind("column", columns[site.index[2], 0])
        return lambda channel: row[column, channel]


@dataclass(frozen=True)
class ResizeBilinear(Resize):
    name = "resize_bilinear"

    def is_channelwise(self, node: Node) -> bool:
        return node.output.dtype.name != "int16"

    def sources(self, before: int, after: int, in_floats: bool) -> NDArray[np.int32]:
        at = self._samples(before, after, in_floats) / (1 if in_floats else 2**_FRACTION_BITS)
        neighbours = np.column_stack([np.floor(at), np.ceil(at)])
        return np.array(np.clip(neighbours, 0, before - 1), np.int32)

    def define(self, node: Node, site: Site) -> Element:
        b, in_floats, (_, y, x) = site.builder, _works_in_floats(node), site.index
        dtype, one = (FLOAT32, 1) if in_floats else (INT32, 2**_FRACTION_BITS)

        def share(name: str, axis: int, position: Expr) -> Expr:
            """The weight of the second of the two inputs along an axis."""
            extents = self.extents(node, axis)
            shares = (
                self._samples(*extents, in_floats) - self.sources(*extents, in_floats)[:, 0] * one
            )
            return b.bind(name, b.constant(f"{name}_shares", shares.astype(str(dtype)))[position])

        down, across = share("down", 1, y), share("across", 2, x)
        columns = b.constant("columns", self.sources(*self.extents(node, 2), in_floats))
        left, right = b.bind("left", columns[x, 0]), b.bind("right", columns[x, 1])
        rows = site.row(0, 0), site.row(0, 1)

        def element(channel: Expr) -> Expr:
            corners = [
                [row[column, channel].cast(dtype) for column in (left, right)] for row in rows
            ]
            if node.output.dtype.name == "uint8":
                return _blend_bytes(corners, down, across)

            upper, lower = (first * (one - across) + second * across for first, second in corners)
            if in_floats:
                return upper * (one - down) + lower * down

            wide = INT64 if node.output.dtype.name == "int16" else INT32
            total = b.bind(
                "total",
                upper.cast(wide) * (one - down).cast(wide) + lower.cast(wide) * down.cast(wide),
            )
            return (total + (total >> (wide.bits - 1)) + one * one // 2) >> 2 * _FRACTION_BITS

        return element

    def _samples(self, before: int, after: int, in_floats: bool) -> NDArray[Any]:
        """Where each output samples the input: as a float, or with ten fraction bits."""
        if in_floats:
            return self.positions(before, after) - np.float32(0.5 * self.has_half_pixel_centres)

        trim = int(self.aligns_corners and after > 1)
        scale = (((before - trim) << _FRACTION_BITS) + (after - trim) // 2) // (after - trim)
        shift = scale // 2 - 2 ** (_FRACTION_BITS - 1) if self.has_half_pixel_centres else 0
        return np.arange(after) * scale + shift


def _blend_bytes(corners: list[list[Expr]], down: Expr, across: Expr) -> Expr:
    """The result depends on this order of the roundings."""
    (upper_left, upper_right), (lower_left, lower_right) = corners
    products = (
        upper_left * (1 - down) * (1 - across),
        lower_left * down * (1 - across),
        upper_right * (1 - down) * across,
        lower_right * down * across,
    )
    # No product reaches the bound, but it keeps C compilers from fusing one with its addition.
    total = reduce(add, (minimum(product, 1024) for product in products))
    return (total + 0.5).cast(INT32)
