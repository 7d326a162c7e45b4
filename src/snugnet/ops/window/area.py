"""Resizing by area: an output pixel is the mean of the part of the image that it covers."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Site, Surroundings
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import const
from snugnet.ir.types import FLOAT32, INT32, INT64, DType
from snugnet.ops.window.resize import Resize

_MOST_UNROLLED_TAPS = 4


class ResizeArea(Resize):
    """Integers are summed exactly and rounded once, with ties upward."""

    name = "resize_area"

    def sources(self, before: int, after: int, in_floats: bool) -> NDArray[np.int32]:
        return _coverage(before, after)[0]

    def is_channelwise(self, node: Node) -> bool:
        return False

    def in_rows(self, node: Node, around: Surroundings) -> None:
        return None

    def multiplies(self, node: Node) -> int:
        down, across = (_coverage(*self.extents(node, axis))[0].shape[1] for axis in (1, 2))
        return int(node.output.count * down * across)

    def define(self, node: Node, site: Site) -> Element:
        b, (_, y, x), output = site.builder, site.index, node.output
        (_, heights), (columns, widths) = (_coverage(*self.extents(node, n)) for n in (1, 2))
        area = int(heights[0].sum()) * int(widths[0].sum())
        is_narrow = area << 8 * output.dtype.itemsize < 2**30
        dtype = FLOAT32 if output.is_float else INT32 if is_narrow else INT64

        down, across = b.constant("heights", heights), b.constant("widths", widths)
        first = b.bind("first", b.constant("columns", columns[:, 0].copy())[x])

        def element(channel: Expr) -> Expr:
            def of_row(tap: Expr | int) -> Expr:
                row = site.row(0, tap)

                def of_pixel(at: Expr | int) -> Expr:
                    return row[first + at, channel].cast(dtype) * across[x, at].cast(dtype)

                return _sum(b, widths.shape[1], dtype, of_pixel) * down[y, tap].cast(dtype)

            total = _sum(b, heights.shape[1], dtype, of_row)
            if output.is_float:
                return total / float(area)
            # With the least value taken off, the division rounds down.
            lowest = int(output.lowest)
            return (total + const(area // 2 - lowest * area, dtype)) / area + lowest

        return element


def _coverage(before: int, after: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """For each output along an axis: some neighbouring inputs, and how much of each it covers."""
    unit = math.gcd(before, after)
    input_length, output_length = after // unit, before // unit
    starts = np.arange(after, dtype=np.int64)[:, None] * output_length
    stops = starts + output_length

    taps = int((-(-stops // input_length) - starts // input_length).max())
    sources = np.minimum(starts // input_length, before - taps) + np.arange(taps)
    edges = np.clip([sources * input_length, (sources + 1) * input_length], starts, stops)
    return sources.astype(np.int32), (edges[1] - edges[0]).astype(np.int32)


def _sum(b: Builder, count: int, dtype: DType, term: Callable[[Expr | int], Expr]) -> Expr:
    total = b.variable("total", const(0, dtype))
    if count <= _MOST_UNROLLED_TAPS:
        for tap in range(count):
            b.assign(total, total.value + term(tap))
    else:
        with b.serial("tap", count) as each:
            b.assign(total, total.value + term(each))
    return total.value
