"""Import rules for the operators that take parts of a tensor."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import as_shape
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import ANY, Imported, Operation, Rule
from snugnet.ops.movable_slice import SliceAt
from snugnet.ops.slice import slice_of


def split(op: Operation) -> Imported:
    source = op.input(1)
    axis = _split_axis(op, source, 0)
    return _split(op, source, axis, [source.shape[axis] // len(op.outputs)] * len(op.outputs))


def split_by_sizes(op: Operation) -> Imported:
    source = op.input(0)
    axis, sizes = _split_axis(op, source, 2), op.integers(1) if op.placeholders else []
    rest = source.shape[axis] - sum(size for size in sizes if size > 0)
    return _split(op, source, axis, [rest if size < 0 else size for size in sizes])


def _split_axis(op: Operation, source: Tensor, position: int) -> int:
    axes = op.integers(position)
    if len(axes) != 1:
        raise MalformedError(f"it cannot split along the axes {axes}")
    return op.axis(axes[0], len(source.shape))


def _split(op: Operation, source: Tensor, axis: int, sizes: list[int]) -> list[Node]:
    before, after = source.shape[:axis], source.shape[axis + 1 :]
    op.settle_output_shapes(*((*before, size, *after) for size in sizes))
    return _parts(op, source, axis)


def unpack(op: Operation) -> Imported:
    source = op.input(0)
    axis = op.axis(op.options.get("Axis", 0), len(source.shape))
    op.settle_output_shapes(*[source.shape[:axis] + source.shape[axis + 1 :]] * len(op.outputs))
    return _parts(op, source, axis)


def _parts(op: Operation, source: Tensor, axis: int) -> list[Node]:
    """The outputs' own shapes tell their sizes."""
    op.expect_unchanged_type(source)
    per_position = source.count // source.shape[axis]
    counts = [output.count for output in op.outputs]
    if sum(counts) != source.count or any(count % per_position for count in counts):
        raise MalformedError(f"its outputs are not the parts of {list(source.shape)}")

    nodes, start, ranges = [], 0, list(map(range, source.shape))
    for output in op.outputs:
        ranges[axis] = range(start, start + output.count // per_position)
        part = replace(output, shape=tuple(map(len, ranges)))
        nodes += as_shape(op.node(slice_of(source, tuple(ranges)), source, output=part), output)
        start = ranges[axis].stop
    return nodes


def plain_slice(op: Operation) -> Imported:
    if op.input(1).data is None:
        return _movable_slice(op)
    starts, sizes = op.integers(1), op.integers(2)
    if len(starts) != len(sizes) or min(starts, default=0) < 0:
        raise MalformedError(f"a slice cannot take {sizes} from {starts}")
    pairs = zip(starts, sizes, strict=True)
    return _sliced(op, [slice(start, None if size < 0 else start + size) for start, size in pairs])


def _movable_slice(op: Operation) -> list[Node]:
    source, starts, sizes = op.input(0), op.indices(1), op.integers(2)
    if min(sizes) < 0:
        raise NotSupportedError("a slice to the end needs a constant start")
    op.expect_unchanged_type(source)
    op.expect_output_shape(tuple(sizes))
    is_aligned = starts.shape == (len(source.shape),) == (len(sizes),)
    if not is_aligned or np.greater(sizes, source.shape).any():
        raise MalformedError(f"{sizes} has no place in {list(source.shape)}")
    return [op.node(SliceAt(), source, starts)]


def strided_slice(op: Operation) -> Imported:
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


def _by_length(op: Operation, axis: int, taken: slice) -> slice:
    """For a slice whose stop counts from its start."""
    shape = op.input(0).shape
    start = taken.indices(shape[op.axis(axis, len(shape))])[0]
    return slice(start, start + taken.stop, taken.step)


def _sliced(op: Operation, slices: list[slice], reranking: tuple[Any, ...] = ()) -> Imported:
    """`reranking` is the NumPy index that adds and drops the axes of one element."""
    source = op.input(0)
    op.expect_unchanged_type(source)
    slices = slices + [slice(None)] * (len(source.shape) - len(slices))
    ranges = tuple(
        range(extent)[taken] for extent, taken in zip(source.shape, slices, strict=False)
    )
    result = replace(op.output, shape=tuple(map(len, ranges)))
    with suppress(IndexError, ValueError):
        op.settle_output_shapes(np.broadcast_to(0, result.shape)[reranking].shape)
    if len(slices) > len(ranges) or result.count != op.output.count:
        raise MalformedError(f"a slice of {list(result.shape)} does not fit the output")

    if source.data is not None:
        return source.data[tuple(slices)]
    return as_shape(op.node(slice_of(source, ranges), source, output=result), op.output)


_VIEWS = "A view, where the part is one run of bytes."

RULES = {
    "SLICE": Rule(plain_slice, ANY, "The start need not be constant."),
    "SPLIT": Rule(split, ANY, _VIEWS, has_several_outputs=True),
    "SPLIT_V": Rule(split_by_sizes, ANY, _VIEWS, has_several_outputs=True),
    "STRIDED_SLICE": Rule(strided_slice, ANY, "All five masks, and offset ends."),
    "UNPACK": Rule(unpack, ANY, _VIEWS, has_several_outputs=True),
}
