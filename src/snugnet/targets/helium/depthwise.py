"""Int8 depthwise convolution, eight channels at a time.

Inputs and weights are widened as they are loaded, and VMULL gives the even and the odd channels'
products. For each eight channels the constants hold the biases of both halves, the weights, and the
scaling of both halves. Where eight do not divide the channels, the first two groups overlap.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.expr import maximum, select
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, UINT32, Pointer
from snugnet.ops.convolution import Convolution
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.cortex_m.assembler import Register
from snugnet.targets.depthwise_shape import DepthwiseShape
from snugnet.targets.helium.assembler import HALVES, REACH, VECTOR_BYTES, VectorRoutine
from snugnet.targets.helium.requantize import QUAD, Requantizer, as_words, choose_requantizer
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.tiling import TileRun, tile_runs

GROUP = 2 * QUAD
_ROWS_IN_REGISTERS = 3
_MOST_TAPS = 100
"""A loop's body may take 4 KB, and a tap up to 36 bytes."""
_MOST_UNROLLED_TAPS = 600
"""Over all of a row's edge cases."""
_INSTRUCTIONS_PER_TAP, _INSTRUCTIONS_PER_GROUP = 6, 18


class _Shape(DepthwiseShape[Requantizer]):
    @property
    def groups(self) -> int:
        return -(-self.channels // GROUP)

    @property
    def overlap(self) -> int:
        return -self.channels % GROUP

    @property
    def group_words(self) -> int:
        return GROUP + 2 * self.taps + 2 * self.requantizer.words


def offer_depthwise(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, Convolution) or not operator.is_depthwise(node):
        return None
    _, _, width, channels = node.inputs[0].shape
    if not operator.multiplies_bytes(node) or operator.has_packed_weights or channels < GROUP:
        return None

    constants = operator.integer_filter(node)
    requantizer = choose_requantizer(constants)
    if requantizer is None:
        return None

    zero_point = constants.input_zero_point
    shape = _Shape(operator.rows.size, operator.columns, width, channels, zero_point, requantizer)
    runs = tile_runs(shape.columns, width, 1)
    if shape.taps > _MOST_TAPS or shape.taps * len(runs) > _MOST_UNROLLED_TAPS:
        return None

    def write(frame: RowFrame) -> None:
        b, rows = frame.builder, frame.tap_table(0)
        packed = b.constant("constants", _pack_constants(shape, constants))
        with b.serial("row", frame.count) as row:
            output, offset = frame.output.address((row, 0)), row * frame.row_pitch(0)
            b.call(_row_function(shape), output, rows.data, packed.data, offset)

    per_group = _INSTRUCTIONS_PER_TAP * shape.taps + _INSTRUCTIONS_PER_GROUP
    per_row = node.output.shape[2] * shape.groups * per_group
    return Kernel("helium", write, lambda rows: rows * per_row)


def _pack_constants(shape: _Shape, constants: IntegerFilter) -> NDArray[np.int32]:
    starts = np.maximum(GROUP * np.arange(shape.groups) - shape.overlap, 0)
    channels = starts[:, None] + np.arange(GROUP)
    halves = (channels[:, 0::2], channels[:, 1::2])
    weights = constants.weights.reshape(shape.channels, -1)[channels].swapaxes(1, 2)
    return np.hstack(
        [
            *(constants.folded_bias()[half].astype(np.int32) for half in halves),
            as_words(weights.reshape(shape.groups, -1)),
            *(shape.requantizer.pack(constants, half) for half in halves),
        ]
    )


@lru_cache(maxsize=256)
def _row_function(shape: _Shape) -> Function:
    """The function `(output, rows, constants, offset)`, which reads each row from `offset`."""
    b, window, channels = Builder(), shape.columns, shape.channels
    width = window.output_extent(shape.input_width)
    summary = f"One row of a {shape.taps_y}x{window.size} depthwise filter on {channels} channels."

    with b.function("filter_row", summary=summary, natives=[_Assembly(shape).native()]):
        output = b.output("output", INT8, (width, channels))
        rows = b.input("rows", Pointer(INT8, readonly=True), (shape.taps_y,))
        constants = b.input("constants", INT32, (shape.groups, shape.group_words))
        offset = b.parameter("offset", INT32)

        with b.grid(x=width, group=shape.groups, lane=QUAD, half=2) as (x, group, lane, half):
            words = b.view("words", constants.address((group, 0)), (shape.group_words,))
            weights = b.view("weights", words.address(GROUP), (shape.taps, GROUP), INT8)
            within = lane * 2 + half
            channel = b.bind("channel", maximum(group * GROUP - shape.overlap, 0) + within)
            total = b.variable("total", words[half * QUAD + lane], UINT32)

            with b.grid(tap_y=shape.taps_y, tap_x=window.size) as (tap_y, tap_x):
                row = b.view("row", rows[tap_y].advanced(offset), (shape.input_width, channels))
                column = b.bind(
                    "column", x * window.stride + tap_x * window.dilation - window.before
                )
                is_inside = (column >= 0) & (column < shape.input_width)
                value = select(is_inside, row[column, channel], shape.padding).cast(INT32)
                weight = weights[tap_y * window.size + tap_x, within].cast(INT32)
                b.assign(total, total.value + (value * weight).cast(UINT32))

            scaling = words.address(half * shape.requantizer.words + (GROUP + 2 * shape.taps))
            b.store(output, (x, channel), shape.requantizer.define(b, total.value, scaling, lane))
    return b.result


class _Assembly:
    def __init__(self, shape: _Shape) -> None:
        self._shape = shape
        self._asm = asm = VectorRoutine(registers=11, vectors=6)
        self._output, self._table, self._constants, self._offset, self._spare = asm.registers[:5]
        self._pixels, self._zero_point, self._step = asm.registers[8:]
        self._sums, self._spares = asm.vectors[:2], asm.vectors[2:4]
        self._product, self._padding = asm.vectors[4:]

        # A few rows keep their pointers in registers. More are fetched from the table in turn.
        self._is_resident = shape.taps_y <= _ROWS_IN_REGISTERS
        self._cursors = asm.registers[5:][: shape.taps_y] if self._is_resident else [self._offset]

    def native(self) -> Native:
        asm, shape = self._asm, self._shape
        asm.set(self._zero_point, shape.requantizer.narrowing.zero_point & 0xFFFF)
        if shape.columns.is_padded:
            asm.set(self._spare, (shape.padding & 0xFFFF) * 0x10001)
            asm.broadcast(self._padding, self._spare)
        if self._is_resident:
            for tap, cursor in enumerate(self._cursors):
                asm.load(cursor, self._table, 4 * tap)
                asm.add(cursor, cursor, self._offset)

        column = 0
        for run in tile_runs(shape.columns, shape.input_width, 1):
            anchor = self._anchor(run)
            self._advance((run.origin + anchor - column) * shape.channels)
            self._run(run, anchor)
            column = run.origin + anchor + run.repeats * shape.columns.stride
        return asm.finish()

    def _anchor(self, run: TileRun) -> int:
        """The column that the cursors point at: the last, unless the first is then out of reach."""
        inside = [column for column in run.columns[0] if column is not None] or [0]
        reaches_all = inside[-1] * self._shape.channels <= REACH
        return inside[-1] if reaches_all else inside[len(inside) // 2]

    def _run(self, run: TileRun, anchor: int) -> None:
        asm, shape = self._asm, self._shape
        offsets = [None if x is None else (x - anchor) * shape.channels for x in run.columns[0]]
        with asm.repeat(run.repeats, self._pixels):
            if shape.overlap:
                asm.set(self._step, GROUP - shape.overlap)
            with asm.loop(shape.groups):
                self._group(offsets)
            asm.add(self._constants, self._constants, -4 * shape.groups * shape.group_words)
            self._advance((shape.columns.stride - 1) * shape.channels)

    def _group(self, offsets: list[int | None]) -> None:
        asm, shape = self._asm, self._shape
        is_advanced_by_loads = self._is_resident and offsets[-1] == 0 and not shape.overlap
        for total in self._sums:
            asm.load_vector(total, self._constants, step=VECTOR_BYTES, bits=32)

        for tap_y in range(shape.taps_y):
            cursor = self._row(tap_y)
            for offset in offsets:
                self._tap(cursor, offset, GROUP if is_advanced_by_loads and offset == 0 else 0)

        for total in self._sums:
            shape.requantizer.scale(asm, [total], self._constants, self._spares)
        shape.requantizer.narrowing.assemble(asm, self._sums, self._zero_point, self._product)
        asm.store_vector(self._sums[0], self._output, step=0 if shape.overlap else GROUP, lanes=16)

        if shape.overlap:
            asm.add(self._output, self._output, self._step)
            self._advance(self._step)
            asm.set(self._step, GROUP)
        elif not is_advanced_by_loads:
            self._advance(GROUP)

    def _row(self, tap_y: int) -> Register:
        if self._is_resident:
            return self._cursors[tap_y]
        row = self._asm.registers[5]
        self._asm.load(row, self._table, 4 * tap_y)
        self._asm.add(row, row, self._offset)
        return row

    def _tap(self, cursor: Register, offset: int | None, step: int) -> None:
        asm, (inputs, weights) = self._asm, self._spares
        if offset is None:
            inputs = self._padding
        elif abs(offset) <= REACH:
            asm.load_vector(inputs, cursor, offset=offset, step=step, lanes=16)
        else:
            asm.add(self._spare, cursor, offset)
            asm.load_vector(inputs, self._spare, lanes=16)

        asm.load_vector(weights, self._constants, step=GROUP, lanes=16)
        for total, half in zip(self._sums, HALVES, strict=True):
            asm.multiply_widening(self._product, inputs, weights, half)
            asm.apply("add", total, total, self._product)

    def _advance(self, distance: int | Register) -> None:
        for cursor in self._cursors:
            self._asm.add(cursor, cursor, distance)
