"""Float convolution and dense layers: three pixels by eight channels, read in place.

For each block of channels the constants hold the biases, and then the weights for each input.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import FLOAT32, INT32, Pointer
from snugnet.ops.accumulate import DotRows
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
from snugnet.targets.sums import start_sums

_BLOCK = 2 * LANES
_LARGEST_TILE = 3
_MOST_UNROLLED = 4
_SLACK = LANES - 1
"""The last block's loads may run this many floats past its weights."""


@dataclass(frozen=True)
class _Tiles:
    count: int
    pixels: int
    pitch: int
    """From one pixel's inputs to the next's."""
    taps_y: int
    row_length: int
    """The weights of one channel for one row."""
    used: range
    """Those of them that meet the input."""
    channels: int
    clamp: Clamp | None
    """Without one, there are no biases, and the output is sums to add to."""

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """How many blocks have how many channels."""
        full, rest = divmod(self.channels, _BLOCK)
        return [(count, size) for count, size in ((full, _BLOCK), (1, rest)) if count and size]

    @property
    def biases(self) -> int:
        return int(self.clamp is not None)

    @property
    def floats_per_channel(self) -> int:
        return self.biases + self.taps_y * self.row_length

    @property
    def instructions(self) -> float:
        per_input = self.pixels + 2 * (1 + self.pixels)
        per_block = 10 + 6 * self.pixels + self.taps_y * (8 + len(self.used) * per_input)
        return 20 + self.count * -(-self.channels // _BLOCK) * per_block


def offer_float_convolution(node: Node) -> Kernel | None:
    operator = float_convolution(node)
    if operator is None or operator.groups(node) > 1:
        return None
    columns, (_, _, width, depth) = operator.columns, node.inputs[0].shape
    if columns.span != columns.size:
        return None
    channels, pitch = node.output.shape[3], columns.stride * depth

    def calls() -> Iterator[tuple[int, int, _Tiles]]:
        """The first output, the first input and the shape of each."""
        for stretch in stretches(columns, width):
            used = range(stretch.taps.start * depth, stretch.taps.stop * depth)
            length, taps_y = columns.size * depth, operator.rows.size
            tile = _Tiles(1, 1, pitch, taps_y, length, used, channels, operator.clamp)
            full, rest = divmod(stretch.pixels, _LARGEST_TILE)
            for skipped, count, pixels in (
                (0, full, _LARGEST_TILE),
                (stretch.pixels - rest, 1, rest),
            ):
                if count and pixels:
                    start = stretch.column * depth + skipped * pitch if used else 0
                    shape = replace(tile, count=count, pixels=pixels)
                    yield (stretch.first + skipped) * channels, start, shape

    def write(frame: RowFrame) -> None:
        b, rows, (weights, bias) = frame.builder, frame.tap_table(0), operator.float_filter()
        table = np.column_stack([bias, weights.reshape(channels, -1)])
        constants = b.constant("constants", np.pad(_in_blocks(table), (0, _SLACK)))
        with b.serial("row", frame.count) as row:
            for first, start, shape in calls():
                output, offset = (
                    frame.output.address((row, first)),
                    row * frame.row_pitch(0) + start,
                )
                b.call(_multiplication(shape), output, rows.data, constants.data, offset)

    per_row = sum(shape.instructions for _, _, shape in calls())
    return Kernel("helium", write, lambda rows: rows * per_row)


def offer_float_dot_rows(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, DotRows) or not node.reads("float32"):
        return None
    channels, _, length = operator.weights.shape
    shape = _Tiles(1, 1, 0, 1, length, range(length), channels, None)

    def write(frame: RowFrame) -> None:
        b, rows = frame.builder, frame.tap_table(0)
        packed = np.concatenate([_in_blocks(row) for row in operator.weights.swapaxes(0, 1)])
        weights = b.constant("weights", np.pad(packed, (0, _SLACK)))
        bias = b.constant("bias", operator.bias)
        first = start_sums(frame, lambda channel: bias[channel])

        with b.serial("row", frame.count) as row:
            start = weights.address((first + row) * (channels * length))
            b.call(_multiplication(shape), frame.output.data, rows.data, start, row * length)

    return Kernel("helium", write, lambda rows: rows * shape.instructions)


def _in_blocks(table: NDArray[np.float32]) -> NDArray[np.float32]:
    blocks = np.split(table, range(_BLOCK, len(table), _BLOCK))
    return np.concatenate([block.T.reshape(-1) for block in blocks], dtype=np.float32)


@lru_cache(maxsize=256)
def _multiplication(shape: _Tiles) -> Function:
    """The function `(output, rows, constants, offset)`, which reads each row from `offset`."""
    b, pixels = Builder(), shape.count * shape.pixels
    summary = f"Filter {pixels} pixels into {shape.channels} channels."

    with b.function("multiply_floats", summary=summary, natives=[_Assembly(shape).native()]):
        output = b.output("output", FLOAT32, (pixels, shape.channels))
        rows = b.input("rows", Pointer(FLOAT32, readonly=True), (shape.taps_y,))
        size = shape.channels * shape.floats_per_channel + _SLACK
        constants, offset = b.input("constants", FLOAT32, (size,)), b.parameter("offset", INT32)

        first = 0
        for count, width in shape.blocks:
            with b.grid(x=pixels, block=count, lane=width) as (x, block, lane):
                start = constants.address((block + first) * (_BLOCK * shape.floats_per_channel))
                table = b.view("table", start, (shape.floats_per_channel, width))
                channel = (block + first) * _BLOCK + lane
                total = b.variable("total", table[0, lane] if shape.clamp else output[x, channel])

                with b.grid(tap_y=shape.taps_y, i=len(shape.used)) as (tap_y, i):
                    start = rows[tap_y].advanced(offset + x * shape.pitch)
                    inputs = b.view("inputs", start, (max(len(shape.used), 1),))
                    tap = tap_y * shape.row_length + i + (shape.used.start + shape.biases)
                    b.assign(total, total.value + inputs[i] * table[tap, lane])
                b.store(output, (x, channel), clamped(total.value, shape.clamp or Clamp()))
            first += count
    return b.result


class _Assembly:
    def __init__(self, shape: _Tiles) -> None:
        self._shape = shape
        self._asm = asm = VectorRoutine(10 + shape.pixels, 2 + 2 * shape.pixels, HAS_FLOAT_HELIUM)
        self._output, self._rows, self._constants, self._offset = asm.registers[:4]
        self._cursor, self._table, self._tiles, self._blocks, self._taps = asm.registers[4:9]
        self._spare, *self._inputs = asm.registers[9:]
        self._weights = asm.vectors[:2]
        self._sums = [asm.vectors[2 + 2 * pixel :][:2] for pixel in range(shape.pixels)]

    def native(self) -> Native:
        asm, shape = self._asm, self._shape
        asm.shift_left(self._offset, 2)
        with asm.repeat(shape.count, self._tiles):
            for count, size in shape.blocks:
                lanes = [min(size - start, LANES) for start in range(0, size, LANES)]
                with asm.repeat(count, self._blocks):
                    self._start(lanes)
                    self._multiply(lanes)
                    self._store(lanes)

            if shape.count > 1:
                self._skip_constants(-shape.channels * shape.floats_per_channel)
                asm.add(self._offset, self._offset, FLOAT_BYTES * shape.pixels * shape.pitch)
                asm.add(
                    self._output, self._output, FLOAT_BYTES * (shape.pixels - 1) * shape.channels
                )
        return asm.finish()

    def _skip_constants(self, floats: int) -> None:
        self._asm.add(self._constants, self._constants, FLOAT_BYTES * floats)

    def _start(self, lanes: list[int]) -> None:
        asm, (first, *others) = self._asm, self._sums
        for at, count in enumerate(lanes):
            if self._shape.biases:
                asm.load_vector(first[at], self._constants, step=FLOAT_BYTES * count, bits=32)
            else:
                self._mask(count)
                asm.load_vector(first[at], self._output, offset=VECTOR_BYTES * at, bits=32)
            for sums in others:
                asm.copy(sums[at], first[at])

    def _multiply(self, lanes: list[int]) -> None:
        asm, shape = self._asm, self._shape

        def take_input() -> None:
            for pixel in range(1, shape.pixels):
                asm.load(self._inputs[pixel], self._cursor, FLOAT_BYTES * pixel * shape.pitch)
            asm.load_next(self._inputs[:1], self._cursor)
            for at, count in enumerate(lanes):
                weights = self._weights[at]
                asm.load_vector(weights, self._constants, step=FLOAT_BYTES * count, bits=32)
                for sums, value in zip(self._sums, self._inputs, strict=True):
                    asm.add_float_product(sums[at], weights, value)

        asm.move(self._table, self._rows)
        with asm.repeat(shape.taps_y, self._taps):
            asm.load_next([self._cursor], self._table)
            asm.add(self._cursor, self._cursor, self._offset)
            self._skip_constants(sum(lanes) * shape.used.start)
            asm.unroll(len(shape.used), _MOST_UNROLLED, take_input)
            self._skip_constants(sum(lanes) * (shape.row_length - shape.used.stop))

    def _store(self, lanes: list[int]) -> None:
        asm, shape = self._asm, self._shape
        values = [value for sums in self._sums for value in sums[: len(lanes)]]
        clamp_floats(asm, values, shape.clamp or Clamp(), self._weights[0], self._spare)

        for pixel, sums in enumerate(self._sums):
            asm.add(self._cursor, self._output, FLOAT_BYTES * pixel * shape.channels)
            for at, count in enumerate(lanes):
                self._mask(count)
                asm.store_vector(sums[at], self._cursor, offset=VECTOR_BYTES * at, bits=32)
        asm.add(self._output, self._output, FLOAT_BYTES * sum(lanes))

    def _mask(self, lanes: int) -> None:
        if lanes < LANES:
            self._asm.select_lanes(lanes, 32, self._spare)
            self._asm.masked(1)
