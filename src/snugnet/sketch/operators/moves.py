"""Moves to positions that are known when the sketch is built. They take every type."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, Unpack

import numpy as np

from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import check_tabulated
from snugnet.ops.compose import movement
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.pad import Pad
from snugnet.ops.movement.remap import Remap
from snugnet.ops.movement.transpose import Transpose
from snugnet.sketch import checks
from snugnet.sketch.builder import SketchBuilder, stored
from snugnet.sketch.checks import Axes, Pair
from snugnet.sketch.operators.arithmetic import on_one_scale
from snugnet.sketch.operators.windows import expect_axes
from snugnet.sketch.scales import ResultScale
from snugnet.sketch.tensors import Operand, SketchTensor
from snugnet.support.errors import InputError

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def reshape(g: SketchBuilder, x: SketchTensor, shape: Sequence[int]) -> Tensor:
    """One extent may be -1, and is then what the others leave."""
    source, extents = g.value(x), checks.integers("a shape", shape)
    if extents.count(-1) == 1 and (others := -math.prod(extents)) > 0:
        extents[extents.index(-1)] = max(source.count // others, 1)
        shape = extents
    return g.reshape(source, checks.shape(shape))


def transpose(g: SketchBuilder, x: SketchTensor, axes: Sequence[int] | None = None) -> Tensor:
    """By default the axes are reversed, as in NumPy."""
    order = checks.axes(axes, len((source := g.value(x)).shape))
    return g.add(Transpose(tuple(order[::-1] if axes is None else order)), source)


def concatenate(
    g: SketchBuilder, parts: Sequence[Operand], axis: int = 0, **result: Unpack[ResultScale]
) -> Tensor:
    inputs = on_one_scale(g, g.operands(*checks.items("the parts", parts)), result)
    return g.add(Concatenate(checks.axis(axis, len(inputs[0].shape))), *inputs)


def stack(
    g: SketchBuilder, parts: Sequence[Operand], axis: int = 0, **result: Unpack[ResultScale]
) -> Tensor:
    inputs = on_one_scale(g, g.operands(*checks.items("the parts", parts)), result)
    return movement.stack(g, inputs, checks.axis(axis, len(inputs[0].shape) + 1))


def split(
    g: SketchBuilder, x: SketchTensor, sections: int | Sequence[int], axis: int = 0
) -> Sequence[Tensor]:
    """Into so many equal parts, or before each of the positions."""
    along = checks.axis(axis, len((source := g.value(x)).shape))
    extent, cuts = source.shape[along], checks.integers("sections", sections)
    if np.ndim(sections) == 0:
        if extent % (count := checks.integer("sections", sections, 1, extent)):
            raise InputError(f"{extent} positions do not make {count} equal parts.")
        cuts = list(range(extent // count, extent, extent // count))
    parts = (range(extent)[start:stop] for start, stop in pairwise([0, *cuts, extent]))
    return [movement.slice_axes(g, source, {along: part}) for part in parts]


def sliced(g: SketchBuilder, x: SketchTensor, index: Any) -> Tensor:
    """`x[index]`, with NumPy's integers, slices, `...` and None."""
    source, items = g.value(x), list(index) if isinstance(index, tuple) else [index]
    free = len(source.shape) - sum(item is not None and item is not ... for item in items)
    dots = [at for at, item in enumerate(items) if item is ...] or [len(items)]
    if free < 0 or len(dots) > 1:
        raise InputError(f"the index does not fit the {len(source.shape)} axes of {x}.")
    items[dots[0] : dots[0] + 1] = [slice(None)] * free

    taken: list[range] = []
    shape = []
    for item in items:
        if item is not None:
            taken.append(_positions(item, source.shape[len(taken)]))
        if item is None or isinstance(item, slice):
            shape.append(1 if item is None else len(taken[-1]))
    return g.reshape(movement.slice_axes(g, source, dict(enumerate(taken))), checks.shape(shape))


def _positions(item: object, extent: int) -> range:
    if isinstance(item, Sequence | np.ndarray | SketchTensor):
        raise InputError("an index takes integers and slices. For more, use `gather`.")
    if not isinstance(item, slice):
        at = checks.integer("a position", item, -extent, extent - 1) % extent
        return range(at, at + 1)
    try:
        positions = range(extent)[item]
    except (TypeError, ValueError):
        raise InputError(f"{item} needs integers, and a step other than zero.") from None
    if not positions:
        raise InputError(f"{item} takes none of {extent} positions.")
    return positions


def pad(
    g: SketchBuilder,
    x: SketchTensor,
    widths: Pair | Sequence[Sequence[int]],
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    *,
    value: float = 0,
) -> Tensor:
    """`widths` is one number, one (before, after), or such a pair for each axis."""
    source, given = g.value(x), checks.array("widths", widths)
    if not source.shape or given.shape not in ((), (2,), (len(source.shape), 2)):
        raise InputError(f"the widths {given.tolist()} do not fit {len(source.shape)} axes.")
    pairs = np.broadcast_to(given, (len(source.shape), 2)).tolist()
    amounts = tuple(checks.pair("a width", each, least=0) for each in pairs)

    if checks.choice("mode", mode, *_PAD_MODES) == "constant":
        checks.number("value", value)
        return g.add(Pad(amounts, stored(value, source).item()), source)
    check_tabulated(source.shape)
    tables = (
        np.pad(np.arange(n), each, mode) for n, each in zip(source.shape, amounts, strict=True)
    )
    return g.add(Remap(tuple(tuple(table.tolist()) for table in tables)), source)


def flip(g: SketchBuilder, x: SketchTensor, axes: Axes = None) -> Tensor:
    source = g.value(x)
    backward = {a: range(source.shape[a])[::-1] for a in checks.axes(axes, len(source.shape))}
    return movement.slice_axes(g, source, backward)


def tile(g: SketchBuilder, x: SketchTensor, repeats: int | Sequence[int]) -> Tensor:
    source, counts = g.value(x), checks.integers("repeats", repeats)
    source = g.with_rank(source, len(counts))
    counts = [1] * (len(source.shape) - len(counts)) + counts
    check_tabulated(shape := checks.shape(list(map(int.__mul__, source.shape, counts))))
    return movement.tile(g, source, shape)


def broadcast_to(g: SketchBuilder, x: SketchTensor, shape: Sequence[int]) -> Tensor:
    check_tabulated(extents := checks.shape(shape))
    return movement.broadcast_to(g, g.value(x), extents)


def depth_to_space(g: SketchBuilder, x: SketchTensor, block: Pair) -> Tensor:
    """Spread each pixel's channels over a block of pixels."""
    expect_axes("input", source := g.value(x), "batch", "height", "width", "channels")
    return movement.depth_to_space(g, source, *checks.pair("block", block))


def space_to_depth(g: SketchBuilder, x: SketchTensor, block: Pair) -> Tensor:
    expect_axes("input", source := g.value(x), "batch", "height", "width", "channels")
    return movement.space_to_depth(g, source, *checks.pair("block", block))
