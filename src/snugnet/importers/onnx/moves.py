"""Slices and other moves of values in whatever order and type they are stored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from snugnet.graph.tensor import ElementType, Quantization
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.types import FLOAT, INT8
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import check_tabulated
from snugnet.ops.compose.movement import slice_axes
from snugnet.ops.elementwise.quantize import Requantize
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.pad import Pad
from snugnet.ops.movement.remap import Remap

_WIDEST_RESCALING = {"int8": 2**16, "int16": 2**13}
"""By the source's type, so that its steps can be scaled up in 32 bits."""


def sliced(net: Network, value: Value, taken: dict[int, range]) -> Value:
    """`taken` is by axis. The other axes stay whole."""
    ranges = [taken.get(axis, range(extent)) for axis, extent in enumerate(value.shape)]
    if ranges == list(map(range, value.shape)):
        return value
    if value.data is not None or not all(ranges):
        return remapped(net, value, dict(enumerate(ranges)))

    stored = {value.axes.index(axis): positions for axis, positions in taken.items()}
    return value.holding(slice_axes(net, net.arranged(value, value.axes), stored))


def remapped(net: Network, value: Value, sources: Mapping[int, Sequence[int]]) -> Value:
    """`sources` tells, for some axes, the position that each position of the result reads."""
    tables = [sources.get(axis, range(extent)) for axis, extent in enumerate(value.shape)]
    shape = tuple(map(len, tables))
    if 0 in shape:
        return Value.constant(np.empty(shape, value.dtype), value.name)
    if value.data is not None:
        mesh = np.ix_(*map(np.asarray, tables))
        steps = None if value.steps is None else value.steps[mesh]
        return replace(
            Value.constant(value.data[mesh], value.name, steps), is_packed=value.is_packed
        )

    check_tabulated((*shape, *value.shape))
    stored = tuple(tuple(map(int, tables[axis])) for axis in value.axes)
    if stored == tuple(tuple(range(extent)) for extent in value.stored.shape):
        return value
    return net.moved(Remap(stored), value)


def padded(
    net: Network, value: Value, amounts: Sequence[tuple[int, int]], fill: float = 0
) -> Value:
    """A negative amount crops."""
    value = _grown(net, value, [(max(before, 0), max(after, 0)) for before, after in amounts], fill)
    kept = {
        axis: range(max(-before, 0), extent - max(-after, 0))
        for axis, (extent, (before, after)) in enumerate(zip(value.shape, amounts, strict=True))
    }
    return sliced(net, value, kept)


def _grown(net: Network, value: Value, amounts: Sequence[tuple[int, int]], fill: float) -> Value:
    if not any(map(any, amounts)):
        return value
    if value.data is not None:
        return Value.constant(np.pad(value.data, amounts, constant_values=fill), value.name)

    if (stored_fill := value.as_stored(fill)) is None:
        value, stored_fill = net.plain(value), fill
    return net.moved(Pad(tuple(amounts[axis] for axis in value.axes), stored_fill), value)


def requantized(net: Network, value: Value, result: ElementType) -> Value | None:
    """A quantized value with another scale and zero point, unless the scales lie too far apart."""
    stored, (dtype, coding) = value.stored, result
    assert coding is not None
    if (stored.dtype, stored.scale, stored.zero_point) == (dtype, coding.scale, coding.zero_point):
        return value
    if stored.scale / coding.scale >= _WIDEST_RESCALING[stored.dtype.name]:
        return None
    return net.elementwise(Requantize(), [value], FLOAT, coding, dtype)


def concatenated(
    net: Network, values: Sequence[Value], axis: int, coding: Quantization | None = None
) -> Value:
    """With `coding`, parts that are quantized in other ways are requantized to it."""
    parts = [value for value in values if value.shape[axis]] or list(values[:1])
    if len(parts) == 1:
        return parts[0]
    arrays = [part.data for part in parts if part.data is not None]
    if len(arrays) == len(parts):
        steps = [part.steps for part in parts if part.steps is not None]
        joined_steps = np.concatenate(steps, axis) if len(steps) == len(parts) else None
        return Value.constant(np.concatenate(arrays, axis), net.name, joined_steps)

    if coding is not None:
        result = ElementType(INT8, coding)
        coded = [(own := part.coded()) and requantized(net, own, result) for part in parts]
        parts = [part for part in coded if part] if all(coded) else parts
    if not all(part.stored.is_coded_like(parts[0].stored) for part in parts):
        parts = list(map(net.plain, parts))

    tensors, axes = net.aligned(parts)
    return parts[0].holding(net.add(Concatenate(axes.index(axis)), *tensors), axes)


def stacked(net: Network, values: Sequence[Value], axis: int) -> Value:
    raised = [net.reshaped(v, (*v.shape[:axis], 1, *v.shape[axis:])) for v in values]
    return concatenated(net, raised, axis)


def picked(net: Network, value: Value, axis: int, position: int) -> Value:
    """One position of an axis, which the result lacks."""
    part = sliced(net, value, {axis: range(position, position + 1)})
    return net.reshaped(part, (*value.shape[:axis], *value.shape[axis + 1 :]))
