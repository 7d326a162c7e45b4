"""The int8 GEMM's routine for tiles of one or two pixels."""

from snugnet.ir.function import Native
from snugnet.support.text import counted
from snugnet.targets.arm.assembler import SP
from snugnet.targets.arm.helium.assembler import (
    REACH,
    VECTOR_BYTES,
    Bits,
    Vector,
    VectorRoutine,
)
from snugnet.targets.arm.helium.matmul_layout import DotTile
from snugnet.targets.arm.helium.requantize import QUAD

_RESIDENT_VECTORS = 4
_MOST_UNROLLED_CHUNKS = 8


class DotTileAssembly:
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
