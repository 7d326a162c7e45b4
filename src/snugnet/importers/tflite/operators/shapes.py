"""Import rules for the operators that only move values. On constants, they run here."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import View, reshaped
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import ANY, BYTES, Imported, Operation, Rule
from snugnet.ops.concatenate import concatenation_along
from snugnet.ops.pad import Pad
from snugnet.ops.pixel_shuffle import depth_to_space, space_to_depth
from snugnet.ops.quantize import Requantize, requantize_in_floats
from snugnet.ops.transpose import transposition


def reshape(op: Operation) -> Imported:
    if op.placeholders:
        source, asked = op.input(0), op.optional_input(1)
        if asked is None:
            extents = np.ravel(op.options.get("NewShapeAsNumpy", [])).tolist()
        else:
            extents = [] if asked.data is None else op.integers(1)
        rest = source.count // max(math.prod(n for n in extents if n != -1), 1)
        op.settle_output_shapes(tuple(rest if n == -1 else n for n in extents))
    return _view(op)


def expand_dims(op: Operation) -> Imported:
    if op.placeholders:
        shape = op.input(0).shape
        axis = op.axis(op.integers(1)[0], len(shape) + 1)
        op.settle_output_shapes((*shape[:axis], 1, *shape[axis:]))
    return _view(op)


def squeeze(op: Operation) -> Imported:
    if op.placeholders:
        shape, listed = op.input(0).shape, op.options.get("SqueezeDimsAsNumpy", 0)
        axes = {op.axis(axis, len(shape)) for axis in listed} if np.ndim(listed) else set()
        kept = (n for axis, n in enumerate(shape) if n > 1 or (axes and axis not in axes))
        op.settle_output_shapes(tuple(kept))
    return _view(op)


def _view(op: Operation) -> Imported:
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
    source, amounts, value = op.input(0), op.paddings(), op.optional_input(2)
    op.expect_unchanged_type(source, *([value] if value else []))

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
    rescalings = {
        part: _rescaled(op, part)
        for part in op.all_inputs()
        if part.dtype == op.output.dtype and part.dtype.name in BYTES
        if not part.is_coded_like(op.output)
    }
    parts = [rescalings[part].output if part in rescalings else part for part in op.all_inputs()]
    joined = _concatenated(op, parts)
    return [*rescalings.values(), *joined] if isinstance(joined, list) else joined


def _rescaled(op: Operation, part: Tensor) -> Node:
    """The node that gives a part the output's scale and zero point."""
    op.expect_one_type(part, quantized=BYTES)
    op.expect_modest_factor(lambda: part.scale / op.output.scale, bits=8)
    operator = requantize_in_floats(part, op.output) if part.dtype == np.uint8 else Requantize()
    return op.node(operator, part, output=replace(op.output, shape=part.shape))


def pack(op: Operation) -> Imported:
    axis = op.axis(op.options.get("Axis", 0), len(op.output.shape))
    views: list[Node] = []
    parts = []
    for source in op.all_inputs():
        if source.dtype == op.output.dtype and not source.is_coded_like(op.output):
            raise NotSupportedError("all inputs must have the output's scale and zero point")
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
    first, length = parts[0].shape, sum(math.prod(part.shape[axis : axis + 1]) for part in parts)
    op.settle_output_shapes((*first[:axis], length, *first[axis + 1 :]))

    for part in parts:
        others = (*part.shape[:axis], shape[axis], *part.shape[axis + 1 :])
        if others != shape or len(part.shape) != len(shape):
            raise MalformedError(
                f"{list(part.shape)} is no part of {list(shape)} along axis {axis}"
            )
    if length != shape[axis]:
        raise MalformedError(f"the inputs do not add up to {list(shape)}")

    values = [part.data for part in parts if part.data is not None]
    if len(values) == len(parts):
        return np.concatenate(values, axis)
    return [op.node(concatenation_along(axis, shape), *parts)]


def shuffle_pixels(op: Operation, *, to_space: bool) -> Imported:
    source, block = op.input(0, rank=4), op.options.get("BlockSize", 0)
    op.expect_unchanged_type(source)
    batch, height, width, depth = source.shape
    if block < 1 or (depth % block**2 if to_space else height % block or width % block):
        raise MalformedError(f"blocks of {block} do not divide {list(source.shape)}")

    if to_space:
        op.expect_output_shape((batch, height * block, width * block, depth // block**2))
    else:
        op.expect_output_shape((batch, height // block, width // block, depth * block**2))
    return (depth_to_space if to_space else space_to_depth)(source, block, op.output, op.origin)


_VIEW = "A view: it takes no time and no memory."

RULES = {
    "CONCATENATION": Rule(
        concatenation,
        ANY,
        "No fused activation. Inputs of another scale are rescaled, but as in Micro not int16.",
    ),
    "DEPTH_TO_SPACE": Rule(partial(shuffle_pixels, to_space=True), ANY),
    "EXPAND_DIMS": Rule(expand_dims, ANY, _VIEW),
    "PACK": Rule(pack, ANY, "All inputs have the output's scale."),
    "PAD": Rule(pad, ANY),
    "PADV2": Rule(pad, ANY, "The value must be constant."),
    "RESHAPE": Rule(reshape, ANY, _VIEW),
    "SPACE_TO_DEPTH": Rule(partial(shuffle_pixels, to_space=False), ANY),
    "SQUEEZE": Rule(squeeze, ANY, _VIEW),
    "TRANSPOSE": Rule(transpose, ANY),
}
