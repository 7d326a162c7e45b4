"""Slices and other moves of values in whatever order and coding they are stored."""

from collections.abc import Mapping, Sequence

import numpy as np

from snugnet.graph.operator import Operator
from snugnet.graph.tensor import Quantization
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.types import FLOAT
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import check_tabulated
from snugnet.ops.concatenate import concatenation_along
from snugnet.ops.pad import Pad
from snugnet.ops.quantize import Requantize
from snugnet.ops.remap import Remap
from snugnet.ops.slice import slice_of

_WIDEST_RESCALING = 2**16


def _moved(net: Network, value: Value, operator: Operator, shape: Sequence[int]) -> Value:
    source = net.arranged(value, value.axes)
    return value.holding(net.add(operator, [source], net.like(source, shape)))


def sliced(net: Network, value: Value, taken: dict[int, range]) -> Value:
    """`taken` is by axis. The other axes stay whole."""
    ranges = [taken.get(axis, range(extent)) for axis, extent in enumerate(value.shape)]
    if ranges == list(map(range, value.shape)):
        return value
    if value.data is not None or not all(ranges):
        return remapped(net, value, dict(enumerate(ranges)))

    # Neither the step of a single position nor the stop of a range may matter.
    stored = tuple(
        r if len(r) > 1 else range(r.start, r.start + 1)
        for r in map(ranges.__getitem__, value.axes)
    )
    return _moved(net, value, slice_of(value.stored, stored), list(map(len, stored)))


def remapped(net: Network, value: Value, sources: Mapping[int, Sequence[int]]) -> Value:
    """`sources` tells, for some axes, the position that each position of the result reads."""
    tables = [sources.get(axis, range(extent)) for axis, extent in enumerate(value.shape)]
    shape = tuple(map(len, tables))
    if 0 in shape:
        return Value.constant(np.empty(shape, value.dtype), value.name)
    if value.data is not None:
        mesh = np.ix_(*map(np.asarray, tables))
        steps = None if value.steps is None else value.steps[mesh]
        return Value.constant(value.data[mesh], value.name, steps)

    check_tabulated((*shape, *value.shape))
    stored = tuple(tuple(map(int, tables[axis])) for axis in value.axes)
    if stored == tuple(tuple(range(extent)) for extent in value.stored.shape):
        return value
    return _moved(net, value, Remap(stored), list(map(len, stored)))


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
    stored = tuple(amounts[axis] for axis in value.axes)
    shape = [extent + sum(pair) for extent, pair in zip(value.stored.shape, stored, strict=True)]
    return _moved(net, value, Pad(stored, stored_fill), shape)


def requantized(net: Network, value: Value, coding: Quantization) -> Value | None:
    """A coded float in another coding, unless the scales lie too far apart."""
    stored = value.stored
    if (stored.scale, stored.zero_point) == (coding.scale, coding.zero_point):
        return value
    if stored.scale / coding.scale >= _WIDEST_RESCALING:
        return None
    return net.elementwise(Requantize(), [value], FLOAT, coding)


def concatenated(
    net: Network, values: Sequence[Value], axis: int, coding: Quantization | None = None
) -> Value:
    """With a coding, parts that are quantized in other ways stay integers."""
    parts = [value for value in values if value.shape[axis]] or list(values[:1])
    if len(parts) == 1:
        return parts[0]
    arrays = [part.data for part in parts if part.data is not None]
    if len(arrays) == len(parts):
        steps = [part.steps for part in parts if part.steps is not None]
        joined_steps = np.concatenate(steps, axis) if len(steps) == len(parts) else None
        return Value.constant(np.concatenate(arrays, axis), net.name, joined_steps)

    if coding is not None:
        coded = [(own := part.coded()) and requantized(net, own, coding) for part in parts]
        parts = [part for part in coded if part] if all(coded) else parts
    if not all(part.stored.is_coded_like(parts[0].stored) for part in parts):
        parts = list(map(net.plain, parts))

    tensors, axes = net.aligned(parts)
    at, shape = axes.index(axis), list(tensors[0].shape)
    if any((*t.shape[:at], shape[at], *t.shape[at + 1 :]) != tuple(shape) for t in tensors):
        raise ValueError("the parts differ along another axis")
    shape[at] = sum(tensor.shape[at] for tensor in tensors)
    joined = net.add(concatenation_along(at, tuple(shape)), tensors, net.like(tensors[0], shape))
    return parts[0].holding(joined, axes)


def stacked(net: Network, values: Sequence[Value], axis: int) -> Value:
    raised = [net.reshaped(v, (*v.shape[:axis], 1, *v.shape[axis:])) for v in values]
    return concatenated(net, raised, axis)


def picked(net: Network, value: Value, axis: int, position: int) -> Value:
    """One position of an axis, which the result lacks."""
    part = sliced(net, value, {axis: range(position, position + 1)})
    return net.reshaped(part, (*value.shape[:axis], *value.shape[axis + 1 :]))
