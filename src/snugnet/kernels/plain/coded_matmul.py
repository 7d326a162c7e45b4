"""A GEMM in plain C that reads codes where they lie. It takes any types, and needs no expanding.

It serves dense layers, which use each weight once, and all floats.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, const, ramp
from snugnet.ir.float16 import storable
from snugnet.ir.function import Function
from snugnet.ir.intrinsics import keep_order, look_up, multiply_add
from snugnet.ir.types import FLOAT32, INT32, UINT32, DType, Pointer
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.kernels.narrow.decoding import Decoding
from snugnet.kernels.plain.arithmetic import Form, form_of
from snugnet.kernels.tiling import full_and_rest
from snugnet.numerics.fixed_point import INT32_MAX
from snugnet.numerics.stored_weights import widen
from snugnet.numerics.weight_codes import pack_bits

_FLOAT_CHANNELS, _INTEGER_CHANNELS = 4, 2
_MOST_UNROLLED_PRODUCTS = 32
_CYCLES_PER_WORD, _CYCLES_PER_BLOCK = 4, 8


class CodedMatmul(GemmMicroKernel):
    name, most_pixels = "coded", 4

    def __init__(self, core: Decoding, problem: FilterProblem) -> None:
        super().__init__(problem)
        numbers, self._form = problem.filter, form_of(problem)
        require(numbers.is_float or self.most_pixels == 1, "integers take too many registers")
        assert numbers.codes is not None
        self._codes, self._bits = numbers.codes, numbers.codes.bits
        fields = 32 // self._bits
        require(fields * numbers.weights.dtype.itemsize > 4, "its words would hold no more weights")
        self._slowness = core.slowness
        self._width = _FLOAT_CHANNELS if numbers.is_float else _INTEGER_CHANNELS
        self._lanes = self._width if numbers.is_float and core.gathered_bits else 1

        table, half = self._codes.table, 2 ** (self._bits - 1)
        fits = self._codes.is_range and -half <= table[0] and table[-1] < half
        converts_fast = self._lanes > 1 or not numbers.is_float
        is_signed = fits and self._codes.starts is None and converts_fast
        self._table = None if is_signed else table.astype("f4" if numbers.is_float else table.dtype)

        reach = np.abs(table.astype(float)).max() * problem.patch * 2**problem.input_type.bits
        self._has_small_sums = not numbers.is_float and bool(reach <= INT32_MAX)

    @cached_property
    def _by_channel(self) -> dict[str, NDArray[Any]]:
        codes, bits, patch = self._codes, self._bits, self.problem.patch
        fields = codes.indices
        if self._table is None:
            fields = codes.table[fields].astype(np.uint8)

        size = codes.block_size or patch
        blocks = np.split(fields, range(size, patch, size), axis=1)
        arrays = {"weights": np.hstack([_words_of(block, bits) for block in blocks])}
        if codes.starts is not None:
            arrays["starts"] = codes.starts
        if codes.scales is not None:
            arrays["scales"] = storable(codes.scales)
        return arrays

    @cached_property
    def _records(self) -> NDArray[Any]:
        return self._form.pack(self.problem.filter)[1]

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        """The channels of a tile take turns in each array but the records."""
        filling = ((0, -self.problem.group_channels % self._width), (0, 0))
        padded = {name: np.pad(each[channels], filling) for name, each in self._by_channel.items()}
        arrays = {
            name: each.reshape(-1, self._width, each.shape[1]).swapaxes(1, 2)
            for name, each in padded.items()
        }
        return {"channel_records": np.pad(self._records[channels], filling), **arrays}

    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        super().prepare(b, scratch_bytes)
        self._tables = [] if self._table is None else [b.constant("table", self._table).data]

    def multiply_cycles(self, pixels: int) -> float:
        patch, vectors = self.problem.patch, self._width // self._lanes
        decoding = (1 if self._table is None else 2) + self.problem.filter.is_float + (pixels > 1)
        per_input = vectors * (decoding + pixels + _CYCLES_PER_WORD * self._bits / 32) + 2 * pixels
        blocks = patch / (self._codes.block_size or patch)
        ending = self._width * pixels * (blocks * _CYCLES_PER_BLOCK + self._form.cycles_to_finish)
        per_part = patch * per_input * self._slowness + ending
        return -(-self.problem.group_channels // self._width) * per_part

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        problem = self.problem
        types = {name: DType.of(array.dtype) for name, array in self._by_channel.items()}
        tile = _CodedTile(
            self._form,
            pixels,
            self._width,
            self._lanes,
            problem.patch,
            min(self._codes.block_size or problem.patch, problem.patch),
            self._bits,
            types.get("starts"),
            types.get("scales"),
            None if self._table is None else DType.of(self._table.dtype),
            self._has_small_sums,
        )
        sizes, scaling = (problem.group_channels, problem.channels), self._form.arguments
        b.call(_gemm(tile), output, panel, *packed, *self._tables, *sizes, *scaling(problem.filter))


class LeanCodedMatmul(CodedMatmul):
    most_pixels = 1


def _words_of(fields: NDArray[Any], bits: int) -> NDArray[np.uint32]:
    """No field straddles two words."""
    per_word = 32 // bits
    padded = np.pad(fields, ((0, 0), (0, -fields.shape[1] % per_word)))
    return pack_bits(padded.reshape(len(fields), -1, per_word), bits, np.uint32)[..., 0]


@dataclass(frozen=True)
class _CodedTile:
    form: Form
    pixels: int
    channels: int
    lanes: int
    patch: int
    block_size: int
    bits: int
    start_type: DType | None
    scale_type: DType | None
    entry_type: DType | None
    """Without a table, the fields are the weights themselves, with a sign."""
    has_small_sums: bool
    """The products are summed as int32. Compilers reorder unsigned sums, and then spill them."""

    @property
    def blocks(self) -> int:
        return -(-self.patch // self.block_size)

    def words(self, inputs: int) -> int:
        """What a channel's first so many weights take. Each block starts a word."""
        parts = full_and_rest(inputs, self.block_size)
        return sum(count * -(-length // (32 // self.bits)) for count, length in parts)


@lru_cache(maxsize=256)
def _gemm(tile: _CodedTile) -> Function:
    b = Builder()
    summary = (
        f"Multiply {tile.patch} inputs by weights of {tile.bits} bits, "
        f"in tiles of {tile.pixels}x{tile.channels} pixels by channels."
    )
    with b.function(f"coded_gemm_{tile.pixels}x{tile.channels}", summary=summary):
        _CodedGemm(b, tile).write()
    return b.result


class _CodedGemm:
    """Sums are [vector of channels][pixel]. Without lanes, a vector is one channel."""

    def __init__(self, b: Builder, tile: _CodedTile) -> None:
        self._b, self._tile, form = b, tile, tile.form
        self._output = b.parameter("output", Pointer(form.result_type))
        self._panel = b.input("panel", form.element, (tile.patch, tile.pixels))
        self._records = self._pointer("records", form.record_type)
        self._weights = self._pointer("weights", UINT32)
        optional = {"starts": tile.start_type, "scales": tile.scale_type, "table": tile.entry_type}
        self._starts, self._scales, self._table = (
            None if dtype is None else self._pointer(name, dtype)
            for name, dtype in optional.items()
        )
        self._channels, self._pitch = (b.parameter(name, INT32) for name in ("channels", "pitch"))
        self._vectors = [ramp(first, tile.lanes) for first in range(0, tile.channels, tile.lanes)]

    def _pointer(self, name: str, element: DType) -> Expr:
        return self._b.parameter(name, Pointer(element, readonly=True))

    def write(self) -> None:
        b, tile, form = self._b, self._tile, self._tile.form
        finisher, width = form.finisher(b), tile.channels
        with b.serial("part", (self._channels + (width - 1)) / width) as part:
            first = b.bind("first", part * width)
            start = self._records.advanced(first * form.record_length)
            records = b.view("own_records", start, (width, form.record_length))

            def record(lane: Operand) -> Buffer:
                return b.view("record", records.address((lane, 0)), (form.record_length,))

            is_float = form.element == FLOAT32
            initial = [self._zero() if is_float else form.initial(record(n)) for n in self._vectors]
            totals = [[b.variable("total", x) for _ in range(tile.pixels)] for x in initial]
            for block, length in _each_part(b, "block", tile.patch, tile.block_size):
                self._add_block(totals, part, block, length)

            spilled = b.local("totals", initial[0].dtype.scalar, (tile.pixels, width))
            for vector, by_pixel in zip(self._vectors, totals, strict=True):
                for pixel, total in enumerate(by_pixel):
                    b.store(spilled, (pixel, vector), total.value)
            with b.serial("lane", width) as lane, b.when(first + lane < self._channels):
                finish = finisher(record(lane))
                with b.serial("pixel", tile.pixels) as at:
                    place = self._output.advanced(at * self._pitch + first + lane)
                    b.store(b.view("result", place, (1,)), 0, finish(spilled[at, lane]))

    def _zero(self) -> Expr:
        return const(0.0).broadcast(self._tile.lanes)

    def _add_block(self, totals: list[list[Buffer]], part: Expr, block: Expr, length: int) -> None:
        b, tile, sums = self._b, self._tile, totals

        def own(name: str, array: Expr) -> Buffer:
            first = array.advanced((part * tile.blocks + block) * tile.channels)
            return b.view(name, first, (tile.channels,))

        starts: list[Operand] = [0] * len(self._vectors)
        if self._starts is not None:
            stored = own("own_starts", self._starts)
            starts = [b.bind("start", _as(stored[vector], INT32)) for vector in self._vectors]
        if self._scales is not None or tile.has_small_sums:
            zero = const(0) if tile.has_small_sums else self._zero()
            sums = [[b.variable("sum", zero) for _ in row] for row in totals]

        first = part * tile.words(tile.patch) + block * tile.words(tile.block_size)
        shape = (tile.words(length), tile.channels)
        words = b.view("words", self._weights.advanced(first * tile.channels), shape)
        for number, fields in _each_part(b, "word", length, 32 // tile.bits):
            held = [b.bind("bits", words[number, vector]) for vector in self._vectors]
            at = block * tile.block_size + number * (32 // tile.bits)
            for field in self._each_field(fields):
                inputs = (self._panel[at + field, n] for n in range(tile.pixels))
                values = [b.bind("x", tile.form.operand(x)) for x in inputs]
                for by_pixel, word, start in zip(sums, held, starts, strict=True):
                    weight = b.bind("weight", self._weight(word, field, start))
                    for total, value in zip(by_pixel, values, strict=True):
                        self._accumulate(total, value, weight)
                if tile.lanes == 1:
                    b.call(keep_order())

        if tile.has_small_sums:
            for (total,), (partial,) in zip(totals, sums, strict=True):
                b.assign(total, total.value + partial.value.cast(total.dtype))
        elif self._scales is not None:
            stored, scales = own("own_scales", self._scales), b.local("wide", FLOAT32, shape[1:])
            for lane in range(tile.channels):
                b.store(scales, lane, widen(stored[lane]))
            for vector, by_pixel, parts in zip(self._vectors, totals, sums, strict=True):
                for total, partial in zip(by_pixel, parts, strict=True):
                    self._accumulate(total, partial.value, scales[vector])

    def _each_field(self, fields: int) -> Iterator[Operand]:
        tile = self._tile
        if fields * tile.pixels * len(self._vectors) <= _MOST_UNROLLED_PRODUCTS:
            yield from range(fields)
        else:
            with self._b.serial("field", fields) as field:
                yield field

    def _weight(self, word: Expr, field: Operand, start: Operand) -> Expr:
        tile, bits = self._tile, self._tile.bits
        if self._table is None:
            value = (_as(word, INT32) << (32 - bits - field * bits)) >> (32 - bits)
            return _as(value, FLOAT32) if tile.form.element == FLOAT32 else value

        index = (_as(word, INT32) >> field * bits) & (2**bits - 1)
        if tile.lanes > 1:
            return look_up(self._b.view("entries", self._table, (1,)), index + start)
        return look_up(self._b.view("entries", self._table.advanced(start), (2**bits,)), index)

    def _accumulate(self, total: Buffer, value: Expr, weight: Expr) -> None:
        form, dtype = self._tile.form, total.value.dtype
        if form.element == FLOAT32:
            self._b.assign(total, multiply_add(dtype)(total.value, value, weight))
        else:
            self._b.assign(total, total.value + (value * weight).cast(dtype))


def _each_part(b: Builder, name: str, total: int, size: int) -> Iterator[tuple[Expr, int]]:
    """The number and the length of a part: in a loop over the full ones, and then of the rest."""
    done = 0
    for count, length in full_and_rest(total, size):
        with b.serial(name, count) as number:
            yield number + done, length
        done += count


def _as(value: Expr, scalar: DType) -> Expr:
    return value.cast(scalar.with_lanes(value.dtype.lanes))
