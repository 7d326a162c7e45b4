"""Import rules for the operators that only move values. On constants, they run here."""

from dataclasses import replace
from functools import partial

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import View, as_shape, reshaped
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Imported, Operation, Rule
from snugnet.ops.concatenate import concatenation_along
from snugnet.ops.pad import Pad
from snugnet.ops.pixel_shuffle import depth_to_space, space_to_depth
from snugnet.ops.slice import slice_of
from snugnet.ops.transpose import transposition


def shape_of(op: Operation) -> Imported:
    return np.array(op.input(0).shape)


def reshape(op: Operation) -> Imported:
    # The output's own shape is final, so options and further inputs add nothing.
    source = op.input(0)
    op.expect_unchanged_type(source)
    if source.count != op.output.count:
        raise MalformedError("the input and output differ in size")
    return [op.node(View(), source)] if source.data is None else source.data


def transpose(op: Operation) -> Imported:
    source = op.input(0)
    order = tuple(op.axis(axis, len(source.shape)) for axis in op.integers(1))
    if sorted(order) != list(range(len(source.shape))):
        raise MalformedError(f"{list(order)} is no order of {len(source.shape)} axes")
    op.expect_unchanged_type(source)
    op.expect_output_shape(tuple(source.shape[axis] for axis in order))

    if source.data is not None:
        return source.data.transpose(order)
    return transposition(source, order, op.output, op.origin)


def pad(op: Operation) -> Imported:
    source, numbers, value = op.input(0), op.integers(1), op.optional_input(2)
    if len(numbers) != 2 * len(source.shape) or min(numbers, default=-1) < 0:
        raise MalformedError(f"{numbers} cannot pad {len(source.shape)} axes")
    amounts = tuple(zip(numbers[0::2], numbers[1::2], strict=True))
    op.expect_unchanged_type(source, *([value] if value else []))
    op.expect_output_shape(
        tuple(sum(pair) + n for pair, n in zip(amounts, source.shape, strict=True))
    )

    if value is None:
        if not source.is_float and op.output.quantization:
            op.expect_types([source], [source.dtype.name] * 2)
        return [op.node(Pad(amounts, op.output.zero_point), source)]
    if value.data is None or value.count != 1 or np.isnan(value.data).any():
        raise NotSupportedError("the value to pad with must be one constant number")
    return [op.node(Pad(amounts, value.data.item()), source)]


def concatenation(op: Operation) -> Imported:
    if op.options.get("FusedActivationFunction"):
        raise NotSupportedError("a fused activation is not supported")
    return _concatenated(op, [op.input(position) for position in range(max(len(op.inputs), 1))])


def pack(op: Operation) -> Imported:
    axis = op.axis(op.options.get("Axis", 0), len(op.output.shape))
    views: list[Node] = []
    parts = []
    for position in range(max(len(op.inputs), 1)):
        source = op.input(position)
        shape = (*source.shape[:axis], 1, *source.shape[axis:])
        if source.data is None:
            views.append(reshaped(source, shape, op.origin))
            parts.append(views[-1].output)
        else:
            parts.append(replace(source, shape=shape, data=source.data.reshape(shape)))

    joined = _concatenated(op, parts)
    return views + joined if isinstance(joined, list) else joined


def _concatenated(op: Operation, parts: list[Tensor]) -> Imported:
    shape = op.output.shape
    axis = op.axis(op.options.get("Axis", 0), len(shape))
    op.expect_unchanged_type(*parts)
    for part in parts:
        others = (*part.shape[:axis], shape[axis], *part.shape[axis + 1 :])
        if others != shape or len(part.shape) != len(shape):
            raise MalformedError(
                f"{list(part.shape)} is no part of {list(shape)} along axis {axis}"
            )
        if not part.is_coded_like(op.output):
            raise NotSupportedError("all inputs must have the output's scale and zero point")
    if sum(part.shape[axis] for part in parts) != shape[axis]:
        raise MalformedError(f"the inputs do not add up to {list(shape)}")

    values = [part.data for part in parts if part.data is not None]
    if len(values) == len(parts):
        return np.concatenate(values, axis)
    return [op.node(concatenation_along(axis, shape), *parts)]


def shuffle_pixels(op: Operation, *, to_space: bool) -> Imported:
    source, block = op.input(0, rank=4), op.options.get("BlockSize", 0)
    op.expect_unchanged_type(source)
    deep, wide = (source.shape, op.output.shape) if to_space else (op.output.shape, source.shape)
    is_sound = block > 0 and len(deep) == len(wide) == 4
    if not is_sound or (*wide[:3], wide[3] * block**2) != (
        deep[0],
        deep[1] * block,
        deep[2] * block,
        deep[3],
    ):
        raise MalformedError(f"blocks of {block} do not lead to {list(op.output.shape)}")
    return (depth_to_space if to_space else space_to_depth)(source, block, op.output, op.origin)


def split(op: Operation, *, data: int, axis: int) -> Imported:
    """`data` and `axis` are positions of inputs. The outputs' own shapes tell their sizes."""
    source, axes = op.input(data), op.integers(axis)
    if len(axes) != 1:
        raise MalformedError(f"it cannot split along the axes {axes}")
    return _parts(op, source, op.axis(axes[0], len(source.shape)))


def unpack(op: Operation) -> Imported:
    source = op.input(0)
    return _parts(op, source, op.axis(op.options.get("Axis", 0), len(source.shape)))


def _parts(op: Operation, source: Tensor, axis: int) -> list[Node]:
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
    starts, sizes = op.integers(1), op.integers(2)
    if len(starts) != len(sizes) or min(starts, default=0) < 0:
        raise MalformedError(f"a slice cannot take {sizes} from {starts}")
    pairs = zip(starts, sizes, strict=True)
    return _sliced(op, [slice(start, None if size < 0 else start + size) for start, size in pairs])


def strided_slice(op: Operation) -> Imported:
    if any(op.options.get(name) for name in ("EllipsisMask", "NewAxisMask", "Offset")):
        raise NotSupportedError("ellipses, new axes and offset ends are not supported")
    starts, stops, steps = op.integers(1), op.integers(2), op.integers(3)
    if not len(starts) == len(stops) == len(steps) or 0 in steps:
        raise MalformedError(f"a slice cannot go from {starts} to {stops} by {steps}")

    def is_set(mask: str, axis: int) -> bool:
        return bool(op.options.get(f"{mask}Mask", 0) >> axis & 1)

    slices = []
    for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if is_set("ShrinkAxis", axis):
            first = 0 if is_set("Begin", axis) else start
            slices.append(slice(first, first + 1 or None))
        else:
            begin, end = is_set("Begin", axis), is_set("End", axis)
            slices.append(slice(None if begin else start, None if end else stop, step))
    return _sliced(op, slices)


def _sliced(op: Operation, slices: list[slice]) -> Imported:
    source = op.input(0)
    op.expect_unchanged_type(source)
    slices = slices + [slice(None)] * (len(source.shape) - len(slices))
    ranges = tuple(
        range(extent)[taken] for extent, taken in zip(source.shape, slices, strict=False)
    )
    result = replace(op.output, shape=tuple(map(len, ranges)))
    if len(slices) > len(ranges) or result.count != op.output.count:
        raise MalformedError(f"a slice of {list(result.shape)} does not fit the output")

    if source.data is not None:
        return source.data[tuple(slices)]
    return as_shape(op.node(slice_of(source, ranges), source, output=result), op.output)


RULES = {
    "CONCATENATION": Rule(concatenation),
    "DEPTH_TO_SPACE": Rule(partial(shuffle_pixels, to_space=True)),
    "EXPAND_DIMS": Rule(reshape),
    "PACK": Rule(pack),
    "PAD": Rule(pad),
    "PADV2": Rule(pad),
    "RESHAPE": Rule(reshape),
    "SHAPE": Rule(shape_of),
    "SLICE": Rule(plain_slice),
    "SPACE_TO_DEPTH": Rule(partial(shuffle_pixels, to_space=False)),
    "SPLIT": Rule(partial(split, data=1, axis=0), has_several_outputs=True),
    "SPLIT_V": Rule(partial(split, data=0, axis=2), has_several_outputs=True),
    "SQUEEZE": Rule(reshape),
    "STRIDED_SLICE": Rule(strided_slice),
    "TRANSPOSE": Rule(transpose),
    "UNPACK": Rule(unpack, has_several_outputs=True),
}
