"""Convolutions and matrix products as one form: batches of [rows, depth] times [depth, columns]."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from snugnet.gpu.sites import unflatten
from snugnet.gpu.values import Values
from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr, const, ramp, select
from snugnet.ir.types import FLOAT32, INT32, DType
from snugnet.ops.convolution import Convolution
from snugnet.ops.correlation import Correlation
from snugnet.ops.filter_arithmetic import requantizer
from snugnet.ops.matmul import MatrixProduct

LANES = 8
"""The most elements in a vector."""


@dataclass(frozen=True)
class Side:
    """One factor. `load` takes an item of the batch and two positions, and gives `lanes` along the
    second, in the type of the sums."""

    load: Callable[[Expr, Expr, Expr], Expr]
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
    finish: Callable[[Expr, Expr], Expr]
    """From a sum and its column to the anchor's element."""
    padded_columns: int
    """How many columns of the right side may be loaded."""


def as_product(b: Builder, node: Node, values: Values) -> Callable[[], Product] | None:
    """What writes the product's constants and gives it, if the node is one."""
    operator = node.operator
    if isinstance(operator, Convolution) and operator.groups(node) == 1:
        is_exact = operator.multiplies_bytes(node) and operator.integer_filter(node).fits_shifted(0)
        if node.output.is_float or (is_exact and not operator.has_wide_sums):
            return lambda: _of_constant_filter(b, node, operator, values)
    if not (node.reads("float32") and node.output.is_float):
        return None
    if isinstance(operator, MatrixProduct):
        return lambda: _of_matrices(b, node, values)
    if isinstance(operator, Correlation) and node.inputs[0].shape[-1] == node.inputs[1].shape[-1]:
        return lambda: _of_filter(b, node, operator, values)
    return None


def _loader(values: Values, tensor: Tensor, run: int) -> tuple[Callable[[Expr], Expr], int]:
    lanes = values.lanes(tensor, run, LANES)
    if lanes == 1:
        return values.fetch(tensor), 1
    return lambda position: values.buffer(tensor)[ramp(position, lanes)], lanes


def _patches(
    b: Builder, node: Node, windows: tuple[Window, ...], dtype: DType, values: Values
) -> Side:
    """A row for each output pixel, with what its window covers."""
    source = node.inputs[0]
    load, lanes = _loader(values, source, source.shape[-1])
    is_pointwise = all(window == Window() for window in windows)

    def centred(position: Expr) -> Expr:
        value = load(position).cast(dtype)
        return value if source.is_float else value - source.zero_point

    def patch(item: Expr, row: Expr, at: Expr) -> Expr:
        if is_pointwise:
            return centred(row * source.shape[-1] + at)

        position, *pixel = unflatten(b, row, node.output.shape[:-1])
        *taps, channel = unflatten(b, at, (*(window.size for window in windows), source.shape[-1]))
        is_inside = None
        for window, output, tap, extent in zip(
            windows, pixel, taps, source.shape[1:], strict=False
        ):
            place = b.bind("place", output * window.stride + tap * window.dilation - window.before)
            position = position * extent + place
            if window.is_padded:
                fits = (place >= 0) & (place < extent)
                is_inside = fits if is_inside is None else is_inside & fits

        value = centred(position * source.shape[-1] + channel)
        return value if is_inside is None else select(is_inside, value, const(0, value.dtype))

    return Side(patch, lanes)


def _of_constant_filter(b: Builder, node: Node, operator: Convolution, values: Values) -> Product:
    output, columns = node.output, node.output.shape[-1]
    if output.is_float:
        (weights, offsets), dtype = operator.float_filter(), FLOAT32
        bias = b.constant("bias", offsets)

        def finish(total: Expr, column: Expr) -> Expr:
            return operator.clamp.apply(total + bias[column], output)
    else:
        constants, dtype = operator.integer_filter(node), INT32
        weights, bias = constants.weights, b.constant("bias", constants.bias.astype(np.int32))
        scale = requantizer(b, constants, operator.clamp, output)

        def finish(total: Expr, column: Expr) -> Expr:
            return scale(total + bias[column], column)

    by_depth = np.pad(weights.reshape(columns, -1).T, [(0, 0), (0, -columns % LANES)])
    packed = b.constant("weights", by_depth, alignment=LANES * by_depth.itemsize)
    right = Side(lambda item, at, column: packed[at, ramp(column, LANES)].cast(dtype), LANES)
    left = _patches(b, node, (operator.rows, operator.columns), dtype, values)
    depth, padded = by_depth.shape
    return Product(1, output.count // columns, depth, columns, dtype, left, right, finish, padded)


def _of_filter(b: Builder, node: Node, operator: Correlation, values: Values) -> Product:
    output, weights = node.output, node.inputs[1]
    columns, depth, fetch = weights.shape[0], math.prod(weights.shape[1:]), values.fetch(weights)

    def finish(total: Expr, column: Expr) -> Expr:
        biased = total + values.fetch(node.inputs[2])(column) if node.inputs[2:] else total
        return operator.clamp.apply(biased, output)

    right = Side(lambda item, at, column: fetch(column * depth + at), 1)
    left = _patches(b, node, tuple(operator.windows), FLOAT32, values)
    return Product(
        1, output.count // columns, depth, columns, FLOAT32, left, right, finish, columns
    )


def _of_matrices(b: Builder, node: Node, values: Values) -> Product:
    *batch, rows, columns = node.output.shape

    def side(tensor: Tensor) -> Side:
        *own, height, width = tensor.shape
        load, lanes = _loader(values, tensor, width)

        def element(item: Expr, y: Expr, x: Expr) -> Expr:
            matrix = as_expr(0)
            for at, extent in zip(unflatten(b, item, tuple(batch)), own, strict=True):
                matrix = matrix * extent + at if extent > 1 else matrix
            return load((matrix * height + y) * width + x)

        return Side(element, lanes)

    left, right = map(side, node.inputs)
    sizes = math.prod(batch), rows, node.inputs[0].shape[-1], columns
    return Product(*sizes, FLOAT32, left, right, lambda total, column: total, columns)
