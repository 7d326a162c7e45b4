"""Import rules for the operators that read or write where a tensor of indices says."""

from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Node
from snugnet.importers.refusals import MalformedError
from snugnet.importers.tflite.operation import ANY, NUMBERS, Operation, Rule
from snugnet.importers.tflite.operators.repeats import broadcast
from snugnet.ops import arithmetic
from snugnet.ops.gather import GatherElements, gather_along, gather_points
from snugnet.ops.movable_slice import ReplaceSlice
from snugnet.ops.ranking import TopPositions
from snugnet.ops.scatter import scatter_points


def gather(op: Operation) -> list[Node]:
    source, indices = op.input(0), op.indices(1)
    axis, batch = (
        op.axis(op.options.get("Axis", 0), len(source.shape)),
        op.options.get("BatchDims", 0),
    )
    batch += len(indices.shape) * (batch < 0)
    if not 0 <= batch <= axis or source.shape[:batch] != indices.shape[:batch]:
        raise MalformedError(f"its inputs do not share {batch} batch axes before axis {axis}")

    op.expect_unchanged_type(source)
    op.expect_output_shape(source.shape[:axis] + indices.shape[batch:] + source.shape[axis + 1 :])
    return gather_along(source, indices, axis, batch, op.output, op.origin)


def gather_nd(op: Operation) -> list[Node]:
    source, indices = op.input(0), op.indices(1)
    op.expect_unchanged_type(source)
    op.expect_output_shape(_picked_shape(source.shape, indices.shape))
    return gather_points(source, indices, 0, op.output, op.origin)


def scatter_nd(op: Operation) -> list[Node]:
    indices, updates, output = op.indices(0), op.input(1), op.output
    op.expect_stored_type(updates, types=NUMBERS)
    op.expect_output_shape(tuple(op.integers(2)))
    if updates.shape != _picked_shape(output.shape, indices.shape):
        raise MalformedError(f"updates of {list(updates.shape)} do not fit the indices")

    zero = replace(output, shape=(), data=np.zeros((), output.dtype))
    zeros = broadcast(replace(op, outputs=(replace(output),)), zero)
    inputs = (zeros[-1].output, indices, updates)
    return [*zeros, *scatter_points(inputs, arithmetic.add, output, op.origin)]


def _picked_shape(data: tuple[int, ...], indices: tuple[int, ...]) -> tuple[int, ...]:
    if not indices or indices[-1] > len(data):
        raise MalformedError(f"indices of {list(indices)} name no places in {list(data)}")
    return indices[:-1] + data[indices[-1] :]


def update_slice(op: Operation) -> list[Node]:
    source, block, starts = op.input(0), op.input(1), op.indices(2)
    op.expect_unchanged_type(source, block)
    op.expect_output_shape(source.shape)
    is_aligned = starts.shape == (len(source.shape),) == (len(block.shape),)
    if not is_aligned or np.greater(block.shape, source.shape).any():
        raise MalformedError(f"{list(block.shape)} has no place in {list(source.shape)}")
    return [op.node(ReplaceSlice(), source, block, starts)]


def top(op: Operation) -> list[Node]:
    source, count = op.input(0), op.integers(1)
    if len(op.outputs) != 2 or not source.shape or len(count) != 1 or count[0] > source.shape[-1]:
        raise MalformedError(f"it cannot give the {count} largest of {list(source.shape)}")
    values, positions = op.outputs
    op.expect_stored_type(source, types=NUMBERS)
    shape = (*source.shape[:-1], *count)
    op.settle_output_shapes(shape, shape)
    op.expect_output_shape(shape)

    fits = positions.dtype.kind == "i" and source.shape[-1] <= -positions.lowest
    if positions.shape != values.shape or not fits:
        raise MalformedError("its second output cannot hold the positions")
    return [
        op.node(TopPositions(), source, output=positions),
        op.node(GatherElements(len(source.shape) - 1), source, positions),
    ]


_NEAREST = "A negative index counts from the end, and one out of range reads the nearest element."

RULES = {
    "DYNAMIC_UPDATE_SLICE": Rule(update_slice, ANY, "The block is moved inside if need be."),
    "GATHER": Rule(gather, ANY, _NEAREST),
    "GATHER_ND": Rule(gather_nd, ANY, _NEAREST),
    "SCATTER_ND": Rule(scatter_nd, NUMBERS, "An update out of range is left out."),
    "TOPK_V2": Rule(
        top, NUMBERS, "Of equal values, the first comes first.", has_several_outputs=True
    ),
}
