"""Import rules for the operators that make a tensor from shapes and single values."""

import math
from dataclasses import replace

import numpy as np

from snugnet.graph.shapes import axis_among, broadcast
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Rule, TfliteOp
from snugnet.importers.tflite.operators.repeats import spread
from snugnet.importers.tflite.requantizing import requantizing
from snugnet.importers.tflite.types import ANY, INTEGERS, UNSCALED
from snugnet.ir import Expr
from snugnet.ir.expr import select
from snugnet.support import limits


def shape_of(op: TfliteOp) -> Tensor:
    return op.constant(op.input(0).shape)


def rank_of(op: TfliteOp) -> Tensor:
    return op.constant(len(op.input(0).shape))


def broadcast_shapes(op: TfliteOp) -> Tensor:
    shapes = [tuple(op.integers(position)) for position in range(len(op.all_inputs()))]
    if (rank := max(map(len, shapes))) > limits.RANK.most:
        raise NotSupportedError(f"a shape of {rank:,} axes is over the limit of {limits.RANK.most}")
    return op.constant(broadcast(*shapes))


def fill(op: TfliteOp) -> Tensor:
    return spread(op, op.single(1), op.integers(0))


def zeros_like(op: TfliteOp) -> Tensor:
    if op.output.zero_point:
        op.depart("Micro stores 0, whatever the zero point")
    zero = np.array(op.output.zero_point, op.output.dtype)
    return spread(op, replace(op.output, shape=(), data=zero), op.input(0).shape)


def sequence(op: TfliteOp) -> Tensor:
    bounds = [op.single(position) for position in range(3)]
    op.expect_stored_type(*bounds)
    values = [bound.data.flat[0] for bound in bounds if bound.data is not None]
    if len(values) < len(bounds):
        raise NotSupportedError("its start, limit and step must be constant")

    start, limit, step = values
    with np.errstate(all="ignore"):
        count = np.ceil((limit - start) / step)
        (shape,) = op.output_shapes((int(count) if np.isfinite(count) else 0,))
        op.expect_output_shape(shape)
        if count != math.prod(shape):
            raise MalformedError(f"going from {start} to {limit} by {step} does not fit the output")
        # Adding step by step rounds floats as LiteRT does.
        steps = np.full(int(count), step)
        steps[0] = start
        return op.constant(np.cumsum(steps, out=steps))


def one_hot(op: TfliteOp) -> Tensor:
    indices, depth, hot, cold = op.indices(0), op.integer(1), op.single(2), op.single(3)
    rank = len(indices.shape) + 1
    axis = axis_among(op.options.get("Axis", 0), rank)
    before, after = indices.shape[:axis], indices.shape[axis:]
    op.expect_unchanged_type(hot, cold)
    op.expect_output_shape((*before, depth, *after))

    def marked(index: Expr, position: Expr, if_hot: Expr, if_cold: Expr) -> Expr:
        return select(index.equals(position.cast(index.dtype)), if_hot, if_cold)

    counting = np.arange(depth, dtype=np.min_scalar_type(-depth))
    positions = Tensor.constant("positions", counting.reshape(-1, *[1] * len(after)))
    column = op.net.reshape(indices, (*before, 1, *after))
    return op.add(op.formula(marked), column, positions, hot, cold)


_FOLDED = "Known at compile time, as is any arithmetic on it."

RULES = {
    "BROADCAST_ARGS": Rule(broadcast_shapes, INTEGERS, "Both shapes must be constant."),
    "FILL": Rule(requantizing(fill, 1), ANY),
    "ONE_HOT": Rule(requantizing(one_hot, 2, 3), ANY),
    "RANGE": Rule(sequence, UNSCALED, "The start, limit and step must be constant."),
    "RANK": Rule(rank_of, ANY, _FOLDED),
    "SHAPE": Rule(shape_of, ANY, _FOLDED),
    "ZEROS_LIKE": Rule(zeros_like, ANY),
}
