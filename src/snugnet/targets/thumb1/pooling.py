"""Int8 pooling over windows, with a product in place of the library's division."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, product

from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.expr import as_expr, maximum, minimum
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, Pointer
from snugnet.ops.pooling import AveragePool, MaxPool
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.thumb1.assembler import FIXED_OFFSETS, LOW, Condition, Register, Routine
from snugnet.targets.tiling import tile_runs

_FRACTION_BITS = 23
"""Of a reciprocal. Taken a step too large, it rounds ties away from zero for up to 181 taps."""
_MOST_TAPS = 128
"""Each has its own code."""
_TAPS_THAT_C_UNROLLS = 4
_INSTRUCTIONS_PER_WINDOW, _INSTRUCTIONS_PER_CHANNEL, _INSTRUCTIONS_PER_TAP = 25, 10, 3.5


@dataclass(frozen=True)
class _Window:
    """Only the columns inside the input count."""

    rows: int
    columns: int
    channels: int
    averages: bool
    low: int
    high: int

    @property
    def initial(self) -> int:
        return 0 if self.averages else -128

    @property
    def instructions(self) -> float:
        per_channel = _INSTRUCTIONS_PER_CHANNEL + _INSTRUCTIONS_PER_TAP * self.rows * self.columns
        return _INSTRUCTIONS_PER_WINDOW + self.channels * per_channel


def offer_pool(node: Node) -> Kernel | None:
    pool = node.operator
    if not isinstance(pool, MaxPool | AveragePool) or not node.reads("int8"):
        return None
    if node.output.quantization is None or pool.columns.dilation > 1:
        return None
    taps, is_padded = pool.rows.size * pool.columns.size, pool.columns.is_padded
    if taps > _MOST_TAPS or (taps <= _TAPS_THAT_C_UNROLLS and not is_padded):
        return None
    if pool.rows.size > FIXED_OFFSETS:
        return None

    _, _, width, channels = node.inputs[0].shape
    averages, bounds = isinstance(pool, AveragePool), pool.clamp.stored_bounds(node.output)
    runs = tile_runs(pool.columns, width, 1)
    inside = [sum(x is not None for x in run.columns[0]) for run in runs]
    if min(inside) == 0:
        return None
    windows = [_Window(pool.rows.size, columns, channels, averages, *bounds) for columns in inside]

    def write(frame: RowFrame) -> None:
        b, rows = frame.builder, frame.tap_table(0)
        for run, window in zip(runs, windows, strict=True):
            factors = []
            if averages:
                count = maximum(frame.rows_inside[0] * window.columns, 1)
                factors.append(b.bind("reciprocal", as_expr(2**_FRACTION_BITS) / count + 1))

            with b.grid(row=frame.count, x=run.repeats) as (row, x):
                output = frame.output.address((row, (x + run.first) * channels))
                start = (x * pool.columns.stride + run.origin) * channels
                offset = row * frame.row_pitch(0) + start
                b.call(_pooling(window), output, rows.data, offset, *factors)

    per_row = sum(run.repeats * w.instructions for run, w in zip(runs, windows, strict=True))
    return Kernel("thumb", write, lambda rows: rows * per_row)


@lru_cache(maxsize=64)
def _pooling(window: _Window) -> Function:
    """The function `(output, rows, offset)`. An average also takes a reciprocal."""
    b, channels = Builder(), window.channels
    summary = f"Pool {window.rows}x{window.columns} pixels of {channels} channels."
    with b.function("pool_window", summary=summary, natives=[_assemble(window)]):
        output = b.output("output", INT8, (channels,))
        rows = b.input("rows", Pointer(INT8, readonly=True), (window.rows,))
        offset = b.parameter("offset", INT32)
        reciprocal = b.parameter("reciprocal", INT32) if window.averages else None

        with b.serial("channel", channels) as channel:
            total = b.variable("total", window.initial, INT32)
            with b.grid(tap_y=window.rows, tap_x=window.columns) as (tap_y, tap_x):
                row = b.view("row", rows[tap_y].advanced(offset), (window.columns, channels))
                value, so_far = row[tap_x, channel].cast(INT32), total.value
                b.assign(total, so_far + value if window.averages else maximum(so_far, value))

            result = total.value
            if reciprocal is not None:
                result = (result * reciprocal + 2 ** (_FRACTION_BITS - 1)) >> _FRACTION_BITS
            b.store(output, channel, minimum(maximum(result, window.low), window.high))
    return b.result


def _assemble(window: _Window) -> Native:
    asm = Routine()
    output, table, first, total, second, third, source, value = LOW
    offsets = (first, second, third)[: window.columns]
    end, reciprocal = asm.take_high(2)

    if window.averages:
        asm.move(reciprocal, total)
    asm.move(end, output)
    asm.advance(end, window.channels, value)
    asm.set(value, window.channels)
    for previous, offset in pairwise(offsets):
        asm.sum(offset, previous, value)

    def keep(condition: Condition, other: Register) -> None:
        asm.compare(total, other)
        with asm.skip_if(condition):
            asm.move(total, other)

    with asm.repeat_until_equal():
        for row, column in product(range(window.rows), range(window.columns)):
            if column == 0:
                asm.load(source, table, 4 * row)
            elif column % len(offsets) == 0:
                asm.advance(source, len(offsets) * window.channels, value)

            is_first = row == column == 0
            asm.load_signed_byte(
                total if is_first else value, source, offsets[column % len(offsets)]
            )
            if window.averages and not is_first:
                asm.add(total, value)
            elif not is_first:
                keep("ge", value)

        if window.averages:
            asm.move(value, reciprocal)
            asm.multiply(value, total)
            asm.set(total, 0)
            asm.add_rounded(total, value, _FRACTION_BITS, signed=True)
        if window.low > -128:
            asm.set(value, window.low)
            keep("ge", value)
        if window.high < 127:
            asm.set(value, window.high)
            keep("le", value)

        asm.store_byte(total, output)
        for pointer in (*offsets, output):
            asm.add(pointer, 1)
        asm.compare(output, end)
    return asm.finish()
