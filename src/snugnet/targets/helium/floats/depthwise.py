"""Float depthwise convolution, four channels at a time.

For each four channels the constants hold the biases, and then each tap's weights.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.window import Window
from snugnet.ir import Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import FLOAT32, INT32, Pointer
from snugnet.ops.activation import Clamp
from snugnet.targets.helium.assembler import HAS_FLOAT_HELIUM, VECTOR_BYTES, VectorRoutine
from snugnet.targets.helium.floats.common import (
    FLOAT_BYTES,
    LANES,
    clamp_floats,
    clamped,
    float_convolution,
    stretches,
)
from snugnet.targets.kernel import Kernel, RowFrame

_MOST_UNROLLED_TAPS = 9


@dataclass(frozen=True)
class _Shape:
    pixels: int
    taps_y: int
    columns: Window
    inside: range
    """The taps of a row that meet the input."""
    channels: int
    clamp: Clamp

    @property
    def groups(self) -> int:
        return -(-self.channels // LANES)

    @property
    def group_vectors(self) -> int:
        return 1 + self.taps_y * self.columns.size

    @property
    def instructions(self) -> float:
        return 20 + self.pixels * (6 + self.groups * (8 + self.taps_y * (2 + 3 * len(self.inside))))


def offer_float_depthwise(node: Node) -> Kernel | None:
    operator = float_convolution(node)
    if operator is None or not operator.is_depthwise(node):
        return None
    _, _, width, channels = node.inputs[0].shape
    taps_y, columns = operator.rows.size, operator.columns
    calls = [
        (stretch, _Shape(stretch.pixels, taps_y, columns, stretch.taps, channels, operator.clamp))
        for stretch in stretches(columns, width)
    ]

    def write(frame: RowFrame) -> None:
        b, rows, (weights, bias) = frame.builder, frame.tap_table(0), operator.float_filter()
        table = np.column_stack([bias, weights.reshape(channels, -1)]).astype(np.float32)
        table = np.pad(table, ((0, -channels % LANES), (0, 0)))
        constants = b.constant("constants", table.reshape(-1, LANES, table.shape[1]).swapaxes(1, 2))

        with b.serial("row", frame.count) as row:
            for stretch, shape in calls:
                output = frame.output.address((row, stretch.first * channels))
                offset = row * frame.row_pitch(0) + stretch.column * channels
                b.call(_filtering(shape), output, rows.data, constants.data, offset)

    per_row = sum(shape.instructions for _, shape in calls)
    return Kernel("helium", write, lambda rows: rows * per_row)


@lru_cache(maxsize=256)
def _filtering(shape: _Shape) -> Function:
    """The function `(output, rows, constants, offset)`, which reads each row from `offset`."""
    b, window, channels = Builder(), shape.columns, shape.channels
    summary = f"Filter each of {channels} channels on its own, for {shape.pixels} pixels."

    with b.function("filter_floats", summary=summary, natives=[_assemble(shape)]):
        output = b.output("output", FLOAT32, (shape.pixels, channels))
        rows = b.input("rows", Pointer(FLOAT32, readonly=True), (shape.taps_y,))
        constants = b.input("constants", FLOAT32, (shape.groups, shape.group_vectors, LANES))
        offset = b.parameter("offset", INT32)

        with b.grid(x=shape.pixels, channel=channels) as (x, channel):
            group, lane = channel >> 2, channel & (LANES - 1)
            total = b.variable("total", constants[group, 0, lane])
            with b.serial("tap_y", shape.taps_y) as tap_y:
                start = rows[tap_y].advanced(offset)
                with b.serial("tap_x", len(shape.inside)) as tap_x:
                    column = x * window.stride + tap_x * window.dilation
                    pixel = b.view("pixel", start.advanced(column * channels), (channels,))
                    tap = tap_y * window.size + tap_x + (1 + shape.inside.start)
                    b.assign(total, total.value + pixel[channel] * constants[group, tap, lane])
            b.store(output, (x, channel), clamped(total.value, shape.clamp))
    return b.result


def _assemble(shape: _Shape) -> Native:
    asm, window = VectorRoutine(9, 3, HAS_FLOAT_HELIUM), shape.columns
    output, rows, constants, offset, cursor, table, pixels, taps, spare = asm.registers
    total, inputs, weights = asm.vectors
    pixel_bytes = FLOAT_BYTES * shape.channels

    def take_tap() -> None:
        asm.load_vector(inputs, cursor, step=window.dilation * pixel_bytes, bits=32)
        asm.load_vector(weights, constants, step=VECTOR_BYTES, bits=32)
        asm.add_float_product(total, inputs, weights)

    def take_row() -> None:
        asm.load_next([cursor], table)
        asm.add(cursor, cursor, offset)
        asm.add(constants, constants, VECTOR_BYTES * shape.inside.start)
        asm.unroll(len(shape.inside), _MOST_UNROLLED_TAPS, take_tap, spare)
        asm.add(constants, constants, VECTOR_BYTES * (window.size - shape.inside.stop))

    asm.shift_left(offset, 2)
    with asm.repeat(shape.pixels, pixels):
        asm.set(spare, shape.channels)
        with asm.loop_over_lanes(spare, 32):
            asm.load_vector(total, constants, step=VECTOR_BYTES, bits=32)
            asm.move(table, rows)
            asm.unroll(shape.taps_y, max(_MOST_UNROLLED_TAPS // window.size, 1), take_row, taps)
            clamp_floats(asm, [total], shape.clamp, inputs, spare)
            asm.store_vector(total, output, step=VECTOR_BYTES, bits=32)
            asm.add(offset, offset, VECTOR_BYTES)

        covered = VECTOR_BYTES * shape.groups
        asm.add(constants, constants, -covered * shape.group_vectors)
        asm.add(output, output, pixel_bytes - covered)
        asm.add(offset, offset, window.stride * pixel_bytes - covered)
    return asm.finish()
