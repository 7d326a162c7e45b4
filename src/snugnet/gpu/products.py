"""Convolutions and matrix products as one form: batches of [rows, depth] times [depth, columns]."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.gpu.sites import unflatten
from snugnet.gpu.values import Values
from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import as_expr, const, ramp, select
from snugnet.ir.function import Function
from snugnet.ir.types import FLOAT32, INT32, DType
from snugnet.ops.convolution import Convolution
from snugnet.ops.correlation import Correlation
from snugnet.ops.filter_arithmetic import Finish, requantizer
from snugnet.ops.matmul import MatrixProduct

LANES = 8
"""The most elements in a vector."""


@dataclass(frozen=True)
class Side:
    """One factor. `load` takes an item of the batch, two positions, and either 1 or `lanes`. It
    gives so many elements along the second position, in the type of the sums."""

    load: Callable[[Expr, Expr, Expr, int], Expr]
    lanes: int


@dataclass(frozen=True)
class Product:
    batch: int
    rows: int
    depth: int
    columns: int
    dtype: DType
    left: Side
    right: Side
    finish: Finish
    """From a sum and its column to the anchor's element."""

    def store(self, b: Builder, values: Values, at: tuple[Expr, Expr, Expr], total: Expr) -> None:
        """Go on from the sum of an item, a row and a column."""
        item, row, column = at
        position = (item * self.rows + row) * self.columns + column
        values.finish(b, position, (), self.finish(total, column))


def as_product(b: Builder, node: Node, values: Values) -> Callable[[], Product] | None:
    """What writes the product's constants and gives it, if the node is one."""
    operator = node.operator
    if isinstance(operator, Convolution):
        if operator.groups(node) == 1 and has_plain_sums(node, operator):
            return lambda: _of_constant_filter(b, node, operator, values)
        return None
    if not (node.reads("float32") and node.output.is_float):
        return None
    if isinstance(operator, MatrixProduct):
        return lambda: _of_matrices(b, node, values)
    if isinstance(operator, Correlation) and node.inputs[0].shape[-1] == node.inputs[1].shape[-1]:
        return lambda: _of_filter(b, node, operator, values)
    return None


def has_plain_sums(node: Node, operator: Convolution) -> bool:
    """Whether they are floats, or integers that cannot leave 32 bits."""
    if node.output.is_float:
        return True
    is_narrow = not operator.has_wide_sums and operator.multiplies_bytes(node)
    return is_narrow and operator.integer_filter(node).fits_shifted(0)


def constant_filter(
    b: Builder, node: Node, operator: Convolution
) -> tuple[NDArray[Any], DType, Finish]:
    """The weights, the type of the sums, and what makes an output of one."""
    output, clamp = node.output, operator.clamp
    if output.is_float:
        weights, offsets = operator.float_filter()
        bias = b.constant("bias", offsets)
        return weights, FLOAT32, lambda total, channel: clamp.apply(total + bias[channel], output)

    constants = operator.integer_filter(node)
    bias = b.constant("bias", constants.bias.astype(np.int32))
    scale = requantizer(b, constants, clamp, output)
    return constants.weights, INT32, lambda total, channel: scale(total + bias[channel], channel)


def window_reader(
    b: Builder, node: Node, windows: Sequence[Window], dtype: DType, values: Values
) -> Callable[[Sequence[Expr], Sequence[Expr], Expr, int], Expr]:
    """From an output pixel, a tap, a channel and a count of lanes, to the centred input there."""
    source = node.inputs[0]

    def read(pixel: Sequence[Expr], taps: Sequence[Expr], channel: Expr, lanes: int) -> Expr:
        position, is_inside = pixel[0], None
        for window, output, tap, extent in zip(
            windows, pixel[1:], taps, source.shape[1:-1], strict=True
        ):
            place = b.bind("place", output * window.stride + tap * window.dilation - window.before)
            position = position * extent + place
            if window.is_padded:
                fits = (place >= 0) & (place < extent)
                is_inside = fits if is_inside is None else is_inside & fits

        value = _centred(values, source, position * source.shape[-1] + channel, lanes, dtype)
        return value if is_inside is None else select(is_inside, value, const(0, value.dtype))

    return read


def multiply_add(b: Builder, total: Buffer, left: Expr, right: Expr) -> None:
    """The one place where a device may round a product and a sum together."""
    b.assign(total, _multiply_add(left.dtype, right.dtype)(total.value, left, right))


@cache
def _multiply_add(dtype: DType, factor: DType) -> Function:
    b = Builder()
    with b.function("multiply_add", linkage="inline"):
        total, left = b.parameter("total", dtype), b.parameter("left", dtype)
        b.give(total + left * b.parameter("right", factor))
    return b.result


def _centred(values: Values, tensor: Tensor, position: Expr, lanes: int, dtype: DType) -> Expr:
    if lanes == 1:
        value = values.fetch(tensor)(position).cast(dtype)
    else:
        value = values.buffer(tensor)[ramp(position, lanes)].cast(dtype)
    return value if tensor.is_float else value - tensor.zero_point


def _patches(
    b: Builder, node: Node, windows: tuple[Window, ...], dtype: DType, values: Values
) -> Side:
    """A row for each output pixel, with what its window covers."""
    source, read = node.inputs[0], window_reader(b, node, windows, dtype, values)
    channels = source.shape[-1]

    def patch(item: Expr, row: Expr, at: Expr, lanes: int) -> Expr:
        if all(window == Window() for window in windows):
            return _centred(values, source, row * channels + at, lanes, dtype)
        *taps, channel = unflatten(b, at, (*(window.size for window in windows), channels))
        return read(unflatten(b, row, node.output.shape[:-1]), taps, channel, lanes)

    return Side(patch, values.lanes(source, channels, LANES))


def _of_constant_filter(b: Builder, node: Node, operator: Convolution, values: Values) -> Product:
    (weights, dtype, finish), columns = constant_filter(b, node, operator), node.output.shape[-1]
    by_depth = np.pad(weights.reshape(columns, -1).T, [(0, 0), (0, -columns % LANES)])
    packed = b.constant("weights", by_depth, alignment=LANES * by_depth.itemsize)

    right = Side(lambda item, at, x, lanes: packed[at, ramp(x, lanes)].cast(dtype), LANES)
    left = _patches(b, node, (operator.rows, operator.columns), dtype, values)
    rows = node.output.count // columns
    return Product(1, rows, len(by_depth), columns, dtype, left, right, finish)


def _of_filter(b: Builder, node: Node, operator: Correlation, values: Values) -> Product:
    output, weights = node.output, node.inputs[1]
    columns, depth, fetch = weights.shape[0], math.prod(weights.shape[1:]), values.fetch(weights)

    def finish(total: Expr, column: Expr) -> Expr:
        biased = total + values.fetch(node.inputs[2])(column) if node.inputs[2:] else total
        return operator.clamp.apply(biased, output)

    right = Side(lambda item, at, column, lanes: fetch(column * depth + at), 1)
    left = _patches(b, node, tuple(operator.windows), FLOAT32, values)
    return Product(1, output.count // columns, depth, columns, FLOAT32, left, right, finish)


def _of_matrices(b: Builder, node: Node, values: Values) -> Product:
    *batch, rows, columns = node.output.shape

    def side(tensor: Tensor) -> Side:
        *own, height, width = tensor.shape

        def element(item: Expr, y: Expr, x: Expr, lanes: int) -> Expr:
            matrix = as_expr(0)
            for at, extent in zip(unflatten(b, item, tuple(batch)), own, strict=True):
                matrix = matrix * extent + at if extent > 1 else matrix
            return _centred(values, tensor, (matrix * height + y) * width + x, lanes, FLOAT32)

        return Side(element, values.lanes(tensor, width, LANES))

    left, right = map(side, node.inputs)
    sizes = math.prod(batch), rows, node.inputs[0].shape[-1], columns
    return Product(*sizes, FLOAT32, left, right, lambda total, column: total)
