"""How a tile of up to three pixels is multiplied, by a block of two or four channels at a time.

The constants are one stream of words. For each block it holds the biases, a word of four weights
for each pair of inputs and of channels, and each channel's multiplier, addend and shifts.

A weight word holds both channels' weights for one input in each half. Plainly, those are two
bytes, and two SXTB16 separate them. Merged, a half is `256 * second + first`, which SMLAD takes as
it is; subtracting the first channel's sum afterwards leaves 256 times the second's.
Int4 weights share a plain word between two pairs of inputs, the first in the upper half of each
byte. They are multiplied from there, so accumulators are 16 times too large until the end.

The sums of int16 inputs are too large to merge in 32 bits. A lone pixel has the registers for a
long form instead, in which SMLALD adds the merged halves up in 64.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from snugnet.ir.types import INT8, DType
from snugnet.kernels.kernel import require
from snugnet.numerics.filter import Filter
from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.targets.arm.dsp.requantize import ChannelScaling, DspRequantizer

LARGEST_TILE = 3

MERGE_SHIFT = 8
NIBBLE_BITS = 4
SLIDING_TAPS = 3
_UNROLL, _SLIDING_UNROLL, _NIBBLE_UNROLLS = 16, 6 * SLIDING_TAPS, (6, 4)
_WORDS_PER_LOAD = {(1, 2): (4, 4), (1, 4): (2, 4), (2, 2): (4, 2), (3, 2): (3, 2)}
"""By a tile's pixels and channels: how many words of inputs, and of weights, the registers hold."""
_LEAST_LONG_PAIRS = 12
_CYCLES_PER_BLOCK, _CYCLES_PER_PASS = 9, 4


class WeightForm(Enum):
    PLAIN = auto()
    MERGED = auto()
    LONG = auto()
    NIBBLES = auto()


_CYCLES_TO_SEPARATE = {
    WeightForm.PLAIN: 2,
    WeightForm.MERGED: 1,
    WeightForm.LONG: 1,
    WeightForm.NIBBLES: 5,
}


@dataclass(frozen=True)
class MatmulLayout:
    pixels: int
    pairs: int
    channels: int
    form: WeightForm
    requantizer: DspRequantizer
    input_type: DType
    reads_in_place: bool = False
    """One pixel may be read where it lies instead of widened first, which needs no scratch."""
    block_size: int = 2
    groups: int = 1
    """One call is for one group, and the others' channels lie between its pixels."""
    slides: bool = False
    """Each three pairs are one pair of input channels under three neighbouring taps. The pixels
    share their inputs, of which the tile holds two more columns than it has pixels."""

    @property
    def unrolled_pairs(self) -> int:
        if self.form is WeightForm.NIBBLES and self.pixels > 1:
            # Whoever chose int4 is short of flash, so the loop is short and leaves little over.
            return min(_NIBBLE_UNROLLS, key=lambda unroll: self.pairs % unroll)
        return _SLIDING_UNROLL if self.slides else _UNROLL

    @property
    def input_words(self) -> tuple[int, int]:
        """How many rows of widened words there are, and how many words in each."""
        if self.slides:
            return self.pairs // SLIDING_TAPS, self.pixels + SLIDING_TAPS - 1
        return self.pairs, self.pixels

    def input_bytes(self, pairs: int) -> int:
        """The bytes of the widened words for the first `pairs` pairs."""
        rows, words = self.input_words
        return 4 * words * (rows * pairs // self.pairs)

    @property
    def merged(self) -> bool:
        return self.form is WeightForm.MERGED

    @property
    def reads_bytes(self) -> bool:
        return self.reads_in_place and self.input_type == INT8

    @property
    def words_per_load(self) -> tuple[int, int]:
        """The words of inputs, and of weights, that the registers hold."""
        if self.form is WeightForm.LONG:
            return 2, 2
        return _WORDS_PER_LOAD[self.pixels, self.block_size]

    @property
    def bias_words(self) -> int:
        """The upper words of a block's long accumulators come after all others."""
        return self.block_size * 3 // 2 if self.form is WeightForm.LONG else self.block_size

    @property
    def weight_words(self) -> int:
        """The words of weights in a block."""
        per_couple = (self.pairs + 1) // 2 if self.form is WeightForm.NIBBLES else self.pairs
        return per_couple * self.block_size // 2

    @property
    def scaling_words(self) -> int:
        """A channel's requantization constants. The channel's own left shift comes last."""
        return self.requantizer.words + (self.requantizer.left_shift is None)

    @property
    def block_words(self) -> int:
        return self.bias_words + self.weight_words + self.block_size * self.scaling_words

    @property
    def blocks(self) -> int:
        return -(-self.channels // self.block_size)

    @property
    def cycles(self) -> float:
        """About how many cycles one call takes."""
        inputs, weights = self.words_per_load
        reading = 2 if self.reads_bytes else self.pixels * (1 + 1 / inputs)
        if self.slides:
            reading = (self.pixels + 3.5) / SLIDING_TAPS
        per_couple = 2 * self.pixels + _CYCLES_TO_SEPARATE[self.form] + 1 + 1 / weights
        looping = _CYCLES_PER_PASS / min(self.unrolled_pairs, _UNROLL)
        per_pair = reading + self.block_size / 2 * per_couple + looping
        per_channel = self.scaling_words + 2 + self.pixels * (self.requantizer.cycles + 1.5)
        per_block = self.pairs * per_pair + self.block_size * per_channel + _CYCLES_PER_BLOCK
        return self.blocks * per_block


def choose_block_size(largest_tile: int, channels: int, form: WeightForm) -> int:
    """A lone pixel leaves registers for four channels, which halves the loads of its inputs."""
    wastes_little = -channels % 4 < max(2, channels // 16)
    return 4 if largest_tile == 1 and wastes_little and form is not WeightForm.NIBBLES else 2


def choose_form(numbers: Filter, groups: int) -> WeightForm:
    """The fastest that the ranges allow. Only `form_for` knows whether the long one fits a tile."""
    constants = numbers.integer
    if numbers.has_packed_weights:
        require(numbers.has_nibbles, "its int4 weights have a zero point")
        require(constants.fits_shifted(NIBBLE_BITS), "its int4 accumulators may pass 2^27")
        return WeightForm.NIBBLES

    if not (_halves_fit(constants, groups) and constants.fits_shifted(0)):
        return WeightForm.PLAIN
    sums_fit = np.all(constants.magnitudes.reshape(groups, -1)[:, 1::2] < 2 ** (31 - MERGE_SHIFT))
    return WeightForm.MERGED if sums_fit else WeightForm.LONG


def form_for(fastest: WeightForm, block_size: int, pairs: int) -> WeightForm:
    """Long accumulators take a lone pixel's spare registers, and some instructions to separate."""
    gains = block_size == 4 and pairs >= _LEAST_LONG_PAIRS
    return WeightForm.PLAIN if fastest is WeightForm.LONG and not gains else fastest


def _halves_fit(constants: IntegerFilter, groups: int) -> bool:
    """Whether each couple's weights, and their zero points, can share an int16."""
    assert constants.weight_zero_points is not None
    matrix = constants.weight_bytes.reshape(len(constants.weights), -1)
    weights = np.column_stack([matrix, constants.weight_zero_points])
    weights = weights.reshape(groups, -1, weights.shape[1])
    return bool(np.all(256 * weights[:, 1::2] + weights[:, 0:-1:2] >= -(2**15)))


def pack_constants(
    shape: MatmulLayout, weights: NDArray[np.int8], bias: NDArray[np.int64], scaling: ChannelScaling
) -> NDArray[np.int32]:
    """`weights` are [channel, input], with the inputs in the order of the widened pairs."""
    if shape.form is WeightForm.NIBBLES:
        fours = np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4))).reshape(len(weights), -1, 4)
        weights = (fours[..., :2] << NIBBLE_BITS | fours[..., 2:] & 15).reshape(len(weights), -1)
        bias = bias << NIBBLE_BITS

    spare_channels = (0, -shape.channels % shape.block_size)
    shares_halves = shape.form in (WeightForm.MERGED, WeightForm.LONG)
    wide = np.pad(weights.astype(np.int16), (spare_channels, (0, 0)))
    halves = 256 * wide[1::2] + (wide[0::2] if shares_halves else wide[0::2] & 0xFF)
    words = halves.astype("<i2").view("<i4").reshape(shape.blocks, shape.block_size // 2, -1)

    bias, left_shifts = np.pad(bias, spare_channels), np.pad(scaling.left_shifts, spare_channels)
    if shares_halves:
        bias[1::2] = 256 * bias[1::2] + bias[0::2]
    if shape.merged:
        left_shifts[1::2] = MERGE_SHIFT - left_shifts[1::2]
    columns = [*(np.pad(column, spare_channels) for column in scaling.columns), left_shifts]

    parts = [bias, words.swapaxes(1, 2)]
    if shape.form is WeightForm.LONG:
        parts.insert(1, bias[1::2] >> 32)
    if shape.scaling_words:
        parts.append(np.column_stack(columns[: shape.scaling_words]))
    return np.hstack([part.astype(np.int32).reshape(shape.blocks, -1) for part in parts])


def left_shift_of(shape: MatmulLayout, channel: int) -> tuple[bool, int | None]:
    """Whether an accumulator is 256 times too large and so shifts right, and any shared shift."""
    shift = shape.requantizer.left_shift
    if shape.merged and channel % 2:
        return True, None if shift is None else MERGE_SHIFT - shift
    return False, shift
