"""Import rules for the operators that make a tensor from shapes and single values."""

from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import reshaped
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import ANY, INTEGERS, UNSCALED, Imported, Operation, Rule
from snugnet.importers.tflite.operators.repeats import broadcast
from snugnet.ir import Expr
from snugnet.ir.expr import select


def shape_of(op: Operation) -> Imported:
    return np.array(op.input(0).shape)


def rank_of(op: Operation) -> Imported:
    return np.array(len(op.input(0).shape))


def broadcast_shapes(op: Operation) -> Imported:
    left, right = op.integers(0), op.integers(1)
    try:
        return np.array(np.broadcast_shapes(left, right))
    except ValueError:
        raise MalformedError(f"{left} and {right} do not broadcast") from None


def fill(op: Operation) -> list[Node]:
    op.expect_output_shape(tuple(op.integers(0)))
    return broadcast(op, _single(op, 1))


def zeros_like(op: Operation) -> list[Node]:
    op.expect_output_shape(op.input(0).shape)
    return broadcast(op, replace(op.output, shape=(), data=np.zeros((), op.output.dtype)))


def sequence(op: Operation) -> Imported:
    bounds = [_single(op, position) for position in range(3)]
    op.expect_stored_type(*bounds, types=UNSCALED)
    values = [bound.data.flat[0] for bound in bounds if bound.data is not None]
    if len(values) < len(bounds):
        raise NotSupportedError("its start, limit and step must be constant")

    start, limit, step = values
    with np.errstate(all="ignore"):
        count = np.ceil((limit - start) / step)
        if np.isfinite(count):
            op.settle_output_shapes((int(count),))
        if count != op.output.count:
            raise MalformedError(f"going from {start} to {limit} by {step} does not fit the output")
        # Adding step by step rounds floats as LiteRT does.
        steps = np.full(op.output.count, step)
        steps[0] = start
        return np.cumsum(steps, out=steps)


def one_hot(op: Operation) -> list[Node]:
    indices, depth, hot, cold = op.indices(0), op.integers(1), _single(op, 2), _single(op, 3)
    rank = len(indices.shape) + 1
    axis = op.axis(op.options.get("Axis", 0), rank)
    before, after = indices.shape[:axis], indices.shape[axis:]
    op.expect_unchanged_type(hot, cold)
    op.expect_output_shape((*before, *depth, *after))
    if len(depth) != 1:
        raise MalformedError(f"{depth} is not one depth")

    def marked(index: Expr, position: Expr, if_hot: Expr, if_cold: Expr) -> Expr:
        return select(index.equals(position.cast(index.dtype)), if_hot, if_cold)

    counting = np.arange(depth[0], dtype=np.min_scalar_type(-depth[0])).reshape(
        -1, *[1] * len(after)
    )
    positions = Tensor("positions", counting.shape, counting.dtype, data=counting)
    view = reshaped(indices, (*before, 1, *after), op.origin)
    op.expect_broadcast(view.output, positions, hot, cold)
    return [view, op.node(op.formula(marked), view.output, positions, hot, cold)]


def _single(op: Operation, position: int) -> Tensor:
    if op.input(position).count != 1:
        raise MalformedError(f"input {position} is not one value")
    return op.input(position)


_FOLDED = "Known at compile time, as is any arithmetic on it."

RULES = {
    "BROADCAST_ARGS": Rule(broadcast_shapes, INTEGERS, "Both shapes must be constant."),
    "FILL": Rule(fill, ANY),
    "ONE_HOT": Rule(one_hot, ANY),
    "RANGE": Rule(sequence, UNSCALED, "The start, limit and step must be constant."),
    "RANK": Rule(rank_of, ANY, _FOLDED),
    "SHAPE": Rule(shape_of, ANY, _FOLDED),
    "ZEROS_LIKE": Rule(zeros_like, ANY, "As in Micro, it stores zeros whatever the zero point."),
}
