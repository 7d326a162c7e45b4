"""Which operators slide along time. Any other computes its whole output from whole inputs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, singledispatch
from typing import TypeVar

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator
from snugnet.graph.structure import Copy, Join, View
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ops.custom.operator import Custom
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.general_convolution import Correlation
from snugnet.ops.linear.matmul import MatrixProduct
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.gather import Gather
from snugnet.ops.movement.pad import Pad
from snugnet.ops.movement.remap import Remap
from snugnet.ops.movement.slice import Slice
from snugnet.ops.movement.splice import Splice
from snugnet.ops.movement.transpose import Transpose
from snugnet.ops.reduction.last_axis import AlongLines
from snugnet.ops.reduction.reduce import Reduction
from snugnet.ops.signal.frames import CutFrames
from snugnet.ops.signal.spectra.framing import SlidingFrames
from snugnet.ops.signal.spectra.parts import OnParts
from snugnet.ops.window.pooling import Pooling
from snugnet.sliding.slides import (
    Joined,
    Remapped,
    Reshaped,
    Slide,
    Windowed,
    bytes_of_row,
    is_outermost,
)

_Item = TypeVar("_Item")

TimeAxes = Mapping[int, int]
"""The axis of time in each operand that has one."""


def slide_of(node: Node, axes: TimeAxes) -> Slide | None:
    # The interpreter, which finds what a history starts as, takes such a tensor only as bits.
    if not axes or any(tensor.dtype.name == "float16" for tensor in (*node.inputs, node.output)):
        return None
    slide = _rule(node.operator, node, axes)
    return slide if slide and all(slide.reads(n, slide.all_rows) for n in slide.axes) else None


def slide_along(node: Node, from_end: int) -> Slide | None:
    """Along a negative axis of the inputs. Of constants, only an elementwise operator's are cut."""
    axes = {
        number: len(tensor.shape) + from_end
        for number, tensor in enumerate(node.inputs)
        if _has(tensor, from_end) and (tensor.data is None or node.operator.is_elementwise)
    }
    if isinstance(node.operator, Custom) and node.operator.is_elementwise:
        # It has no rule, since the interpreter may be unable to find what its history starts as.
        own = {number: axis for number, axis in axes.items() if node.row_access(number)}
        return _row_for_row(node, len(node.output.shape) + from_end, own) if own else None
    return slide_of(node, axes)


@singledispatch
def _rule(operator: Operator, node: Node, axes: TimeAxes) -> Slide | None:
    return None


def _row_for_row(node: Node, axis: int, axes: TimeAxes) -> Slide:
    return Windowed(node, axis, axes, dict.fromkeys(axes, Window()), lambda *_: node.operator)


def _through(
    window: Window, node: Node, axis: int, refit: Callable[[Window, int], Operator | None]
) -> Slide:
    """For an operator that reads its first input through a window, and any other whole."""
    return Windowed(node, axis, {0: axis}, {0: window}, lambda new, rows: refit(new[0], rows))


def _with_item(items: tuple[_Item, ...], at: int, item: _Item) -> tuple[_Item, ...]:
    return (*items[:at], item, *items[at + 1 :])


@_rule.register
def _elementwise(operator: Elementwise, node: Node, axes: TimeAxes) -> Slide | None:
    first = min(axes)
    from_end = axes[first] - len(node.inputs[first].shape)
    varying = {n: len(t.shape) + from_end for n, t in enumerate(node.inputs) if _has(t, from_end)}
    if not varying.items() <= axes.items():
        return None
    return _row_for_row(node, len(node.output.shape) + from_end, varying)


def _has(tensor: Tensor, from_end: int) -> bool:
    """Whether a tensor is not broadcast along an axis."""
    return -from_end <= len(tensor.shape) and tensor.shape[from_end] > 1


@_rule.register
def _on_parts(operator: OnParts, node: Node, axes: TimeAxes) -> Slide | None:
    axis, *others = set(axes.values())
    varying = {n: axis for n, tensor in enumerate(node.inputs) if tensor.shape[axis] > 1}
    is_across = not others and axis < len(node.output.shape) - 1
    return _row_for_row(node, axis, axes) if is_across and varying == axes else None


@_rule.register
def _sliding_frames(operator: SlidingFrames, node: Node, axes: TimeAxes) -> Slide | None:
    if axes[0] == 1:
        return _through(operator.rows(node), node, 1, partial(operator.on_rows, node))
    return _row_for_row(node, 0, axes) if axes[0] == 0 else None


@_rule.register
def _copy(operator: Copy, node: Node, axes: TimeAxes) -> Slide:
    return _row_for_row(node, axes[0], axes)


@_rule.register
def _along_lines(operator: AlongLines, node: Node, axes: TimeAxes) -> Slide | None:
    is_across = set(axes) == {0} and axes[0] < len(node.inputs[0].shape) - 1
    return _row_for_row(node, axes[0], axes) if is_across else None


@_rule.register
def _reduction(operator: Reduction, node: Node, axes: TimeAxes) -> Slide | None:
    is_across = node.output.shape[axes[0]] == node.inputs[0].shape[axes[0]]
    return _row_for_row(node, axes[0], axes) if is_across else None


@_rule.register
def _transpose(operator: Transpose, node: Node, axes: TimeAxes) -> Slide:
    return _row_for_row(node, operator.order.index(axes[0]), axes)


@_rule.register
def _product(operator: MatrixProduct, node: Node, axes: TimeAxes) -> Slide | None:
    """Time is the rows of the left matrix, or the columns of the right."""
    rank = len(node.output.shape)
    stored = operator.axes(rank)
    for operand, axis in axes.items():
        if stored[operand][axis] == rank - 2 + operand:
            return _row_for_row(node, stored[-1].index(rank - 2 + operand), {operand: axis})
    return None


@_rule.register(Convolution)
@_rule.register(Pooling)
def _filter(operator: Convolution | Pooling, node: Node, axes: TimeAxes) -> Slide | None:
    match axes[0]:
        case 0:
            return _row_for_row(node, 0, axes)
        case 1:
            return _through(operator.rows, node, 1, lambda new, _: replace(operator, rows=new))
        case 2:
            columns = operator.columns
            return _through(columns, node, 2, lambda new, _: replace(operator, columns=new))
    return None


@_rule.register
def _correlation(operator: Correlation, node: Node, axes: TimeAxes) -> Slide | None:
    axis, windows = axes.get(0, 0), operator.windows
    if not 0 < axis <= len(windows):
        return None

    def refit(window: Window, rows: int) -> Operator:
        return replace(operator, windows=_with_item(windows, axis - 1, window))

    return _through(windows[axis - 1], node, axis, refit)


@_rule.register
def _frames(operator: CutFrames, node: Node, axes: TimeAxes) -> Slide:
    if axes[0] == 0:
        return _row_for_row(node, 0, axes)
    window = Window(operator.size, operator.step)
    return _through(window, node, 1, lambda new, _: replace(operator, step=new.stride))


@_rule.register
def _pad(operator: Pad, node: Node, axes: TimeAxes) -> Slide:
    def refit(window: Window, rows: int) -> Operator | None:
        amounts = _with_item(operator.amounts, axes[0], (window.before, window.after))
        return replace(operator, amounts=amounts) if any(map(any, amounts)) else None

    return _through(Window().padded(*operator.amounts[axes[0]]), node, axes[0], refit)


@_rule.register
def _slice(operator: Slice, node: Node, axes: TimeAxes) -> Slide | None:
    if (window := _window_of(operator, axes[0])) is None:
        return None
    return _through(window, node, axes[0], partial(_first_rows, operator, axes[0]))


def _window_of(taken: Slice, axis: int) -> Window | None:
    rows = taken.ranges[axis]
    return Window(stride=rows.step, before=-rows.start) if rows.step > 0 else None


def _first_rows(taken: Slice, axis: int, window: Window, rows: int) -> Slice:
    step = window.stride
    return Slice(_with_item(taken.ranges, axis, range(0, rows * step, step)))


@_rule.register
def _concatenate(operator: Concatenate, node: Node, axes: TimeAxes) -> Slide | None:
    axis = _common_axis(node, axes)
    return None if axis is None or axis == operator.axis else _row_for_row(node, axis, axes)


@_rule.register
def _splice(operator: Splice, node: Node, axes: TimeAxes) -> Slide | None:
    axis = _common_axis(node, axes)
    if axis is None or axis == operator.axis:
        return None
    windows = {n: w for n, taken in enumerate(operator.slices) if (w := _window_of(taken, axis))}

    def refit(new: Mapping[int, Window], rows: int) -> Operator:
        slices = (_first_rows(taken, axis, new[n], rows) for n, taken in enumerate(operator.slices))
        return replace(operator, slices=tuple(slices))

    return Windowed(node, axis, axes, windows, refit) if len(windows) == len(axes) else None


def _common_axis(node: Node, axes: TimeAxes) -> int | None:
    axis, *others = set(axes.values())
    return None if others or len(axes) < len(node.inputs) else axis


@_rule.register
def _remap(operator: Remap, node: Node, axes: TimeAxes) -> Slide:
    return Remapped(node, axes[0], axes, operator)


@_rule.register
def _gather(operator: Gather, node: Node, axes: TimeAxes) -> Slide | None:
    """Time lies before the indexed axes, or after them."""
    is_across = set(axes) == {0} and axes[0] in (1, len(node.inputs[0].shape) - 1)
    return _row_for_row(node, min(axes[0], 3), axes) if is_across else None


@_rule.register
def _view(operator: View, node: Node, axes: TimeAxes) -> Slide | None:
    (source,), output = node.inputs, node.output
    outer = math.prod(source.shape[: axes[0]])
    is_one_element = output.count == outer == 1 and output.shape
    axis = 0 if is_one_element else _first_axis_under(output, outer)
    if axis is None or source.dtype.itemsize != output.dtype.itemsize:
        return None
    is_possible = outer == 1 or source.count == output.count
    return Reshaped(node, axis, axes, operator.offset) if is_possible else None


@_rule.register
def _join(operator: Join, node: Node, axes: TimeAxes) -> Slide | None:
    if (axis := _first_axis_under(node.output, 1)) is None:
        return None
    size, parts = bytes_of_row(node.output, axis), node.inputs
    in_rows = {
        n: own
        for n, own in axes.items()
        if is_outermost(parts[n], own) and bytes_of_row(parts[n], own) == size
    }
    is_even = all(part.bytes % size == 0 for part in parts)
    return Joined(node, axis, in_rows) if in_rows and is_even else None


def _first_axis_under(tensor: Tensor, outer: int) -> int | None:
    """The axis of several positions that comes after so many positions of the others."""
    for axis, extent in enumerate(tensor.shape):
        if extent > 1 and math.prod(tensor.shape[:axis]) == outer:
            return axis
    return None
