"""Int8 pooling: over windows, and over whole rows into sums."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr, structural_equal
from snugnet.ir.expr import const, maximum, minimum, select, var
from snugnet.ir.function import Function, Native
from snugnet.ir.intrinsics import high_product
from snugnet.ir.types import INT8, INT32, Pointer
from snugnet.ops.accumulate import FoldRows
from snugnet.ops.fixed_point import INT32_MAX
from snugnet.ops.pooling import AveragePool, MaxPool
from snugnet.targets.helium.assembler import VECTOR_BYTES, Bits, VectorRoutine
from snugnet.targets.helium.requantize import QUAD, clamp_bytes
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.sums import start_sums
from snugnet.targets.tiling import tile_runs

_MOST_UNROLLED = 8
_MOST_TAPS = 2000
"""Up to here, a rounded product with the reciprocal is the rounded quotient."""
_INSTRUCTIONS_PER_CALL = 25

_Combination = Literal["add", "max"]


def _combined(combination: _Combination, total: Expr, value: Expr) -> Expr:
    return total + value if combination == "add" else maximum(total, value)


def offer_fold_rows(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, FoldRows) or not node.reads("int8"):
        return None
    combination = _combination_of(operator)
    if combination is None:
        return None
    _, _, width, channels = node.inputs[0].shape

    def write(frame: RowFrame) -> None:
        b = frame.builder
        start_sums(frame, lambda _: const(operator.initial, INT32))
        with b.serial("row", frame.count) as row:
            fold = _folding(combination, width, channels)
            b.call(fold, frame.output.data, frame.row_pointer(0, 0, row))

    per_row = _INSTRUCTIONS_PER_CALL + -(-channels // QUAD) * (5 + 2.5 * width)
    return Kernel("helium", write, lambda rows: rows * per_row)


def _combination_of(fold: FoldRows) -> _Combination | None:
    total, value = var("total"), var("value")
    known: tuple[_Combination, ...] = ("add", "max")
    result = fold.combine(total, value)
    return next((c for c in known if structural_equal(result, _combined(c, total, value))), None)


@lru_cache(maxsize=64)
def _folding(combination: _Combination, width: int, channels: int) -> Function:
    asm = VectorRoutine(registers=4, vectors=2)
    (sums, row, cursor, counter), (total, value) = asm.registers, asm.vectors

    def take_column() -> None:
        asm.load_vector(value, cursor, step=channels, lanes=32)
        asm.apply(combination, total, total, value)

    asm.set(counter, channels)
    with asm.loop_over_lanes(counter, 32):
        asm.load_vector(total, sums, bits=32)
        asm.move(cursor, row)
        asm.unroll(width, _MOST_UNROLLED, take_column, counter)
        asm.store_vector(total, sums, step=VECTOR_BYTES, bits=32)
        asm.add(row, row, QUAD)

    b, summary = Builder(), f"Fold {width} pixels into {channels} totals."
    with b.function("fold_row", summary=summary, natives=[asm.finish()]):
        totals = b.output("totals", INT32, (channels,))
        pixels = b.input("pixels", INT8, (width, channels))
        with b.grid(x=width, channel=channels) as (x, channel):
            folded = _combined(combination, totals[channel], pixels[x, channel].cast(INT32))
            b.store(totals, channel, folded)
    return b.result


@dataclass(frozen=True)
class _Windows:
    """Neighbouring windows with as many columns inside the input."""

    combination: _Combination
    count: int
    stride: int
    taps_y: int
    taps_x: int
    channels: int
    low: int
    high: int

    @property
    def averages(self) -> bool:
        return self.combination == "add"

    @property
    def bits(self) -> Bits:
        return 32 if self.averages else 8

    @property
    def lanes(self) -> int:
        return 8 * VECTOR_BYTES // self.bits

    @property
    def instructions(self) -> float:
        per_vector = 6 + self.taps_y * (4 + 2 * self.taps_x)
        return _INSTRUCTIONS_PER_CALL + self.count * (
            6 + -(-self.channels // self.lanes) * per_vector
        )


def offer_pool(node: Node) -> Kernel | None:
    pool = node.operator
    if not isinstance(pool, MaxPool | AveragePool) or not node.reads("int8"):
        return None
    if node.output.quantization is None or pool.columns.dilation > 1:
        return None
    if pool.rows.size * pool.columns.size > _MOST_TAPS:
        return None

    _, _, width, channels = node.inputs[0].shape
    combination: _Combination = "max" if isinstance(pool, MaxPool) else "add"
    bounds, runs = pool.clamp.stored_bounds(node.output), tile_runs(pool.columns, width, 1)
    inside = [sum(column is not None for column in run.columns[0]) for run in runs]
    if min(inside) == 0:
        return None
    shapes = [
        _Windows(
            combination, run.repeats, pool.columns.stride, pool.rows.size, n, channels, *bounds
        )
        for run, n in zip(runs, inside, strict=True)
    ]

    def write(frame: RowFrame) -> None:
        b, rows = frame.builder, frame.tap_table(0)
        with b.serial("row", frame.count) as row:
            for run, shape in zip(runs, shapes, strict=True):
                output = frame.output.address((row, run.first * channels))
                arguments = [output, rows.data, row * frame.row_pitch(0) + run.origin * channels]
                if shape.averages:
                    arguments.append(_reciprocal(frame.rows_inside[0] * shape.taps_x))
                b.call(_pooling(shape), *arguments)

    per_row = sum(shape.instructions for shape in shapes)
    return Kernel("helium", write, lambda rows: rows * per_row)


def _reciprocal(taps: Expr) -> Expr:
    """A little over 2**31 / taps, so that ties round away from zero."""
    return select(taps > 1, INT32_MAX / maximum(taps, 2) + 2, INT32_MAX)


@lru_cache(maxsize=64)
def _pooling(shape: _Windows) -> Function:
    """The function `(output, rows, offset)`. An average also takes the reciprocal of its taps."""
    b, channels = Builder(), shape.channels
    summary = f"Pool {shape.count} windows of {shape.taps_y}x{shape.taps_x} pixels."
    with b.function("pool", summary=summary, natives=[_assemble_pooling(shape)]):
        output = b.output("output", INT8, (shape.count, channels))
        rows = b.input("rows", Pointer(INT8, readonly=True), (shape.taps_y,))
        offset = b.parameter("offset", INT32)
        reciprocal = b.parameter("reciprocal", INT32) if shape.averages else None

        with b.grid(x=shape.count, channel=channels) as (x, channel):
            total = b.variable("total", 0 if shape.averages else -128, INT32)
            with b.grid(tap_y=shape.taps_y, tap_x=shape.taps_x) as (tap_y, tap_x):
                start = rows[tap_y].advanced(offset + x * (shape.stride * channels))
                value = b.view("window", start, (shape.taps_x, channels))[tap_x, channel]
                b.assign(total, _combined(shape.combination, total.value, value.cast(INT32)))
            result = (
                total.value if reciprocal is None else high_product(total.value * 2, reciprocal)
            )
            b.store(output, (x, channel), minimum(maximum(result, shape.low), shape.high))
    return b.result


def _assemble_pooling(shape: _Windows) -> Native:
    asm = VectorRoutine(registers=9, vectors=2)
    output, rows, offset, reciprocal, cursor, table, pixels, taps, counter = asm.registers
    total, value = asm.vectors

    def take_column() -> None:
        asm.load_vector(value, cursor, step=shape.channels, lanes=shape.bits)
        asm.apply(shape.combination, total, total, value, shape.bits)

    def take_row() -> None:
        asm.load_next([cursor], table)
        asm.add(cursor, cursor, offset)
        asm.unroll(shape.taps_x, _MOST_UNROLLED, take_column, counter)

    with asm.repeat(shape.count, pixels):
        asm.set(counter, shape.channels)
        with asm.loop_over_lanes(counter, shape.bits):
            asm.fill_bytes(total, 0 if shape.averages else -128)
            asm.move(table, rows)
            asm.unroll(shape.taps_y, max(_MOST_UNROLLED // shape.taps_x, 1), take_row, taps)
            if shape.averages:
                asm.apply("qrdmulh", total, total, reciprocal)
            clamp_bytes(asm, total, shape.low, shape.high, value)
            asm.store_vector(total, output, step=shape.lanes, lanes=shape.bits)
            asm.add(offset, offset, shape.lanes)

        beyond = -shape.channels % shape.lanes
        asm.add(output, output, -beyond)
        asm.add(offset, offset, (shape.stride - 1) * shape.channels - beyond)
    return asm.finish()
