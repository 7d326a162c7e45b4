"""Pooling and folding of any type with the taps unrolled, since a loop costs more than a tap."""

from functools import reduce

from snugnet.graph.graph import Node
from snugnet.ir.expr import const
from snugnet.ir.types import FLOAT32, INT32
from snugnet.ops.accumulate import FoldRows
from snugnet.ops.pooling import Pool
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.sums import start_sums
from snugnet.targets.tiling import tile_runs

_MOST_UNROLLED_TAPS = 64
_MOST_UNROLLED_ROWS = 4
_CYCLES_PER_TAP, _CYCLES_PER_RESULT = 3, 10


def offer_unrolled_pool(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, Pool):
        return None
    (source,) = node.inputs
    _, _, width, channels = source.shape
    window, height = operator.columns, operator.rows.size
    runs = tile_runs(window, width, 1)
    rows_at_once = height if height <= _MOST_UNROLLED_ROWS else 1
    if rows_at_once * window.size * len(runs) > _MOST_UNROLLED_TAPS:
        return None
    if not all(any(column is not None for column in run.columns[0]) for run in runs):
        return None

    def write(frame: RowFrame) -> None:
        b, dtype = frame.builder, FLOAT32 if source.is_float else INT32
        with b.serial("row", frame.count) as row:
            for run in runs:
                columns = [column for column in run.columns[0] if column is not None]
                taps = b.bind("taps", frame.rows_inside[0] * len(columns))

                with b.grid(x=run.repeats, channel=channels) as (x, channel):
                    result = b.variable("result", operator.neutral(source), dtype)
                    first = (x * window.stride + run.origin) * channels + channel
                    with b.serial("tap_y", height // rows_at_once) as tap_y:
                        for step in range(rows_at_once):
                            pointer = frame.row_pointer(0, tap_y + step, row)
                            line = b.view("line", pointer, (source.row_elements,))
                            values = (line[first + at * channels].cast(dtype) for at in columns)
                            b.assign(result, reduce(operator.combine, values, result.value))

                    place = (row, (x + run.first) * channels + channel)
                    b.store(frame.output, place, operator.finish(b, node, result.value, taps))

    per_row = node.output.row_elements * (
        _CYCLES_PER_TAP * height * window.size + _CYCLES_PER_RESULT
    )
    return Kernel("unrolled", write, lambda rows: rows * per_row)


def offer_unrolled_fold(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, FoldRows) or node.inputs[0].shape[2] > _MOST_UNROLLED_TAPS:
        return None
    _, _, width, channels = node.inputs[0].shape

    def write(frame: RowFrame) -> None:
        b, dtype = frame.builder, FLOAT32 if node.output.is_float else INT32
        start_sums(frame, lambda _: const(operator.initial, dtype))
        with b.serial("row", frame.count) as row:
            line = b.view("line", frame.row_pointer(0, 0, row), (width, channels))
            with b.serial("channel", channels) as channel:
                values = (line[x, channel].cast(dtype) for x in range(width))
                total = reduce(operator.combine, values, frame.output[0, channel])
                b.store(frame.output, (0, channel), total)

    per_row = channels * (_CYCLES_PER_TAP * width + _CYCLES_PER_RESULT)
    return Kernel("unrolled", write, lambda rows: rows * per_row)
