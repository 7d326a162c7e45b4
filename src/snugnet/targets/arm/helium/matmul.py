"""The inner loops of int8 convolution: one or two pixels by four channels, in VMLADAV.

The accumulators must lie in even registers, and the tile takes all eight. A pixel's inputs are
cut into chunks of a vector. The first may be shorter, and is masked, so weights need no padding.
For each four channels the constants hold each chunk's weights, then the biases and the scaling.

Weights with zero points have those before the biases, and each pixel's sum of inputs waits on the
stack. Int4 weights of two neighbouring channels share their bytes.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, select
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, UINT32
from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.numerics.stored_weights import nibble_of, pack_nibbles
from snugnet.support.text import counted
from snugnet.targets.arm.assembler import SP
from snugnet.targets.arm.helium.assembler import (
    MOST_TRIPS_IN_A_HALF,
    REACH,
    VECTOR_BYTES,
    Bits,
    Vector,
    VectorRoutine,
)
from snugnet.targets.arm.helium.requantize import QUAD, HeliumRequantizer, as_words

SLACK_WORDS = VECTOR_BYTES // 4
"""The load of a short chunk's weights may run this far past them."""

_RESIDENT_VECTORS = 4
_MOST_UNROLLED_CHUNKS = 8
_INSTRUCTIONS_PER_CALL = 20


@dataclass(frozen=True)
class DotTile:
    pixels: int
    """The pixels in a tile."""
    pitch: int
    """The bytes from one pixel's inputs to the next's."""
    depth: int
    channels: int
    requantizer: HeliumRequantizer | None
    """Without a requantizer the output holds accumulators."""
    gives_sums: bool = False
    """Those accumulators start from biases. Otherwise the products are added to the output."""
    has_zero_points: bool = False
    has_nibbles: bool = False
    skipped_channels: int = 0
    """Other groups' results, which lie between those of two pixels."""
    has_one_scale: bool = False
    """The scaling comes once, before all else. Only a lone pixel has a register to point at it."""
    has_weights_apart: bool = False
    """They are an array of their own, which layers can share. That takes such a register too."""

    @property
    def layer_words(self) -> int:
        return self.requantizer.words if self.requantizer and self.has_one_scale else 0

    @property
    def output_pitch(self) -> int:
        return self.channels + self.skipped_channels

    @property
    def has_biases(self) -> bool:
        return self.gives_sums or self.requantizer is not None

    @property
    def output_bytes(self) -> int:
        return 1 if self.requantizer else 4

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
        loops, last = divmod(full, MOST_TRIPS_IN_A_HALF)
        kinds = [*[(MOST_TRIPS_IN_A_HALF, QUAD)] * loops, (last, QUAD), (1, rest)]
        return [(count, lanes) for count, lanes in kinds if count and lanes]

    def weight_rows(self, lanes: int) -> int:
        """The bytes that so many channels' weights take for one input."""
        return -(-lanes // 2) if self.has_nibbles else lanes

    def weight_words(self, lanes: int) -> int:
        return -(-self.weight_rows(lanes) * self.depth // 4)

    def group_words(self, lanes: int) -> int:
        scaling = self.requantizer.words - self.layer_words if self.requantizer else 0
        weights = 0 if self.has_weights_apart else self.weight_words(lanes)
        return weights + self.has_zero_points + QUAD * self.has_biases + scaling

    @property
    def all_weight_words(self) -> int:
        return sum(count * self.weight_words(lanes) for count, lanes in self.groups)

    @property
    def words(self) -> int:
        return sum(count * self.group_words(lanes) for count, lanes in self.groups)

    def instructions(self, tiles: int) -> float:
        ending = 6 + self.pixels * (4 + (self.requantizer.instructions if self.requantizer else 0))
        per_chunk = self.channels * (1 + self.pixels) + self.channels / QUAD * self.pixels
        if self.has_zero_points:
            ending, per_chunk = ending + 2 + self.pixels, per_chunk + 2 * self.pixels
        if self.has_nibbles:
            ending, per_chunk = ending + 2 * self.pixels, per_chunk + self.channels / 2
        per_tile = 10 + self.chunks * per_chunk + -(-self.channels // QUAD) * ending
        return _INSTRUCTIONS_PER_CALL + tiles * per_tile if tiles else 0


def pack_constants(
    shape: DotTile,
    weights: NDArray[np.int8],
    constants: IntegerFilter | None = None,
    first_channel: int = 0,
) -> dict[str, NDArray[np.int32]]:
    """The weights are [channel, depth], and are those of the constants from `first_channel` on."""
    parts, apart, start = [], [], 0
    if constants and shape.requantizer and shape.has_one_scale:
        parts.append(shape.requantizer.pack(constants, np.zeros((1, QUAD), np.intp))[0])
    for count, lanes in shape.groups:
        block = weights[start : start + count * lanes].reshape(count, lanes, -1)
        if shape.has_nibbles:
            block = np.pad(block, ((0, 0), (0, lanes % 2), (0, 0)))
            block = pack_nibbles(block[:, 0::2], block[:, 1::2])
        first, rest = np.split(block, [shape.first_chunk], axis=2)
        rest = rest.reshape(*block.shape[:2], shape.chunks - 1, VECTOR_BYTES).swapaxes(1, 2)
        words = [as_words(np.hstack([p.reshape(count, p.size // count) for p in (first, rest)]))]
        if shape.has_weights_apart:
            apart.append(words.pop().ravel())

        if constants:
            channels = np.arange(start, start + count * QUAD).reshape(count, QUAD)
            channels = np.minimum(channels, shape.channels - 1) + first_channel
            if shape.has_zero_points:
                assert constants.weight_zero_points is not None
                words.append(as_words(constants.weight_zero_points[channels]))
            words.append(constants.folded_bias()[channels].astype(np.int32))
            if shape.requantizer and not shape.has_one_scale:
                words.append(shape.requantizer.pack(constants, channels))
        parts.append(np.hstack(words).reshape(-1))
        start += count * lanes
    packed = {"constants": np.concatenate(parts)}
    if apart:
        packed["weights"] = np.pad(np.concatenate(apart), (0, SLACK_WORDS))
    return packed


@lru_cache(maxsize=256)
def multiplication(shape: DotTile) -> Function:
    """The function `(tiles, inputs, constants, output)`, and then any weights that lie apart."""
    b, requantizer = Builder(), shape.requantizer
    summary = (
        f"GEMM: {'requantized outputs' if requantizer else 'accumulators'} for {shape.channels} "
        f"channels from {shape.depth} inputs, in tiles of {counted(shape.pixels, 'pixel')}."
    )

    with b.function("matmul_tiles", summary=summary, natives=[_DotTileAssembly(shape).native()]):
        pixels = b.parameter("tiles", INT32) * shape.pixels
        inputs = b.input("inputs", INT8, ((pixels - 1) * shape.pitch + shape.depth,))
        size = shape.layer_words + shape.words + SLACK_WORDS * (not shape.has_biases)
        constants = b.input("constants", INT32, (size,))
        output = b.output("output", INT8 if requantizer else INT32, (pixels, shape.output_pitch))
        apart = None
        if shape.has_weights_apart:
            apart = b.input("all_weights", INT32, (shape.all_weight_words + SLACK_WORDS,))

        with b.serial("pixel", pixels) as pixel:
            values = b.view("values", inputs.address(pixel * shape.pitch), (shape.depth,))
            results = b.view("results", output.address((pixel, 0)), (shape.channels,))
            first = 0
            for count, lanes in shape.groups:
                with b.grid(group=count, lane=lanes) as (group, lane):
                    start = constants.address(
                        (group + first) * shape.group_words(QUAD) + shape.layer_words
                    )
                    words = b.view("words", start, (shape.group_words(lanes),))
                    channel = (group + first) * QUAD + lane
                    at = shape.has_zero_points + (shape.weight_words(lanes) if apart is None else 0)
                    if apart is not None:
                        start = apart.address((group + first) * shape.weight_words(QUAD))
                    weights = b.view("weights", start, (4 * shape.weight_words(lanes),), INT8)
                    zero_point: Operand = 0
                    if shape.has_zero_points:
                        zero_points = b.view("zero_points", words.address(at - 1), (QUAD,), INT8)
                        zero_point = zero_points[lane].cast(INT32)

                    initial = words[at + lane] if shape.has_biases else results[channel]
                    total = _define_sum(b, shape, values, weights, zero_point, lanes, lane)
                    total += initial.cast(UINT32)
                    if requantizer:
                        scaling = (
                            constants.data if shape.has_one_scale else words.address(at + QUAD)
                        )
                        total = requantizer.define(b, total, scaling, lane)
                    b.store(results, channel, total)
                first += count
    return b.result


def _define_sum(
    b: Builder,
    shape: DotTile,
    values: Buffer,
    weights: Buffer,
    zero_point: Operand,
    lanes: int,
    lane: Expr,
) -> Expr:
    rows, row = shape.weight_rows(lanes), lane >> 1 if shape.has_nibbles else lane
    total, first = b.variable("total", 0, UINT32), shape.first_chunk

    def add(value: Expr, stored: Expr) -> None:
        weight = stored.cast(INT32)
        if shape.has_nibbles:
            weight = select((lane & 1) > 0, nibble_of(stored, True), nibble_of(stored, False))
        weight -= zero_point
        b.assign(total, total.value + (value.cast(INT32) * weight).cast(UINT32))

    with b.serial("i", first) as i:
        add(values[i], weights[row * first + i])
    if shape.chunks > 1:
        with b.grid(chunk=shape.chunks - 1, i=VECTOR_BYTES) as (chunk, i):
            at = (chunk * rows + row) * VECTOR_BYTES + i + rows * first
            add(values[chunk * VECTOR_BYTES + i + first], weights[at])
    return total.value


class _DotTileAssembly:
    """The first chunks of a tile's inputs stay in registers for all channels."""

    def __init__(self, shape: DotTile) -> None:
        self._shape = shape
        self._asm = asm = VectorRoutine(*["argument"] * (4 + shape.has_weights_apart))
        registers = [*asm.arguments, *asm.take("", asm.free_registers)]
        even = [register for register in registers if register.number % 2 == 0]
        odd = [register for register in registers if register.number % 2]
        self._sums = [even[:QUAD], even[QUAD:]][: shape.pixels]
        first, self._constants, self._output, second, self._counter = odd
        """The counter's upper half counts groups, and its lower half is the output's zero point."""
        self._cursors = [first, second][: shape.pixels]
        self._scaling = second if shape.has_one_scale else self._constants
        self._weights = even[QUAD + 1] if shape.has_weights_apart else self._constants
        self._spare = even[0]

        # Two pixels leave no register to count chunks in, so their loop borrows the counter.
        self._chunk_counter = even[QUAD] if shape.pixels == 1 else self._counter
        self._counter_slot = asm.slot("group counter")
        summed = range(shape.pixels * shape.has_zero_points)
        self._sum_slots = [asm.slot(f"negated sum of pixel {n}'s inputs") for n in summed]

        asm.name(**{f"accumulators of pixel {n}": sums for n, sums in enumerate(self._sums)})
        asm.name(input_pointer=self._cursors, constants=self._constants, output=self._output)
        asm.name(group_counter_above_the_zero_point=self._counter, loop_counter=self._chunk_counter)

        self._resident = min(shape.chunks, _RESIDENT_VECTORS // shape.pixels)
        self._streamed = shape.chunks - self._resident
        self._is_unrolled = self._streamed <= _MOST_UNROLLED_CHUNKS
        self._residents = asm.take_vectors("the first inputs", _RESIDENT_VECTORS)
        self._values = asm.take_vectors("weights; results", 2)
        self._spares = asm.take_vectors("later inputs; requantization constants", 2)

    def native(self) -> Native:
        asm, shape, tiles = self._asm, self._shape, self._asm.slot("tiles left")
        count, _, constants, output, *apart = asm.arguments
        asm.store(count, SP, tiles)
        asm.move(self._output, output)
        asm.add(self._constants, constants, 4 * shape.layer_words)
        for weights in apart:
            asm.name(weights=self._weights)
            asm.move(self._weights, weights)
        if shape.has_one_scale:
            asm.name(scaling=self._scaling)
            asm.move(self._scaling, constants)
        if shape.requantizer:
            asm.set(self._counter, shape.requantizer.narrowing.zero_point & 0xFFFF)

        with asm.repeat_while("ne", "tile"):
            loaded = self._load_resident_inputs()
            if shape.has_zero_points:
                self._sum_inputs()
            for count_of_groups, lanes in shape.groups:
                with asm.repeat_in_upper_half(count_of_groups, self._counter, "four channels"):
                    self._multiply(lanes)
                    self._finish(lanes)

            asm.add(self._constants, self._constants, -4 * shape.words)
            asm.add(self._weights, self._weights, -4 * shape.all_weight_words * len(apart))
            asm.add(self._cursors[0], self._cursors[0], shape.pixels * shape.pitch - loaded)
            skipped = (shape.pixels * shape.output_pitch - shape.channels) * shape.output_bytes
            asm.add(self._output, self._output, skipped)
            asm.load(self._spare, SP, tiles)
            asm.count_down(self._spare)
            asm.store(self._spare, SP, tiles)
        return asm.finish()

    def _resident_inputs(self, chunk: int) -> list[Vector]:
        return self._residents[chunk * self._shape.pixels :][: self._shape.pixels]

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

    def _sum_inputs(self) -> None:
        asm, totals = self._asm, [sums[0] for sums in self._sums]
        asm.phase("Sum each pixel's inputs, for the weights' zero points")
        for chunk in range(self._resident):
            for total, vector in zip(totals, self._resident_inputs(chunk), strict=True):
                asm.add_across(total, vector, 8, accumulate=chunk > 0)

        def stream() -> None:
            for total, cursor, vector in zip(totals, self._cursors, self._spares, strict=False):
                asm.load_vector(vector, cursor, step=VECTOR_BYTES)
                asm.add_across(total, vector, 8, accumulate=True)

        counter = self._sums[0][1]
        asm.unroll(self._streamed, _MOST_UNROLLED_CHUNKS, "vector of inputs", stream, counter)
        for total, cursor, slot in zip(totals, self._cursors, self._sum_slots, strict=True):
            asm.add(cursor, cursor, -VECTOR_BYTES * self._streamed)
            asm.negate(total)
            asm.store(total, SP, slot)

    def _multiply(self, lanes: int) -> None:
        asm, shape, streamed = self._asm, self._shape, self._spares[: self._shape.pixels]

        def add_products(inputs: list[Vector], size: int, accumulate: bool) -> None:
            for lane in range(lanes):
                weights = self._values[lane % 2]
                if not shape.has_nibbles:
                    asm.load_vector(weights, self._weights, step=size)
                elif lane % 2 == 0:
                    asm.load_vector(self._values[1], self._weights, step=size)
                    asm.split_nibbles(*self._values)
                for vector, sums in zip(inputs, self._sums, strict=True):
                    asm.dot_bytes(sums[lane], vector, weights, accumulate=accumulate)

        def stream(offset: int = 0, step: int = 0) -> None:
            for vector, cursor in zip(streamed, self._cursors, strict=True):
                asm.load_vector(vector, cursor, offset=offset, step=step)
            add_products(streamed, VECTOR_BYTES, accumulate=True)

        asm.phase(f"Accumulate {counted(lanes, 'channel')}")
        for chunk in range(self._resident):
            add_products(self._resident_inputs(chunk), self._chunk_size(chunk), chunk > 0)

        if self._is_unrolled:
            for chunk in range(self._streamed):
                stream(offset=chunk * VECTOR_BYTES)
        else:
            borrows = self._chunk_counter == self._counter
            if borrows:
                asm.store(self._counter, SP, self._counter_slot)
            asm.unroll(
                self._streamed,
                _MOST_UNROLLED_CHUNKS,
                "vector of inputs",
                lambda: stream(step=VECTOR_BYTES),
                self._chunk_counter,
            )
            if borrows:
                asm.load(self._counter, SP, self._counter_slot)
            for cursor in self._cursors:
                asm.add(cursor, cursor, -VECTOR_BYTES * self._streamed)
        asm.add(self._weights, self._weights, -shape.weight_rows(lanes) * shape.depth % 4)
        if shape.has_nibbles:
            for sums in self._sums:
                for raised in sums[:lanes:2]:
                    asm.shift_right(raised, 4)

    def _finish(self, lanes: int) -> None:
        asm, requantizer = self._asm, self._shape.requantizer
        values, spare = self._values[: self._shape.pixels], self._spares[0]
        has_biases = self._shape.has_biases
        asm.phase("Add the biases, finish and store" if has_biases else "Add to the output")
        for value, sums in zip(values, self._sums, strict=True):
            asm.set_words(value, 0, sums[0], sums[2])
            if lanes > 1:
                asm.set_words(value, 1, sums[1], sums[3])
        if lanes < QUAD:
            asm.select_lanes(lanes, 32, self._spare)

        if not has_biases:
            self._mask(lanes)
            asm.load_vector(spare, self._output, bits=32)
            asm.apply("add", values[0], values[0], spare)
            self._mask(lanes)
            asm.store_vector(values[0], self._output, step=4 * lanes, bits=32)
            return

        if self._sum_slots:
            self._correct(values, spare)
        asm.load_vector(spare, self._constants, step=VECTOR_BYTES, bits=32)
        for value in values:
            asm.apply("add", value, value, spare)
        if requantizer is None:
            self._store_sums(values, lanes)
            return

        advances = not self._shape.has_one_scale
        requantizer.scale(asm, values, self._scaling, self._spares, advances=advances)
        requantizer.narrowing.assemble(asm, values, self._counter, spare)
        self._store(values[0], lanes)

    def _correct(self, values: list[Vector], zero_points: Vector) -> None:
        """Take the zero points times the sum of the inputs off the accumulators."""
        asm, totals = self._asm, self._sums[0][: len(values)]
        asm.load_vector(zero_points, self._constants, step=QUAD, lanes=32)
        if len(values) > 1:
            asm.load_slots(totals[0], totals[1], self._sum_slots[0])
        else:
            asm.load(totals[0], SP, self._sum_slots[0])
        for value, total in zip(values, totals, strict=True):
            asm.add_multiple(value, zero_points, total)

    def _store(self, results: Vector, lanes: int) -> None:
        self._mask(lanes)
        self._asm.store_vector(results, self._output, step=lanes, lanes=32)
        if self._shape.pixels > 1:
            self._asm.swap_halves(results)
            self._store_second_pixel(results, lanes, 8)

    def _store_sums(self, values: list[Vector], lanes: int) -> None:
        self._mask(lanes)
        self._asm.store_vector(values[0], self._output, step=4 * lanes, bits=32)
        if self._shape.pixels > 1:
            self._store_second_pixel(values[1], lanes, 32)

    def _store_second_pixel(self, results: Vector, lanes: int, bits: Bits) -> None:
        asm, output, distance = self._asm, self._output, self._shape.output_pitch - lanes
        offset = distance * bits // 8
        if distance > REACH:
            asm.add(self._spare, output, offset)
            output, offset = self._spare, 0
        self._mask(lanes)
        asm.store_vector(results, output, offset=offset, bits=bits, lanes=32)

    def _mask(self, lanes: int) -> None:
        if lanes < QUAD:
            self._asm.masked(1)
