"""Import rules for the operators that take parts of a tensor."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from snugnet.graph.shapes import axis_among, with_extent
from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Rule, TfliteOp
from snugnet.importers.tflite.requantizing import requantizing, requantizing_results
from snugnet.importers.tflite.types import ANY
from snugnet.ops.compose.indexing import gather_points
from snugnet.ops.compose.movement import consecutive, slice_axes
from snugnet.ops.movement.dynamic_slice import SliceAt


def split(op: TfliteOp) -> list[Tensor]:
    source, count = op.input(1), len(op.outputs)
    axis = axis_among(op.integer(0), len(source.shape))
    part = with_extent(source.shape, axis, source.shape[axis] // count)
    return _parts(op, source, axis, [part] * count)


def split_by_sizes(op: TfliteOp) -> list[Tensor]:
    source = op.input(0)
    axis = axis_among(op.integer(2), len(source.shape))
    sizes = op.integers(1) if op.has_free_axes else []
    rest = source.shape[axis] - sum(size for size in sizes if size > 0)
    asked = [with_extent(source.shape, axis, rest if size < 0 else size) for size in sizes]
    return _parts(op, source, axis, asked)


def unpack(op: TfliteOp) -> list[Tensor]:
    source = op.input(0)
    axis = axis_among(op.options.get("Axis", 0), len(source.shape))
    return _parts(op, source, axis, [with_extent(source.shape, axis)] * len(op.outputs))


def _parts(op: TfliteOp, source: Tensor, axis: int, asked: Sequence[Shape]) -> list[Tensor]:
    """The declared shapes tell the parts' sizes."""
    shapes, extent = op.output_shapes(*asked), source.shape[axis]
    sizes = [math.prod(shape) * extent // source.count for shape in shapes]
    parts = []
    for output, shape, taken in zip(op.outputs, shapes, consecutive(sizes, extent), strict=True):
        op.net.name = output.name
        parts.append(op.net.reshape(slice_axes(op.net, source, {axis: taken}), shape))
    return parts


def plain_slice(op: TfliteOp) -> Tensor:
    if op.input(1).data is None:
        return _movable_slice(op)
    starts, sizes = op.integers(1), op.integers(2)
    if len(starts) != len(sizes) or min(starts, default=0) < 0:
        raise MalformedError(f"a slice cannot take {sizes} from {starts}")
    pairs = zip(starts, sizes, strict=True)
    return _sliced(op, [slice(start, None if size < 0 else start + size) for start, size in pairs])


def _movable_slice(op: TfliteOp) -> Tensor:
    source, starts, sizes = op.input(0), op.indices(1), op.integers(2)
    if min(sizes) < 0:
        raise NotSupportedError("a slice to the end needs a constant start")
    return op.add(SliceAt(tuple(sizes)), source, starts)


def strided_slice(op: TfliteOp) -> Tensor:
    if _picks_by_index(op):
        return gather_points(op.net, op.input(0), op.indices(1))

    starts, stops, steps = op.integers(1), op.integers(2), op.integers(3)
    if not len(starts) == len(stops) == len(steps) or 0 in steps:
        raise MalformedError(f"a slice cannot go from {starts} to {stops} by {steps}")

    def is_set(mask: str, entry: int) -> bool:
        return bool(op.options.get(f"{mask}Mask", 0) >> entry & 1)

    def effect_on_rank(entry: int) -> Any:
        masks = {"Ellipsis": ..., "NewAxis": None, "ShrinkAxis": 0}
        return next((masks[mask] for mask in masks if is_set(mask, entry)), slice(None))

    # A new axis moves nothing, so it matters only to the output's shape.
    entries = [n for n in range(len(starts)) if is_set("Ellipsis", n) or not is_set("NewAxis", n)]
    slices: list[slice] = []
    for entry in entries:
        start = None if is_set("Begin", entry) else starts[entry]
        stop = None if is_set("End", entry) else stops[entry]
        if is_set("Ellipsis", entry):
            slices += [slice(None)] * (len(op.input(0).shape) - len(entries) + 1)
        elif is_set("ShrinkAxis", entry):
            slices.append(slice(start, (start or 0) + 1 or None))
        elif op.options.get("Offset") and stop is not None:
            slices.append(_by_length(op, len(slices), slice(start, stop, steps[entry])))
        else:
            slices.append(slice(start, stop, steps[entry]))
    return _sliced(op, slices, tuple(map(effect_on_rank, range(len(starts)))))


def _picks_by_index(op: TfliteOp) -> bool:
    """As `x[i]` does in a loop: each axis that is named is dropped, at a place that varies."""
    starts, masks = op.input(1), ("Begin", "Ellipsis", "NewAxis")
    if starts.data is not None or any(op.options.get(f"{mask}Mask") for mask in masks):
        return False
    is_vector = len(starts.shape) == 1 and starts.count <= len(op.input(0).shape)
    return is_vector and op.options.get("ShrinkAxisMask") == (1 << starts.count) - 1


def _by_length(op: TfliteOp, axis: int, taken: slice) -> slice:
    """For a slice whose stop counts from its start."""
    shape = op.input(0).shape
    start = taken.indices(shape[axis_among(axis, len(shape))])[0]
    return slice(start, start + taken.stop, taken.step)


def _sliced(op: TfliteOp, slices: list[slice], reranking: tuple[Any, ...] = ()) -> Tensor:
    """`reranking` is the NumPy index that adds and drops the axes of one element."""
    source = op.input(0)
    if len(slices) > len(source.shape):
        raise MalformedError(f"it slices {len(slices)} axes of {list(source.shape)}")
    ranges = {axis: range(source.shape[axis])[taken] for axis, taken in enumerate(slices)}
    result, asked = slice_axes(op.net, source, ranges), op.output.shape
    with suppress(IndexError, ValueError):
        asked = np.broadcast_to(0, result.shape)[reranking].shape
    return op.reshaped(result, asked)


_VIEWS = "A view, where the part is one run of bytes."

RULES = {
    "SLICE": Rule(requantizing(plain_slice, 0), ANY, "The start need not be constant."),
    "SPLIT": Rule(requantizing_results(split), ANY, _VIEWS),
    "SPLIT_V": Rule(requantizing_results(split_by_sizes), ANY, _VIEWS),
    "STRIDED_SLICE": Rule(requantizing(strided_slice, 0), ANY, "All five masks, and offset ends."),
    "UNPACK": Rule(requantizing_results(unpack), ANY, _VIEWS),
}
