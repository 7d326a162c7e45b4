"""The kernels of layers that only move data. They copy boxes, where `define` goes by elements."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce
from operator import and_

import numpy as np

from snugnet.graph.boxes import StridedBox, strides_of
from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import Operand, as_expr, known_value, maximum, minimum
from snugnet.kernels.copying import WORD_BYTES, copy_run
from snugnet.kernels.kernel import RowFrame, RowKernel
from snugnet.kernels.portable import leading_index
from snugnet.kernels.ring import history_kernel
from snugnet.kernels.strided import Stride, StridedCopy
from snugnet.ops.movement.caches import Shift
from snugnet.ops.movement.dynamic_slice import ReplaceSlice, clamped_starts
from snugnet.ops.movement.gather import Gather, place_of
from snugnet.ops.movement.scatter import Scatter
from snugnet.ops.movement.transpose import ScatterRows

_CYCLES_PER_ROW, _CYCLES_PER_UPDATE, _CYCLES_PER_PICK = 4, 12, 14
_LONGEST_UNCALLED_BYTES = 64


def move_kernel(node: Node) -> RowKernel | None:
    if isinstance(node.operator, Scatter):
        updates = _CYCLES_PER_UPDATE * node.inputs[2].count
        return RowKernel("move", _write_scatter, lambda rows: node.output.bytes + updates)

    if isinstance(node.operator, ReplaceSlice):
        return RowKernel(
            "move", _write_replace, _cycles(node, [StridedBox.holding(node.output.shape)])
        )

    if isinstance(node.operator, Shift):
        box = node.operator.moved_box(node)
        return RowKernel("move", lambda frame: _write_shift(frame, box), _cycles(node, [box]))

    if isinstance(node.operator, Gather):
        each = node.output.shape[2] * (_CYCLES_PER_PICK + _line_copy(node, WORD_BYTES).cycles)
        return RowKernel("move", _write_gather, lambda rows: each * rows)

    if isinstance(node.operator, ScatterRows):
        each = _CYCLES_PER_ROW + _scattered_row(node, WORD_BYTES).cycles
        return RowKernel("move", _write_scattered_rows, lambda rows: each * rows)

    if not (boxes := node.operator.boxes(node)):
        return history_kernel(node)
    return RowKernel("move", lambda frame: _write_boxes(frame, boxes), _cycles(node, boxes))


def _cycles(node: Node, boxes: Sequence[StridedBox]) -> Callable[[int], float]:
    copies = (_repeats(node, box) * _row_copy(node, box, WORD_BYTES).cycles for box in boxes)
    each = _CYCLES_PER_ROW + sum(copies)
    return lambda rows: each * rows


def _write_scatter(frame: RowFrame) -> None:
    b, node, (data, *given) = frame.builder, frame.node, frame.inputs
    assert isinstance(node.operator, Scatter)
    if not frame.is_in_place:
        copy_run(b, node.output.count, frame.output.data, data.data)
    result = b.view("result", frame.output.data, node.inputs[0].shape)
    node.operator.write_updates(b, node, result, given)


def _write_gather(frame: RowFrame) -> None:
    b, node, data = frame.builder, frame.node, frame.node.inputs[0]
    picks, length = node.output.row_shape
    copy = _line_copy(node, min(_alignment(frame, each, length) for each in (data, node.output)))

    with b.serial("row", frame.count) as row:
        if node.row_access(0):
            item, _ = leading_index(b, frame.first_row + row, node.output.row_grid)
            lines, first = frame.row_pointer(0, 0, row), frame.inputs[1].address((item, 0, 0))
        else:
            lines, first = frame.inputs[0].data, frame.row_pointer(1, 0, row)
        source = b.view("source", lines, data.row_shape)
        indices = b.view("indices", first, node.inputs[1].shape[-2:])
        with b.serial("pick", picks) as pick:
            place = place_of(b, lambda axis: indices[pick, axis], data.shape[2:-1])
            copy.write(b, frame.output.address((row, pick * length)), source.address((*place, 0)))


def _line_copy(node: Node, alignment: int) -> StridedCopy:
    size = node.output.dtype.itemsize
    return StridedCopy.of([Stride(node.output.shape[-1], size, size)], size, alignment)


def _write_scattered_rows(frame: RowFrame) -> None:
    b, node, (source,) = frame.builder, frame.node, frame.node.inputs
    assert isinstance(node.operator, ScatterRows)
    pitches = node.operator.pitches(node)[:2]
    steps = (pitch for pitch, extent in zip(pitches, source.row_grid, strict=True) if extent > 1)
    alignment = min(_alignment(frame, source), _alignment(frame, node.output, *steps))
    with b.serial("row", frame.count) as row:
        item, y = leading_index(b, frame.first_row + row, source.row_grid)
        to = frame.output.address((0, item * pitches[0] + y * pitches[1]))
        _scattered_row(node, alignment).write(b, to, frame.row_pointer(0, 0, row))


def _scattered_row(node: Node, alignment: int) -> StridedCopy:
    assert isinstance(node.operator, ScatterRows)
    shape, size = node.inputs[0].shape, node.output.dtype.itemsize
    axes = zip(shape, node.operator.pitches(node), strides_of(shape), strict=True)
    strides = [Stride(extent, to * size, source * size) for extent, to, source in axes]
    return StridedCopy.of(sorted(strides[2:], key=lambda stride: -stride.to), size, alignment)


def _write_replace(frame: RowFrame) -> None:
    b, (data, update, given) = frame.builder, frame.node.inputs
    if not frame.is_in_place:
        _copy_rows(frame)

    if given.data is None:
        corner = clamped_starts(b, frame.inputs[2], data.shape, update.shape)
    else:
        clamped = np.clip(given.data, 0, np.subtract(data.shape, update.shape))
        corner = list(map(as_expr, clamped.tolist()))

    # Only the rows from the block's first to its last are visited.
    grid = list(zip(corner, update.shape, strides_of(data.row_grid), strict=False))
    first = sum((at * pitch for at, _, pitch in grid), -frame.first_row)
    rows = 1 + sum((extent - 1) * pitch for _, extent, pitch in grid)
    start, stop = b.bind("start", maximum(first, 0)), minimum(first + rows, frame.count)
    with b.serial("row", b.bind("stop", stop), start=start) as row:
        leading = leading_index(b, frame.first_row + row, data.row_grid)
        _write_row(frame, StridedBox.holding(update.shape, operand=1), row, leading, corner)


def _write_shift(frame: RowFrame, box: StridedBox) -> None:
    if not frame.is_in_place:
        _copy_rows(frame)
    with frame.builder.serial("row", frame.count) as row:
        leading = leading_index(frame.builder, frame.first_row + row, frame.node.output.row_grid)
        _write_row(frame, box, row, leading, [0] * len(box.axes))


def _copy_rows(frame: RowFrame) -> None:
    """The first input's rows, which follow each other as the output's do."""
    count = frame.count * frame.node.output.row_elements
    copy_run(frame.builder, count, frame.output.data, frame.row_pointer(0, 0, 0))


def _write_boxes(frame: RowFrame, boxes: Sequence[StridedBox]) -> None:
    b, node = frame.builder, frame.node
    if frame.is_in_place:
        b.comment("The output lies where the input did, so nothing has to move.")
        return

    is_long = max(frame.counts) * node.output.row_bytes > _LONGEST_UNCALLED_BYTES
    if is_long and _keeps_rows(node, boxes):
        _copy_rows(frame)
        return

    with b.serial("row", frame.count) as row:
        leading = leading_index(b, frame.first_row + row, node.output.row_grid)
        for box in boxes:
            with b.serial("tap", _repeats(node, box)) as tap:
                _write_row(frame, box, row, leading, [*[0] * (len(box.axes) - 1), tap], tap)


def _repeats(node: Node, box: StridedBox) -> int:
    return node.output.shape[-1] if box.repeats_by_tap else 1


def _keeps_rows(node: Node, boxes: Sequence[StridedBox]) -> bool:
    """Whether each output row is all of an input row, and the next is the input's next."""
    access, source, leading = node.row_access(0), node.inputs[0], len(node.output.row_grid)
    if access is None or access.window.stride != 1 or source.row_shape != node.output.row_shape:
        return False
    whole = StridedBox.holding(node.output.shape).axes[leading:]
    return [(box.operand, box.axes[leading:]) for box in boxes] == [(0, whole)]


def _write_row(
    frame: RowFrame,
    box: StridedBox,
    row: Expr,
    leading: Sequence[Expr],
    shifts: Sequence[Operand],
    tap: Operand = 0,
) -> None:
    """The part of a box that lies in one row, if any does. `shifts` move it along each axis."""
    b, node, output = frame.builder, frame.node, frame.node.output
    inner = slice(len(leading), None)

    pitches = strides_of(output.shape)[inner]
    corner = [axis.positions.start for axis in box.axes[inner]]
    to_first, source_first = int(np.dot(corner, pitches)), sum(a.first for a in box.axes[inner])
    shifted = list(zip(shifts[inner], pitches, strict=False))
    to = frame.output.address((row, 0)).advanced(sum((by * p for by, p in shifted), to_first))
    alignment = _alignment(frame, output, to_first, *(_known_factor(by) * p for by, p in shifted))

    source, conditions = None, []
    if box.operand is not None and node.row_access(box.operand) is not None:
        source = frame.row_pointer(box.operand, tap, row).advanced(source_first)
        alignment = min(alignment, _alignment(frame, node.inputs[box.operand], source_first))
    else:
        offset: Operand = source_first
        steps = [source_first]
        for index, shift, axis, extent in zip(
            leading, shifts, box.axes, output.shape, strict=False
        ):
            positions, at = axis.positions, index - shift - axis.positions.start
            assert positions.step == 1
            if len(positions) < extent:
                conditions += [at >= 0, at < len(positions)]
            offset += at * axis.stride + axis.first
            steps += [axis.first, axis.stride * (len(positions) > 1)]
        if box.operand is not None:
            source = frame.inputs[box.operand].data.advanced(offset)
            alignment = min(alignment, _alignment(frame, node.inputs[box.operand], *steps))

    with b.when(reduce(and_, conditions)) if conditions else nullcontext():
        _row_copy(node, box, alignment).write(b, to, source)


def _known_factor(shift: Operand) -> int:
    value = known_value(as_expr(shift))
    return 1 if value is None else int(value)


def _row_copy(node: Node, box: StridedBox, alignment: int) -> StridedCopy:
    output, size = node.output, node.output.dtype.itemsize
    strides = [
        Stride(len(axis.positions), axis.positions.step * pitch * size, axis.stride * size)
        for axis, pitch in zip(box.axes, strides_of(output.shape), strict=True)
    ]
    fill = np.array(box.fill).astype(output.dtype).tobytes() if box.operand is None else None
    return StridedCopy.of(strides[len(output.row_grid) :], size, alignment, fill)


def _alignment(frame: RowFrame, tensor: Tensor, *offsets: int) -> int:
    """In bytes, of a row's start plus any multiples of some offsets in elements."""
    size = tensor.dtype.itemsize
    base = WORD_BYTES if tensor in frame.aligned else size
    return math.gcd(base, *(offset * size for offset in offsets))
