"""Import rules for the operators that read or write where a tensor of indices says."""

import numpy as np

from snugnet.graph.shapes import axis_among
from snugnet.graph.tensor import ElementType, Quantization, Tensor
from snugnet.importers.refusals import MalformedError
from snugnet.importers.tflite.operation import Rule, TfliteOp, expect_quantized
from snugnet.importers.tflite.operators.repeats import spread
from snugnet.importers.tflite.requantizing import requantize, requantizing, requantizing_results
from snugnet.importers.tflite.tensors import storage_of
from snugnet.importers.tflite.types import ANY, NUMBERS
from snugnet.importers.tflite.weights import read_embedding
from snugnet.ir.types import INT32
from snugnet.ops.compose.indexing import (
    embed,
    gather_along,
    gather_points,
    picked_shape,
    scatter_points,
    top_elements,
)
from snugnet.ops.compose.spectra import gathered_frames
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.movement.dynamic_slice import ReplaceSlice


def gather(op: TfliteOp) -> Tensor:
    source, indices, batch = op.input(0), op.indices(1), op.options.get("BatchDims", 0)
    axis = axis_among(op.options.get("Axis", 0), len(source.shape))
    if not batch and (frames := gathered_frames(op.net, source, indices, axis)):
        return frames
    is_small = storage_of(source).is_packed and source.dtype == op.output.dtype
    if is_small and axis == batch == 0 and (embedding := read_embedding(source, op.output)):
        return embed(op.net, embedding, indices)
    return gather_along(op.net, source, indices, axis, batch + len(indices.shape) * (batch < 0))


def gather_nd(op: TfliteOp) -> Tensor:
    return gather_points(op.net, op.input(0), op.indices(1))


def scatter_nd(op: TfliteOp) -> Tensor:
    updates = op.input(1)
    op.expect_stored_type(updates)
    if not (op.is_quantized and updates.quantization):
        return _summed_at(op, updates)

    expect_quantized(updates, op.output)
    op.depart("LiteRT adds stored values, whatever their scale and zero point, and lets them wrap")
    centre = Formula("centre", lambda x: x.cast(INT32) - updates.zero_point)
    steps = ElementType(np.dtype(np.int32), Quantization.of(updates.scale))
    return requantize(op.net, _summed_at(op, op.net.add(centre, updates, like=steps)), op.output)


def _summed_at(op: TfliteOp, updates: Tensor) -> Tensor:
    zero = Tensor.constant(op.output.name, np.zeros((), updates.dtype), updates.quantization)
    zeros, indices = spread(op, zero, op.integers(2)), op.indices(0)
    if updates.shape != picked_shape(zeros, indices):
        raise MalformedError(f"updates of {list(updates.shape)} do not fit the indices")
    return scatter_points(op.net, arithmetic.add, zeros, indices, updates)


def update_slice(op: TfliteOp) -> Tensor:
    return op.add(ReplaceSlice(), op.input(0), op.input(1), op.indices(2))


def top(op: TfliteOp) -> list[Tensor]:
    source, count = op.input(0), op.integer(1)
    if len(op.outputs) != 2:
        raise MalformedError("it needs two outputs")
    op.expect_stored_type(source)
    values, positions = top_elements(op.net, source, count, like=op.outputs[1])
    if positions.dtype.kind != "i" or source.shape[-1] > -positions.lowest:
        raise MalformedError("its second output cannot hold the positions")
    return [values, positions]


_NEAREST = "A negative index counts from the end, and one out of range reads the nearest element."

RULES = {
    "DYNAMIC_UPDATE_SLICE": Rule(
        requantizing(update_slice, 0, 1), ANY, "The block is moved inside if need be."
    ),
    "GATHER": Rule(requantizing(gather, 0), ANY, _NEAREST),
    "GATHER_ND": Rule(requantizing(gather_nd, 0), ANY, _NEAREST),
    "SCATTER_ND": Rule(scatter_nd, NUMBERS, "An update out of range is left out."),
    "TOPK_V2": Rule(requantizing_results(top), NUMBERS, "Of equal values, the first comes first."),
}
