"""Resizing the height and width of [batch, height, width, channel] tensors.

Where each output position reads is worked out at compile time, in TensorFlow Lite Micro's
arithmetic. Rows follow from that through the row access, and columns through a table.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.ir.types import FLOAT32, INT32

_FRACTION_BITS = 10


@dataclass(frozen=True)
class Resize(Operator):
    aligns_corners: bool
    has_half_pixel_centres: bool

    @abstractmethod
    def sources(self, before: int, after: int, is_float: bool) -> NDArray[np.int32]:
        """For each position along a resized axis, the input positions that it reads."""

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return _row_access(self, *self.extents(node, 1), node.output.is_float)

    def is_channelwise(self, node: Node) -> bool:
        return True

    def extents(self, node: Node, axis: int) -> tuple[int, int]:
        return node.inputs[0].shape[axis], node.output.shape[axis]

    def positions(self, before: int, after: int) -> NDArray[np.float32]:
        """Where each output's centre falls in the input, measured from its edge."""
        trim = int(self.aligns_corners and after > 1)
        scale = np.float32(before - trim) / np.float32(after - trim)
        centres = np.arange(after) + 0.5 * self.has_half_pixel_centres
        return centres.astype(np.float32) * scale


@lru_cache(maxsize=64)
def _row_access(resize: Resize, before: int, after: int, is_float: bool) -> RowAccess:
    sources = resize.sources(before, after, is_float)
    return RowAccess(Window(sources.shape[1]), sources=tuple(map(tuple, sources.tolist())))


@dataclass(frozen=True)
class ResizeNearest(Resize):
    name = "resize_nearest"

    def sources(self, before: int, after: int, is_float: bool) -> NDArray[np.int32]:
        nearest = np.floor(self.positions(before, after).astype(float) + 0.5 * self.aligns_corners)
        return np.array(np.clip(nearest, 0, before - 1)[:, None], np.int32)

    def define(self, node: Node, site: Site) -> Element:
        b, row = site.builder, site.row(0)
        columns = b.constant("columns", self.sources(*self.extents(node, 2), node.output.is_float))
        column = b.bind("column", columns[site.index[2], 0])
        return lambda channel: row[column, channel]


@dataclass(frozen=True)
class ResizeBilinear(Resize):
    name = "resize_bilinear"

    def sources(self, before: int, after: int, is_float: bool) -> NDArray[np.int32]:
        at = self._samples(before, after, is_float) / (1 if is_float else 2**_FRACTION_BITS)
        neighbours = np.column_stack([np.floor(at), np.ceil(at)])
        return np.array(np.clip(neighbours, 0, before - 1), np.int32)

    def define(self, node: Node, site: Site) -> Element:
        b, is_float, (_, y, x) = site.builder, node.output.is_float, site.index
        dtype, one = (FLOAT32, 1) if is_float else (INT32, 2**_FRACTION_BITS)

        def share(name: str, axis: int, position: Expr) -> Expr:
            """The weight of the second of the two inputs along an axis."""
            extents = self.extents(node, axis)
            shares = (
                self._samples(*extents, is_float) - self.sources(*extents, is_float)[:, 0] * one
            )
            return b.bind(name, b.constant(f"{name}_shares", shares.astype(str(dtype)))[position])

        down, across = share("down", 1, y), share("across", 2, x)
        columns = b.constant("columns", self.sources(*self.extents(node, 2), is_float))
        left, right = b.bind("left", columns[x, 0]), b.bind("right", columns[x, 1])
        rows = site.row(0, 0), site.row(0, 1)

        def element(channel: Expr) -> Expr:
            upper, lower = (
                row[left, channel].cast(dtype) * (one - across)
                + row[right, channel].cast(dtype) * across
                for row in rows
            )
            total = b.bind("total", upper * (one - down) + lower * down)
            return (
                total
                if is_float
                else (total + (total >> 31) + one * one // 2) >> 2 * _FRACTION_BITS
            )

        return element

    def _samples(self, before: int, after: int, is_float: bool) -> NDArray[Any]:
        """Where each output samples the input: as a float, or with ten fraction bits."""
        if is_float:
            return self.positions(before, after) - np.float32(0.5 * self.has_half_pixel_centres)

        trim = int(self.aligns_corners and after > 1)
        scale = (((before - trim) << _FRACTION_BITS) + (after - trim) // 2) // (after - trim)
        shift = scale // 2 - 2 ** (_FRACTION_BITS - 1) if self.has_half_pixel_centres else 0
        return np.arange(after) * scale + shift
