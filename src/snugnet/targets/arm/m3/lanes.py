"""Three int8 pixels in two words, so that two multiplies by a weight give three products.

The words are `first + (third << 21)` and `second + (third << 11)`. Sums of their products wrap, but
are linear, so only the final sums must fit in 21 bits. The first word then holds the first sum and
the lowest 11 bits of the third. Without those, the other word's lowest 22 bits are the second sum,
and without that it is the third. A longer sum is cut into chunks that fit.

The panel packs both words into one, `first + (second << 10) + (third << 21)`, of inputs that an
offset makes unsigned. A mask and a shift unpack it in the time that a second load would take.

Without a third pixel, each word is one pixel's. A tile of int16 has two at most, and packs nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Expr
from snugnet.ir.types import INT32, UINT8, UINT32
from snugnet.targets.arm.assembler import Register
from snugnet.targets.arm.m3.assembler import M3Routine

LANES, WORDS = 3, 2
INPUT_OFFSET = 128

_LANE_BITS = 21
_THIRD_SHIFTS = (_LANE_BITS, 32 - _LANE_BITS)
_PACKED_SHIFTS = (0, _THIRD_SHIFTS[0] - _THIRD_SHIFTS[1], _LANE_BITS)
_LARGEST_INPUT = UINT8.limits[1]
_LARGEST_WEIGHT_SUM = (2 ** (_LANE_BITS - 1) - 1) // _LARGEST_INPUT
"""Of a chunk's weights of one sign."""


def longest_chunk(weights: NDArray[Any], step: int) -> int:
    """A multiple of `step`. The last chunk also takes the inputs that fill no step.

    The weights are [channel, input].
    """
    by_sign = np.maximum([weights.astype(np.int64), -weights.astype(np.int64)], 0)
    whole: int = weights.shape[1] - weights.shape[1] % step
    for chunks in range(1, whole // step):
        length = -(-whole // (chunks * step)) * step
        if np.add.reduceat(by_sign, range(0, whole, length), axis=2).max() <= _LARGEST_WEIGHT_SUM:
            return length
    return step


def packed_offsets(pixels: int) -> int:
    """The packed word of inputs that are zero."""
    return sum(INPUT_OFFSET << shift for shift in _PACKED_SHIFTS[:pixels])


def packed(inputs: Sequence[Expr]) -> Expr:
    """From each pixel's int8 to the panel's word."""
    word = inputs[0].cast(INT32) + packed_offsets(len(inputs))
    for value, shift in zip(inputs[1:], _PACKED_SHIFTS[1:], strict=False):
        word += value.cast(INT32) * (1 << shift)
    return word.cast(UINT32)


def unpacked(word: Expr, pixels: int) -> list[Expr]:
    """Each pixel's input, plus the offset."""
    return [(word >> shift) & _LARGEST_INPUT for shift in _PACKED_SHIFTS[:pixels]]


def pack(asm: M3Routine, inputs: Sequence[Register], offsets: Register) -> None:
    """Into the first of the inputs' registers."""
    word = inputs[0]
    asm.add(word, word, offsets)
    for value, shift in zip(inputs[1:], _PACKED_SHIFTS[1:], strict=False):
        asm.add_shifted(word, word, value, shift)


def unpack(asm: M3Routine, words: Sequence[Register]) -> None:
    """From the panel's word, in the first register, to the two that are multiplied."""
    asm.shift_right_into(words[1], words[0], _PACKED_SHIFTS[1])
    asm.clear_bits(words[0], _LARGEST_INPUT << _PACKED_SHIFTS[1])


def add_unpacked(asm: M3Routine, sums: Sequence[Register], word: Register) -> None:
    """Add both of its words to their sums. This destroys the panel's word."""
    asm.add_shifted(sums[1], sums[1], word, -_PACKED_SHIFTS[1])
    asm.clear_bits(word, _LARGEST_INPUT << _PACKED_SHIFTS[1])
    asm.add(sums[0], sums[0], word)


def separate(asm: M3Routine, sums: Sequence[Register], words: Sequence[Register]) -> None:
    """From two words of sums, which it destroys, to each pixel's."""
    (first, second, third), (one, other) = sums, words
    asm.lowest_signed(first, one, _LANE_BITS)
    asm.subtract(one, one, first)
    asm.subtract_shifted(one, other, one, _THIRD_SHIFTS[1] - _THIRD_SHIFTS[0])
    asm.lowest_signed(second, one, 2 * _THIRD_SHIFTS[1])
    asm.subtract(other, other, second)
    asm.shift_right_into(third, other, _THIRD_SHIFTS[1])
