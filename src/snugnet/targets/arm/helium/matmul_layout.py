"""The inner loops of int8 convolution: one or two pixels by four channels, in VMLADAV.

The accumulators must lie in even registers, and the tile takes all eight. A pixel's inputs are
cut into chunks of a vector. The first may be shorter, and is masked, so weights need no padding.
For each four channels the constants hold each chunk's weights, then the biases and the scaling.

Weights with zero points have those before the biases, and each pixel's sum of inputs waits on the
stack. Int4 weights of two neighbouring channels share their bytes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.numerics.stored_weights import pack_nibbles
from snugnet.targets.arm.helium.assembler import (
    MOST_TRIPS_IN_A_HALF,
    VECTOR_BYTES,
)
from snugnet.targets.arm.helium.requantize import QUAD, HeliumRequantizer, as_words

SLACK_WORDS = VECTOR_BYTES // 4
"""The load of a short chunk's weights may run this far past them."""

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
