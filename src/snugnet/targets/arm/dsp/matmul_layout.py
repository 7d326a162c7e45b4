"""How a tile of up to three pixels is multiplied, by a block of two or four channels at a time.

The weights are a stream of their own, so that layers can share them. For each block it holds a
word of four weights for each pair of inputs and of channels. The constants start with the layer's
own words. Then come each block's biases and scaling, or with one scale that once and all biases.

A weight word holds both channels' weights for one input in each half. Plainly, those are two
bytes, and two SXTB16 separate them. Merged, a half is `256 * second + first`, which SMLAD takes as
it is; subtracting the first channel's sum afterwards leaves 256 times the second's.
Int4 weights share a plain word between two pairs of inputs, the first in the upper half of each
byte. They are multiplied from there, so accumulators are 16 times too large until the end.

The sums of int16 inputs are too large to merge in 32 bits. A lone pixel has the registers for a
long form instead, in which SMLALD adds the merged halves up in 64.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from snugnet.ir.types import INT8, DType
from snugnet.kernels.kernel import require
from snugnet.numerics.filter import Filter
from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.targets.arm.dsp.matmul_scaling import ChannelEnding, CoupleScaling

LARGEST_TILE = 3

MERGE_SHIFT = 8
NIBBLE_BITS = 4
SLIDING_TAPS = 3
_UNROLL, _SLIDING_UNROLL = 16, 6 * SLIDING_TAPS
_UNROLL_STEP, _BYTES_PER_CYCLE = 2, 3
_WORDS_PER_LOAD = {(1, 2): (4, 4), (1, 4): (2, 4), (2, 2): (4, 2), (3, 2): (3, 2)}
"""By a tile's pixels and channels: how many words of inputs, and of weights, the registers hold."""
_LEAST_LONG_PAIRS, _LEAST_PASSED_CHANNELS = 12, 16
_CYCLES_PER_BLOCK, _CYCLES_PER_PASS = 9, 4


class WeightForm(Enum):
    PLAIN = auto()
    MERGED = auto()
    LONG = auto()
    NIBBLES = auto()

    @property
    def excess_bits(self) -> tuple[int, int]:
        """How far left the accumulators of a couple's two channels end up."""
        if self is WeightForm.NIBBLES:
            return NIBBLE_BITS, NIBBLE_BITS
        return 0, MERGE_SHIFT * (self is WeightForm.MERGED)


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
    endings: tuple[ChannelEnding, ChannelEnding]
    layer_words: int
    has_one_scale: bool
    input_type: DType
    reads_in_place: bool = False
    """One pixel may be read where it lies instead of widened first, which needs no scratch."""
    block_size: int = 2
    groups: int = 1
    """One call is for one group, and the others' channels lie between its pixels."""
    slides: bool = False
    """Each three pairs are one pair of input channels under three neighbouring taps. The pixels
    share their inputs, of which the tile holds two more columns than it has pixels."""
    unrolled_pairs: int = 0
    """The pairs of one pass of the inner loop, or zero for no loop."""

    def with_unrolling(self, cycles_per_byte: float) -> "MatmulLayout":
        """The loop of least cost, where a byte of code counts as so many cycles of one call."""
        step, most = (SLIDING_TAPS, _SLIDING_UNROLL) if self.slides else (_UNROLL_STEP, _UNROLL)
        lengths = [0] * (self.pairs <= 2 * most)
        lengths += range(step, min(most, self.pairs // 2) + 1, step)

        def cost(layout: MatmulLayout) -> float:
            unrolled = layout.unrolled_pairs
            pairs = unrolled + self.pairs % unrolled if unrolled else self.pairs
            return layout.cycles + cycles_per_byte * _BYTES_PER_CYCLE * pairs * self._pair_cycles

        return min((replace(self, unrolled_pairs=length) for length in lengths), key=cost)

    @property
    def element(self) -> DType:
        return self.endings[0].requantizer.element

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
    def shares_halves(self) -> bool:
        return self.form in (WeightForm.MERGED, WeightForm.LONG)

    @property
    def reads_bytes(self) -> bool:
        return self.reads_in_place and self.input_type == INT8

    @property
    def words_per_load(self) -> tuple[int, int]:
        """The words of inputs, and of weights, that the registers hold."""
        is_long = self.form is WeightForm.LONG
        inputs, weights = (2, 2) if is_long else _WORDS_PER_LOAD[self.pixels, self.block_size]
        return inputs, weights + (self.pixels < LARGEST_TILE and not self.unrolled_pairs)

    @property
    def takes_sizes(self) -> bool:
        """Whether the channels and the loop's passes are arguments, so that layers share the code.

        That costs an instruction a block and some more a call, which long ones do not notice.
        Dense layers, whose blocks are wider, would notice the stack.
        """
        is_long = self.pairs > 2 * _UNROLL and self.channels >= _LEAST_PASSED_CHANNELS
        return is_long and self.unrolled_pairs > 0 and self.groups == 1 and self.block_size == 2

    @property
    def has_counter(self) -> bool:
        """A tile of three leaves no register for one, so its loop watches the input's pointer."""
        return self.pixels < LARGEST_TILE and self.unrolled_pairs > 0

    @property
    def bias_words(self) -> int:
        """The upper words of a block's long accumulators come after all others."""
        return self.block_size * 3 // 2 if self.form is WeightForm.LONG else self.block_size

    @property
    def couple_words(self) -> int:
        """The words that requantize two channels."""
        return sum(ending.words for ending in self.endings)

    @property
    def scaling_words(self) -> int:
        return self.couple_words * self.block_size // 2

    @property
    def blocks(self) -> int:
        return -(-self.channels // self.block_size)

    @property
    def _pair_cycles(self) -> float:
        inputs, weights = self.words_per_load
        reading = 2 if self.reads_bytes else self.pixels * (1 + 1 / inputs)
        if self.slides:
            reading = (self.pixels + 3.5) / SLIDING_TAPS
        per_couple = 2 * self.pixels + _CYCLES_TO_SEPARATE[self.form] + 1 + 1 / weights
        return reading + self.block_size / 2 * per_couple

    @property
    def cycles(self) -> float:
        """About how many cycles one call takes."""
        per_block = self.pairs * self._pair_cycles + self.scaling_words + _CYCLES_PER_BLOCK
        if self.unrolled_pairs:
            per_pass = _CYCLES_PER_PASS + 2 * (self.pixels == LARGEST_TILE)
            per_block += self.pairs // self.unrolled_pairs * per_pass + 2 * self.pixels
        per_channel = 2 + self.pixels * (self.endings[0].requantizer.cycles + 1)
        return self.blocks * (per_block + self.block_size * per_channel)


def choose_block_size(largest_tile: int, channels: int, form: WeightForm) -> int:
    """A lone pixel leaves registers for four channels, which halves the loads of its inputs."""
    wastes_little = -channels % 4 < max(2, channels // 16)
    return 4 if largest_tile == 1 and wastes_little and form is not WeightForm.NIBBLES else 2


def choose_form(numbers: Filter, groups: int) -> WeightForm:
    """The fastest that the ranges allow. Only `form_for` knows whether the long one fits a tile."""
    constants = numbers.integer
    if numbers.has_nibbles:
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


def pack_weights(shape: MatmulLayout, weights: NDArray[np.int8]) -> NDArray[np.int32]:
    """`weights` are [channel, input], with the inputs in the order of the widened pairs."""
    if shape.form is WeightForm.NIBBLES:
        fours = np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4))).reshape(len(weights), -1, 4)
        weights = (fours[..., :2] << NIBBLE_BITS | fours[..., 2:] & 15).reshape(len(weights), -1)

    wide = np.pad(weights.astype(np.int16), ((0, -shape.channels % shape.block_size), (0, 0)))
    halves = 256 * wide[1::2] + (wide[0::2] if shape.shares_halves else wide[0::2] & 0xFF)
    words = halves.astype("<i2").view("<i4").reshape(shape.blocks, shape.block_size // 2, -1)
    # Sliding loads one word ahead.
    return np.pad(words.swapaxes(1, 2).ravel(), (0, int(shape.slides)))


def pack_constants(
    shape: MatmulLayout, bias: NDArray[np.int64], scaling: CoupleScaling, channels: slice
) -> NDArray[np.int32]:
    bias = np.pad(bias[channels], (0, -shape.channels % shape.block_size))
    if shape.form is WeightForm.NIBBLES:
        bias <<= NIBBLE_BITS
    if shape.shares_halves:
        bias[1::2] = 256 * bias[1::2] + bias[0::2]
    biases = bias.reshape(shape.blocks, -1)
    if shape.form is WeightForm.LONG:
        biases = np.hstack([biases, biases[:, 1::2] >> 32])

    scalings = scaling.of_couples(channels, shape.block_size).reshape(shape.blocks, -1)
    parts = [scalings[0], biases] if shape.has_one_scale else [np.hstack([biases, scalings])]
    layer_words = np.array(scaling.layer_words, np.int64)
    return np.concatenate([layer_words, *(part.ravel() for part in parts)]).astype(np.int32)
