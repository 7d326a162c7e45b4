"""The inner loops of int8 convolution: one or two pixels by four channels, in VMLADAV.

Its sums must lie in even registers, and the tile takes all eight. A pixel's inputs are cut into
chunks of a vector. The first may be shorter, and is masked, so that weights need no padding.
For each four channels the constants hold each chunk's weights, then the biases and the scaling.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, UINT32
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.cortex_m.assembler import SP
from snugnet.targets.helium.assembler import REACH, VECTOR_BYTES, Vector, VectorRoutine
from snugnet.targets.helium.requantize import QUAD, Requantizer, as_words

SLACK_WORDS = VECTOR_BYTES // 4
"""The load of a short chunk's weights may run this far past them."""

_RESIDENT_VECTORS = 4
_MOST_UNROLLED_CHUNKS = 8
_INSTRUCTIONS_PER_CALL = 20


@dataclass(frozen=True)
class Matmul:
    pixels: int
    """In a tile."""
    pitch: int
    """From one pixel's inputs to the next's."""
    depth: int
    channels: int
    requantizer: Requantizer | None
    """Without one, there are no biases either, and the output is sums to add to."""

    @property
    def chunks(self) -> int:
        return -(-self.depth // VECTOR_BYTES)

    @property
    def first_chunk(self) -> int:
        return self.depth - VECTOR_BYTES * (self.chunks - 1)

    @property
    def groups(self) -> list[tuple[int, int]]:
        """How many groups have how many channels."""
        full, rest = divmod(self.channels, QUAD)
        return [(count, lanes) for count, lanes in ((full, QUAD), (1, rest)) if count and lanes]

    def weight_words(self, lanes: int) -> int:
        return -(-lanes * self.depth // 4)

    def group_words(self, lanes: int) -> int:
        return self.weight_words(lanes) + (QUAD + self.requantizer.words if self.requantizer else 0)

    @property
    def words(self) -> int:
        return sum(count * self.group_words(lanes) for count, lanes in self.groups)

    def instructions(self, tiles: int) -> float:
        ending = 6 + self.pixels * (4 + (self.requantizer.instructions if self.requantizer else 0))
        per_chunk = self.channels * (1 + self.pixels) + self.channels / QUAD * self.pixels
        per_tile = 10 + self.chunks * per_chunk + -(-self.channels // QUAD) * ending
        return _INSTRUCTIONS_PER_CALL + tiles * per_tile if tiles else 0


def pack_constants(
    shape: Matmul, weights: NDArray[np.int8], constants: IntegerFilter | None = None
) -> NDArray[np.int32]:
    """The weights are [channel, depth]."""
    parts, start = [], 0
    for count, lanes in shape.groups:
        block = weights[start : start + count * lanes].reshape(count, lanes, -1)
        first, rest = np.split(block, [shape.first_chunk], axis=2)
        rest = rest.reshape(count, lanes, shape.chunks - 1, VECTOR_BYTES).swapaxes(1, 2)
        words = [as_words(np.hstack([p.reshape(count, p.size // count) for p in (first, rest)]))]

        if shape.requantizer and constants:
            channels = np.arange(start, start + count * QUAD).reshape(count, QUAD)
            channels = np.minimum(channels, shape.channels - 1)
            words.append(constants.folded_bias()[channels].astype(np.int32))
            words.append(shape.requantizer.pack(constants, channels))
        parts.append(np.hstack(words).reshape(-1))
        start += count * lanes
    return np.concatenate(parts)


@lru_cache(maxsize=256)
def multiplication(shape: Matmul) -> Function:
    """The function `(tiles, inputs, constants, output)`, for at least one tile."""
    b, requantizer = Builder(), shape.requantizer
    summary = f"Multiply {shape.depth} inputs by {shape.channels} channels, for each pixel."

    with b.function("multiply", summary=summary, natives=[_Assembly(shape).native()]):
        pixels = b.parameter("tiles", INT32) * shape.pixels
        inputs = b.input("inputs", INT8, ((pixels - 1) * shape.pitch + shape.depth,))
        constants = b.input("constants", INT32, (shape.words + SLACK_WORDS * (not requantizer),))
        output = b.output("output", INT8 if requantizer else INT32, (pixels, shape.channels))

        with b.serial("pixel", pixels) as pixel:
            values = b.view("values", inputs.address(pixel * shape.pitch), (shape.depth,))
            results = b.view("results", output.address((pixel, 0)), (shape.channels,))
            first = 0
            for count, lanes in shape.groups:
                with b.grid(group=count, lane=lanes) as (group, lane):
                    start = constants.address((group + first) * shape.group_words(QUAD))
                    words = b.view("words", start, (shape.group_words(lanes),))
                    channel, at = (group + first) * QUAD + lane, shape.weight_words(lanes)
                    total = _define_sum(b, shape, values, words, lanes, lane)
                    if requantizer:
                        total += words[at + lane].cast(UINT32)
                        total = requantizer.define(b, total, words.address(at + QUAD), lane)
                    else:
                        total += results[channel].cast(UINT32)
                    b.store(results, channel, total)
                first += count
    return b.result


def _define_sum(
    b: Builder, shape: Matmul, values: Buffer, words: Buffer, lanes: int, lane: Expr
) -> Expr:
    weights = b.view("weights", words.data, (lanes * shape.depth,), INT8)
    total, first = b.variable("total", 0, UINT32), shape.first_chunk

    def add(value: Expr, weight: Expr) -> None:
        b.assign(total, total.value + (value.cast(INT32) * weight.cast(INT32)).cast(UINT32))

    with b.serial("i", first) as i:
        add(values[i], weights[lane * first + i])
    if shape.chunks > 1:
        with b.grid(chunk=shape.chunks - 1, i=VECTOR_BYTES) as (chunk, i):
            at = (chunk * lanes + lane) * VECTOR_BYTES + i + lanes * first
            add(values[chunk * VECTOR_BYTES + i + first], weights[at])
    return total.value


class _Assembly:
    """The first chunks of a tile's inputs stay in registers for all channels."""

    def __init__(self, shape: Matmul) -> None:
        self._shape = shape
        self._asm = asm = VectorRoutine(registers=14, vectors=8)
        even = [register for register in asm.registers if register.number % 2 == 0]
        odd = [register for register in asm.registers if register.number % 2]
        self._sums = [even[:QUAD], even[QUAD:]][: shape.pixels]
        first, self._constants, self._output, second, self._groups, self._counter = odd
        self._cursors = [first, second][: shape.pixels]
        self._spare = even[0]

        self._resident = min(shape.chunks, _RESIDENT_VECTORS // shape.pixels)
        self._streamed = shape.chunks - self._resident
        self._is_unrolled = self._streamed <= _MOST_UNROLLED_CHUNKS
        self._values, self._spares = asm.vectors[4:6], asm.vectors[6:8]

    def native(self) -> Native:
        asm, shape, tiles = self._asm, self._shape, self._asm.slot()
        count, _, constants, output = asm.registers[:4]
        asm.store(count, SP, tiles)
        asm.move(self._output, output)
        asm.move(self._constants, constants)
        if self._is_unrolled and shape.requantizer:
            asm.set(self._counter, shape.requantizer.narrowing.zero_point & 0xFFFF)

        with asm.repeat_while("ne"):
            loaded = self._load_resident_inputs()
            for count_of_groups, lanes in shape.groups:
                with asm.repeat(count_of_groups, self._groups):
                    self._multiply(lanes)
                    self._finish(lanes)

            asm.add(self._constants, self._constants, -4 * shape.words)
            asm.add(self._cursors[0], self._cursors[0], shape.pixels * shape.pitch - loaded)
            asm.add(self._output, self._output, (shape.pixels - 1) * shape.channels)
            asm.load(self._spare, SP, tiles)
            asm.count_down(self._spare)
            asm.store(self._spare, SP, tiles)
        return asm.finish()

    def _resident_inputs(self, chunk: int) -> list[Vector]:
        return self._asm.vectors[chunk * self._shape.pixels :][: self._shape.pixels]

    def _chunk_size(self, chunk: int) -> int:
        return VECTOR_BYTES if chunk else self._shape.first_chunk

    def _load_resident_inputs(self) -> int:
        """Returns how far the cursors have moved."""
        asm, shape = self._asm, self._shape
        if shape.pixels > 1:
            asm.add(self._cursors[1], self._cursors[0], shape.pitch)
        if shape.first_chunk < VECTOR_BYTES:
            asm.select_lanes(shape.first_chunk, 8, self._spare)
            asm.masked(shape.pixels)

        for chunk in range(self._resident):
            for vector, cursor in zip(self._resident_inputs(chunk), self._cursors, strict=True):
                asm.load_vector(vector, cursor, step=self._chunk_size(chunk))
        return sum(map(self._chunk_size, range(self._resident)))

    def _multiply(self, lanes: int) -> None:
        asm, streamed = self._asm, self._spares[: self._shape.pixels]

        def add_products(inputs: list[Vector], size: int, accumulate: bool) -> None:
            for lane in range(lanes):
                weights = self._values[lane % 2]
                asm.load_vector(weights, self._constants, step=size)
                for vector, sums in zip(inputs, self._sums, strict=True):
                    asm.dot_bytes(sums[lane], vector, weights, accumulate=accumulate)

        def stream(offset: int = 0, step: int = 0) -> None:
            for vector, cursor in zip(streamed, self._cursors, strict=True):
                asm.load_vector(vector, cursor, offset=offset, step=step)
            add_products(streamed, VECTOR_BYTES, accumulate=True)

        for chunk in range(self._resident):
            add_products(self._resident_inputs(chunk), self._chunk_size(chunk), chunk > 0)

        if self._is_unrolled:
            for chunk in range(self._streamed):
                stream(offset=chunk * VECTOR_BYTES)
        else:
            asm.unroll(
                self._streamed,
                _MOST_UNROLLED_CHUNKS,
                lambda: stream(step=VECTOR_BYTES),
                self._counter,
            )
            for cursor in self._cursors:
                asm.add(cursor, cursor, -VECTOR_BYTES * self._streamed)
        asm.add(self._constants, self._constants, -lanes * self._shape.depth % 4)

    def _finish(self, lanes: int) -> None:
        asm, requantizer = self._asm, self._shape.requantizer
        values, spare = self._values[: self._shape.pixels], self._spares[0]
        for value, sums in zip(values, self._sums, strict=True):
            asm.set_words(value, 0, sums[0], sums[2])
            if lanes > 1:
                asm.set_words(value, 1, sums[1], sums[3])
        if lanes < QUAD:
            asm.select_lanes(lanes, 32, self._spare)

        if requantizer is None:
            self._mask(lanes)
            asm.load_vector(spare, self._output, bits=32)
            asm.apply("add", values[0], values[0], spare)
            self._mask(lanes)
            asm.store_vector(values[0], self._output, step=4 * lanes, bits=32)
            return

        asm.load_vector(spare, self._constants, step=VECTOR_BYTES, bits=32)
        for value in values:
            asm.apply("add", value, value, spare)
        requantizer.scale(asm, values, self._constants, self._spares)
        if not self._is_unrolled:
            asm.set(self._counter, requantizer.narrowing.zero_point & 0xFFFF)
        requantizer.narrowing.assemble(asm, values, self._counter, spare)
        self._store(values[0], lanes)

    def _store(self, results: Vector, lanes: int) -> None:
        asm, output = self._asm, self._output
        self._mask(lanes)
        asm.store_vector(results, output, step=lanes, lanes=32)
        if self._shape.pixels == 1:
            return

        asm.swap_halves(results)
        offset = self._shape.channels - lanes
        if offset > REACH:
            asm.add(self._spare, output, offset)
            output, offset = self._spare, 0
        self._mask(lanes)
        asm.store_vector(results, output, offset=offset, lanes=32)

    def _mask(self, lanes: int) -> None:
        if lanes < QUAD:
            self._asm.masked(1)
