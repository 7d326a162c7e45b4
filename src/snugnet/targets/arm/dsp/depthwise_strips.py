"""Integer depthwise convolution, one channel and a strip of neighbouring pixels at a time.

Each input is loaded once for all the pixels that read it, and each weight once for the strip. A
narrow filter pairs an input with the one below it for SMLAD, and a wide one with the next along.

For each channel the constants hold its bias, its weights as int16 pairs, and its multiplier, addend
and shift. Weights and biases already carry the requantizer's left shift.

Where flash is worth a few more instructions, the weights stay bytes, and are followed by a factor
and a multiplier. The layer's addend then comes first. A 3x3 filter takes 20 bytes so, and else 32.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import select
from snugnet.ir.function import Function
from snugnet.ir.types import INT8, INT16, INT32, UINT32, Pointer
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel, TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import TileRun, require_little_code
from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.support.text import counted
from snugnet.targets.arm.dsp.factors import FactorScaling, scaling_by_factors
from snugnet.targets.arm.dsp.requantize import ChannelScaling, scaling_in_weights
from snugnet.targets.arm.dsp.strip import Strip, StripAssembly, TapPairs

_MOST_UNROLLED_PRODUCTS = 2400
"""Products are unrolled, at about five bytes each, so this caps the code for a row's strips."""
_MOST_ROWS = 64
"""Each filter row's pointer takes a word of stack."""


class StripDepthwise(FilterMicroKernel):
    name, spans_rows, turns = "dsp", False, True
    assembly = StripAssembly
    widens_bytes = True

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._scaling = scaling_in_weights(problem)
        self._taps = TapPairs(problem.taps_y, problem.columns.size)
        self.most_pixels = self._longest_strip()
        self._factors = self._factors_if_worthwhile()
        self.saved_bytes = problem.channels * self._saving if self._factors else 0

        require(problem.taps_y <= _MOST_ROWS, "its filter is too tall")
        products = (problem.taps * tile.pixels for tile in self.row_tiles())
        require_little_code(products, _MOST_UNROLLED_PRODUCTS)

    def cycles(self, tile: TileRun) -> float:
        return self.problem.group_channels * self._strip(tile).cycles

    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        constants, by_copy = self.problem.filter.integer, self.problem.by_copy
        if self._factors is None:
            words = by_copy(_pack_constants(self._taps, constants, self._scaling))
        else:
            records = by_copy(_pack_bytes(self._taps, constants, self._factors))
            words = np.insert(records.reshape(len(records), 1, -1), 0, self._factors.addend, axis=2)
        self._constants = b.constant("constants", words)

    def write_tile(self, tile: TileRun, site: TileSite) -> None:
        function = _strip_function(self._strip(tile), self.assembly)
        site.call_for_each_copy(function, self._constants)

    def _longest_strip(self) -> int:
        return self._taps.longest_strip

    @property
    def _saving(self) -> int:
        """What bytes and a factor take off a channel's record."""
        kept = 2 + (self._taps.words_as_bytes + 1) // 2
        return 4 * (self._taps.words + self._scaling.requantizer.words - kept)

    def _factors_if_worthwhile(self) -> FactorScaling | None:
        """The choice must not depend on the width, or strips of one layer would pack apart.

        A filter along time may be turned on its side, and must then pack alike too.
        """
        problem, taps, constants = self.problem, self._taps, self.problem.filter.integer
        if not (self.widens_bytes and constants.has_byte_weights) or 1 in (taps.rows, taps.columns):
            return None
        cycles = 1 + taps.words_as_bytes / self.most_pixels
        if cycles > self._saving * problem.price.constants:
            return None
        return scaling_by_factors(constants, problem.output_type)

    def _strip(self, tile: TileRun) -> Strip:
        problem, window = self.problem, self.problem.columns
        return Strip(
            self._taps,
            replace(window, before=tile.origin - window.taps(tile.first)[0], after=0),
            tile.pixels,
            tile.reach,
            problem.groups,
            problem.group_channels,
            problem.padding if tile.meets_padding else None,
            (self._factors or self._scaling).requantizer,
            problem.input_type,
        )


def _pack_constants(
    taps: TapPairs, constants: IntegerFilter, scaling: ChannelScaling
) -> NDArray[np.int32]:
    halves = _in_pairs(taps, constants.weights[..., 0] << scaling.left_shifts[:, None, None])
    bias = constants.folded_bias() << scaling.left_shifts
    return np.column_stack([bias, halves.view("<i4")[..., 0], *scaling.columns]).astype(np.int32)


def _pack_bytes(
    taps: TapPairs, constants: IntegerFilter, scaling: FactorScaling
) -> NDArray[np.int32]:
    halves, count = _in_pairs(taps, constants.weights[..., 0]), taps.words_as_bytes
    narrow = np.pad(halves[:, :count], ((0, 0), (0, count % 2), (0, 0))).astype(np.int8)
    fours = narrow.reshape(len(halves), -1, 2, 2).swapaxes(2, 3).reshape(len(halves), -1)
    last = halves[:, -1, 0].astype(np.uint16) | scaling.factors << 16
    words = np.ascontiguousarray(fours).view("<i4")
    return np.column_stack([constants.folded_bias(), words, last, scaling.multipliers]).astype("i4")


def _in_pairs(taps: TapPairs, weights: NDArray[Any]) -> NDArray[np.int16]:
    """From [channel, row, column] to [channel, word, half]."""
    halves = np.zeros((len(weights), taps.words, 2), "<i2")
    for number, word in enumerate(word for band in taps.bands for word in band):
        for half, (row, column) in enumerate(word):
            halves[:, number, half] = weights[:, row, column]
    return halves


@lru_cache(maxsize=256)
def _strip_function(strip: Strip, assembly: type[StripAssembly]) -> Function:
    """The function `(output, rows, constants, offset)`, which reads each row from `offset`."""
    b, taps, window = Builder(), strip.taps, strip.window
    channels, requantizer = strip.channels, strip.requantizer
    summary = (
        f"Depthwise {taps.rows}x{taps.columns} filter: requantized outputs for {channels} "
        f"channels of {counted(strip.pixels, 'pixel')}."
    )

    with b.function("depthwise_strip", summary=summary, natives=[assembly(strip).native()]):
        element, length = requantizer.element, strip.record_words
        output = b.output(
            "output", element, ((strip.pixels * channels - 1) * strip.multiplier + 1,)
        )
        rows = b.input("rows", Pointer(strip.input_type, readonly=True), (taps.rows,))
        constants = b.input("constants", INT32, (strip.has_bytes + channels * length,))
        offset = b.parameter("offset", INT32)

        with b.grid(channel=channels, x=strip.pixels) as (channel, x):
            record = b.view(
                "record", constants.address(channel * length + int(strip.has_bytes)), (length,)
            )
            total = b.variable("total", record[0], UINT32)

            with b.grid(tap_y=taps.rows, tap_x=taps.columns) as (tap_y, tap_x):
                row = b.view("row", rows[tap_y].advanced(offset), (strip.reach or 1, channels))
                column = b.bind(
                    "column", x * window.stride + tap_x * window.dilation - window.before
                )
                value = row[column, channel]
                if strip.padding is not None:
                    value = select((column >= 0) & (column < strip.reach), value, strip.padding)
                product = value.cast(INT32) * _weight(b, strip, record, taps.half_of(tap_y, tap_x))
                b.assign(total, total.value + product.cast(UINT32))

            if strip.has_bytes:
                scaling = [record[length - 1], record[length - 2], constants[0]]
            else:
                scaling = [record[at] for at in range(1 + taps.words, length)]
            b.store(
                output,
                (x * channels + channel) * strip.multiplier,
                requantizer.define(b, total.value.cast(INT32), scaling),
            )
    return b.result


def _weight(b: Builder, strip: Strip, record: Buffer, half: Expr) -> Expr:
    """`half` counts the halves of the words as SMLAD takes them."""
    size = 4 * (strip.record_words - 1)
    if not strip.has_bytes:
        return b.view("halves", record.address(1), (size // 2,), INT16)[half].cast(INT32)
    half = b.bind("half", half)
    place = (half & ~3) + (half & 1) * 2 + (half >> 1 & 1)
    return b.view("weights", record.address(1), (size,), INT8)[place].cast(INT32)
