"""Convolutions and matrix products as one GEMM: batches of [rows, depth] times [depth, columns]."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.gpu.grid import Grid
from snugnet.gpu.intrinsics import dot_bytes, multiply_add, prefetch
from snugnet.gpu.sites import unflatten
from snugnet.gpu.splitting import VECTOR, ProductSizes
from snugnet.gpu.values import KernelValues
from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr, const, minimum, ramp, select
from snugnet.ir.types import FLOAT32, INT32, UINT8, DType
from snugnet.numerics.filter import Filter
from snugnet.numerics.filter_arithmetic import Finish, requantizer
from snugnet.numerics.fixed_point import INT32_MAX
from snugnet.numerics.summation import LONGEST_PLAIN_PRODUCT
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.general_convolution import Correlation
from snugnet.ops.linear.matmul import MatrixProduct

LANES = 8
"""The most columns in a vector."""
_CACHE_LINE = 128


@dataclass(frozen=True)
class Panels:
    """The right operand, cut into panels of as many columns as a block takes."""

    load: Callable[[Expr, Expr, Expr, Expr, int], Expr]
    """From an item of the batch, a panel, a depth, a column in the panel and a number of lanes."""
    prefetch: Callable[[Grid, Expr], None] = lambda grid, panel: None


@dataclass(frozen=True)
class Product:
    """Both operands are loaded in the accumulators' type."""

    sizes: ProductSizes
    dtype: DType
    left: Callable[[Expr, Expr, Expr, Expr], Expr]
    """From an item of the batch, a row, a tap and a place in its run, to a vector along the run."""
    right: Callable[[int], Panels]
    """From the panels' width."""
    finish: Finish
    """Adds the bias to a column's accumulator, and requantizes or clamps it."""
    multiply_add: Callable[[Expr, Expr, Expr], Expr] = multiply_add

    @property
    def is_long(self) -> bool:
        """Whether plain accumulators would drift."""
        return self.dtype == FLOAT32 and self.sizes.depth > LONGEST_PLAIN_PRODUCT

    def store(
        self, b: Builder, values: KernelValues, at: tuple[Expr, Expr, Expr], total: Expr
    ) -> None:
        """Write the epilogue for the accumulator of an item, a row and a column."""
        item, row, column = at
        position = (item * self.sizes.rows + row) * self.sizes.columns + column
        values.finish(b, position, (), self.finish(total, column))


@dataclass(frozen=True)
class Pixels:
    """A filter's input, as factors. `load` takes a position in all of it, and gives a vector."""

    load: Callable[[Expr], Expr]
    channels: int
    lanes: int
    padding: int = 0


def as_product(b: Builder, node: Node, values: KernelValues, *, is_staged: bool) -> Product | None:
    """The node as a GEMM, if it is one. This declares its constants.

    Staged operands come in long vectors. A factor is four int8 wherever they lie so.
    """
    operator = node.operator
    if isinstance(operator, Convolution):
        if operator.groups(node) == 1 and has_plain_sums(operator.filter(node)):
            return _of_constant_filter(b, node, operator, values, is_staged)
        return None
    if not (node.reads("float32") and node.output.is_float):
        return None
    if isinstance(operator, MatrixProduct):
        return _of_matrices(b, node, values)
    if isinstance(operator, Correlation) and node.inputs[0].shape[-1] == node.inputs[1].shape[-1]:
        return _of_filter(b, node, operator, values)
    return None


def has_plain_sums(layer: Filter) -> bool:
    """Whether the accumulators are floats, or integers that cannot overflow 32 bits."""
    return layer.result.is_float or (not layer.has_wide_sums and layer.integer.fits_shifted(0))


def constant_filter(b: Builder, layer: Filter) -> tuple[NDArray[Any], DType, Finish]:
    """The weights, the accumulators' type, and what turns an accumulator into an output."""
    output, clamp = layer.result, layer.clamp
    if output.is_float:
        weights, bias = layer.float_weights, b.constant("bias", layer.float_bias)
        return weights, FLOAT32, lambda total, channel: clamp.apply(total + bias[channel], output)
    return layer.integer.weights, INT32, _requantizing(b, layer, layer.integer.bias)


def centred_pixels(
    values: KernelValues, tensor: Tensor, dtype: DType, most: int = VECTOR
) -> Pixels:
    """The elements less their zero point."""
    channels = tensor.shape[-1]
    lanes = values.lanes(tensor, channels, most)
    return Pixels(partial(_centred, values, tensor, dtype, lanes), channels, lanes)


def read_window(
    b: Builder,
    node: Node,
    windows: Sequence[Window],
    pixels: Pixels,
    pixel: Sequence[Expr],
    taps: Sequence[Expr],
    channel: Expr,
) -> Expr:
    """What a tap of an output pixel covers. Padding loads too, so that no branch delays a load."""
    position, is_inside = pixel[0], None
    for window, output, tap, extent in zip(
        windows, pixel[1:], taps, node.inputs[0].shape[1:-1], strict=True
    ):
        place = b.bind("place", output * window.stride + tap * window.dilation - window.before)
        position = position * extent + place
        if window.is_padded:
            fits = (place >= 0) & (place < extent)
            is_inside = fits if is_inside is None else is_inside & fits

    if is_inside is None:
        return pixels.load(position * pixels.channels + channel)
    is_inside = b.bind("is_inside", is_inside)
    value = b.bind("value", pixels.load(select(is_inside, position, 0) * pixels.channels + channel))
    return select(is_inside, value, const(pixels.padding, value.dtype))


def _requantizing(b: Builder, layer: Filter, offsets: NDArray[np.int64]) -> Finish:
    bias, scale = b.constant("bias", offsets.astype(np.int32)), requantizer(b, layer)
    return lambda total, channel: scale(total + bias[channel], channel)


def _centred(
    values: KernelValues, tensor: Tensor, dtype: DType, lanes: int, position: Expr
) -> Expr:
    if lanes == 1:
        value = values.fetch(tensor)(position).cast(dtype)
    else:
        value = values.buffer(tensor)[ramp(position, lanes)].cast(dtype)
    return value if tensor.is_float else value - tensor.zero_point


def _pixels_in_words(values: KernelValues, tensor: Tensor, layer: Filter) -> Pixels | None:
    """Four int8 channels are one factor, if they lie so. Their zero point goes into the bias."""
    channels = tensor.shape[-1]
    lanes = values.lanes(tensor, channels, 4 * VECTOR) // 4
    if not (lanes and tensor.dtype == np.int8 and layer.integer.has_byte_weights):
        return None
    if (
        np.abs(layer.integer.folded_bias()).max() + layer.integer.weights[0].size * 2**14
        > INT32_MAX
    ):
        return None

    words = values.buffer(tensor, element=INT32)
    padding = np.full(4, tensor.zero_point, np.int8).view(np.int32).item()
    return Pixels(lambda position: words[ramp(position, lanes)], channels // 4, lanes, padding)


def _patches(
    b: Builder, node: Node, windows: Sequence[Window], pixels: Pixels, right_lanes: int
) -> tuple[ProductSizes, Callable[[Expr, Expr, Expr, Expr], Expr]]:
    """Implicit im2col: a row for each output pixel, with what its window covers."""
    *places, columns = node.output.shape
    taps = tuple(window.size for window in windows)

    def patch(item: Expr, row: Expr, tap: Expr, channel: Expr) -> Expr:
        if all(window == Window() for window in windows):
            return pixels.load(row * pixels.channels + channel)
        pixel = unflatten(b, row, tuple(places))
        return read_window(b, node, windows, pixels, pixel, unflatten(b, tap, taps), channel)

    depth = math.prod(taps), pixels.channels
    return ProductSizes(1, math.prod(places), *depth, columns, pixels.lanes, right_lanes), patch


def _of_constant_filter(
    b: Builder, node: Node, operator: Convolution, values: KernelValues, is_staged: bool
) -> Product:
    source, layer = node.inputs[0], operator.filter(node)
    windows, most = (operator.rows, operator.columns), LANES if is_staged else VECTOR
    multiply: Callable[[Expr, Expr, Expr], Expr]

    if not layer.result.is_float and (pixels := _pixels_in_words(values, source, layer)):
        weights = np.ascontiguousarray(layer.integer.weights).view("<i4")
        finish = _requantizing(b, layer, layer.integer.folded_bias())
        dtype, multiply = INT32, dot_bytes
    else:
        weights, dtype, finish = constant_filter(b, layer)
        pixels, multiply = centred_pixels(values, source, dtype, most), multiply_add

    sizes, left = _patches(b, node, windows, pixels, LANES)
    right = partial(_packed, b, weights.reshape(sizes.columns, -1), dtype)
    return Product(sizes, dtype, left, right, finish, multiply)


def _packed(b: Builder, by_column: NDArray[Any], dtype: DType, width: int) -> Panels:
    """Each panel is contiguous, so its block can fetch it while the kernel before still runs."""
    padded = np.pad(by_column, [(0, -len(by_column) % width), (0, 0)])
    panels = padded.reshape(-1, width, by_column.shape[1]).transpose(0, 2, 1).copy()
    weights = b.constant("weights", panels, alignment=_CACHE_LINE)

    def load(item: Expr, panel: Expr, at: Expr, x: Expr, lanes: int) -> Expr:
        return weights[panel, at, ramp(x, lanes)].cast(dtype)

    def fetch_early(grid: Grid, panel: Expr) -> None:
        first = b.view("panel", weights.address((panel, 0, 0)), [panels[0].nbytes], UINT8)
        with grid.share(b, "line", -(-panels[0].nbytes // _CACHE_LINE)) as line:
            b.call(prefetch(), first.address(line * _CACHE_LINE))

    return Panels(load, fetch_early)


def _where_it_lies(
    element: Callable[[Expr, Expr, Expr, int], Expr], columns: int, width: int
) -> Panels:
    """`element` takes an item, a depth, a column and a number of lanes that divides the columns."""

    def load(item: Expr, panel: Expr, at: Expr, x: Expr, lanes: int) -> Expr:
        column = panel * width + x
        return element(
            item, at, minimum(column, columns - lanes) if columns % width else column, lanes
        )

    return Panels(load)


def _of_filter(b: Builder, node: Node, operator: Correlation, values: KernelValues) -> Product:
    pixels, fetch = centred_pixels(values, node.inputs[0], FLOAT32), values.fetch(node.inputs[1])
    sizes, left = _patches(b, node, operator.windows, pixels, 1)

    def weight(item: Expr, at: Expr, column: Expr, lanes: int) -> Expr:
        return fetch(column * sizes.depth + at)

    def finish(total: Expr, column: Expr) -> Expr:
        biased = total + values.fetch(node.inputs[2])(column) if node.inputs[2:] else total
        return operator.clamp.apply(biased, node.output)

    return Product(sizes, FLOAT32, left, partial(_where_it_lies, weight, sizes.columns), finish)


def _of_matrices(b: Builder, node: Node, values: KernelValues) -> Product:
    *batch, rows, columns = node.output.shape
    first, second = node.inputs
    lanes = values.lanes(first, first.shape[-1], VECTOR), values.lanes(second, columns, LANES)
    sizes = ProductSizes(math.prod(batch), rows, 1, first.shape[-1], columns, *lanes)

    def element(tensor: Tensor, item: Expr, y: Expr, x: Expr, lanes: int) -> Expr:
        (*own, height, width), matrix = tensor.shape, as_expr(0)
        for at, extent in zip(unflatten(b, item, tuple(batch)), own, strict=True):
            matrix = matrix * extent + at if extent > 1 else matrix
        return _centred(values, tensor, FLOAT32, lanes, (matrix * height + y) * width + x)

    def left(item: Expr, row: Expr, tap: Expr, at: Expr) -> Expr:
        return element(first, item, row, at, sizes.left_lanes)

    right = partial(_where_it_lies, partial(element, second), columns)
    return Product(sizes, FLOAT32, left, right, lambda total, column: total)
