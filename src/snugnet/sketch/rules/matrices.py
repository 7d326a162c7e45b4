"""Reshaping, matrix products and softmax."""

import math
from collections.abc import Sequence

import numpy as np

from snugnet.errors import InputError
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ops.formula import Formula
from snugnet.ops.log_softmax import LogSoftmax
from snugnet.ops.matmul import MatrixProduct
from snugnet.ops.softmax import Softmax
from snugnet.sketch import checks
from snugnet.sketch.rules.images import filtered
from snugnet.sketch.step import FLOAT, Step, expect_floats


def reshape(step: Step, x: Tensor, *, shape: Sequence[int]) -> Tensor:
    extents = checks.shape(shape)
    if (count := math.prod(extents)) != x.count:
        raise InputError(f"{x.shape} has {x.count:,} elements, but {extents} has {count:,}.")
    if x.data is not None:
        return step.reshaped(x, extents)
    return step.add(View(), [x], extents, x.dtype)


def matmul(
    step: Step, left: Tensor, right: Tensor, *, transpose_left: bool, transpose_right: bool
) -> Tensor:
    expect_floats(left, right)
    rank = max(len(left.shape), len(right.shape))
    left = _matrices(step, left, checks.flag("transpose_left", transpose_left), rank)
    right = _matrices(step, right, checks.flag("transpose_right", transpose_right), rank)

    (rows, depth), (other_depth, columns) = left.shape[-2:], right.shape[-2:]
    if depth != other_depth:
        raise InputError(f"a row has {depth} elements, but a column has {other_depth}.")
    batches = left.shape[:-2], right.shape[:-2]
    try:
        shape = (*np.broadcast_shapes(*batches), rows, columns)
    except ValueError:
        raise InputError(f"the batches {batches[0]} and {batches[1]} do not broadcast.") from None

    if right.data is None or right.count != depth * columns:
        return step.in_floats(MatrixProduct(), [left, right], shape)

    # A dense layer, which has tuned kernels.
    pixels = step.reshaped(left, (1, left.count // depth, 1, depth))
    weights = step.transposed(step.reshaped(right, (depth, 1, 1, columns)), (3, 1, 2, 0))
    return reshape(step, filtered(step, pixels, weights, None, [Window()] * 2), shape=shape)


def _matrices(step: Step, x: Tensor, is_transposed: bool, rank: int) -> Tensor:
    if len(x.shape) < 2:
        raise InputError(f"{x.shape} is no matrix. Reshape it to two axes or more.")
    if len(x.shape) < rank:
        x = step.reshaped(x, (1,) * (rank - len(x.shape)) + x.shape)
    return step.transposed(x, (*range(rank - 2), rank - 1, rank - 2)) if is_transposed else x


def softmax(step: Step, x: Tensor, *, beta: float, log: bool) -> Tensor:
    expect_floats(x)
    if not x.shape:
        raise InputError("a scalar has no last axis. Reshape it to (1,).")
    if math.isinf(factor := checks.number("beta", beta)):
        raise InputError(f"beta must be a finite float32, not {beta}.")

    if not checks.flag("log", log) and factor > 0:
        return step.in_floats(Softmax(factor), [x], x.shape)

    scaled = x
    if factor != 1:
        scaled = step.each(Formula("scale", lambda value: value * factor), [x], x.shape, FLOAT)
    shares = step.in_floats(LogSoftmax() if log else Softmax(), [scaled], x.shape)
    return step.converted(shares, x.dtype)
