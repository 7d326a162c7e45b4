"""Maximum pooling of int8 and int16, on whole words of channels."""

from dataclasses import dataclass
from functools import lru_cache

from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.expr import maximum
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT16, INT32, DType, Pointer
from snugnet.ops.pooling import MaxPool
from snugnet.targets.cortex_m.assembler import Routine
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.tiling import tile_runs

_WORDS_AT_ONCE = 4
_MOST_UNROLLED_TAPS = 100
_CYCLES_PER_CALL, _CYCLES_PER_WORD = 30, 4


@dataclass(frozen=True)
class _Shape:
    """Of the part of a window that is no padding."""

    rows: int
    columns: int
    channels: int
    element: DType

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.element.bytes


def offer_max_pool(node: Node) -> Kernel | None:
    operator, element = node.operator, DType.of(node.output.dtype)
    if not isinstance(operator, MaxPool) or element not in (INT8, INT16):
        return None
    if not node.output.quantization or operator.clamp.stored_bounds(node.output) != element.limits:
        return None

    _, _, width, channels = node.inputs[0].shape
    window, height = operator.columns, operator.rows.size
    runs = tile_runs(window, width, 1)
    inside = [sum(column is not None for column in run.columns[0]) for run in runs]
    if channels * element.bytes < 4 or window.dilation > 1 or not all(inside):
        return None
    if height * sum(inside) > _MOST_UNROLLED_TAPS:
        return None

    def write(frame: RowFrame) -> None:
        b, rows = frame.builder, frame.tap_table(0)
        with b.serial("row", frame.count) as row:
            for run, columns in zip(runs, inside, strict=True):
                with b.serial("x", run.repeats) as x:
                    b.call(
                        _pixel_function(_Shape(height, columns, channels, element)),
                        frame.output.address((row, (x + run.first) * channels)),
                        rows.data,
                        row * frame.row_pitch(0) + (x * window.stride + run.origin) * channels,
                    )

    per_pixel = (
        _CYCLES_PER_CALL + _CYCLES_PER_WORD * height * window.size * channels * element.bytes / 4
    )
    return Kernel("dsp", write, lambda rows: rows * node.output.shape[2] * per_pixel)


@lru_cache(maxsize=64)
def _pixel_function(shape: _Shape) -> Function:
    """The function `(output, rows, offset)`, which reads each row from `offset`."""
    b = Builder()
    summary = f"The largest of {shape.rows}x{shape.columns} pixels in {shape.channels} channels."
    with b.function("largest", summary=summary, natives=[_assemble(shape)]):
        output = b.output("output", shape.element, (shape.channels,))
        rows = b.input("rows", Pointer(shape.element, readonly=True), (shape.rows,))
        offset = b.parameter("offset", INT32)

        with b.serial("channel", shape.channels) as channel:
            best = b.variable("best", shape.element.limits[0])
            with b.grid(y=shape.rows, x=shape.columns) as (y, x):
                row = b.view("row", rows[y].advanced(offset), (shape.columns, shape.channels))
                b.assign(best, maximum(best.value, row[x, channel].cast(INT32)))
            b.store(output, channel, best.value)
    return b.result


def _assemble(shape: _Shape) -> Native:
    asm, words = Routine(arguments=3), shape.pixel_bytes // 4
    output, table, offset = asm.arguments
    row, spare, counter = asm.take(3)
    bests, values = asm.take(min(words, _WORDS_AT_ONCE)), asm.take(min(words, _WORDS_AT_ONCE))

    def take_words(count: int) -> None:
        for y in range(shape.rows):
            asm.load(row, table, 4 * y)
            asm.add(row, row, offset)
            for x in range(shape.columns):
                for word, register in enumerate((values if x or y else bests)[:count]):
                    asm.load(register, row, x * shape.pixel_bytes + 4 * word)
                for word in range(count if x or y else 0):
                    asm.keep_larger(bests[word], values[word], spare, shape.element.bits)
        for best in bests[:count]:
            asm.store_next([best], output)
        asm.add(offset, offset, 4 * count)

    asm.shift_left(offset, shape.element.bytes - 1)
    with asm.repeat(words // len(bests), counter):
        take_words(len(bests))
    if words % len(bests):
        take_words(words % len(bests))

    if overlap := -shape.pixel_bytes % 4:
        # The last channels share a word with some that are already done.
        asm.add(output, output, -overlap)
        asm.add(offset, offset, -overlap)
        take_words(1)
    return asm.finish()
