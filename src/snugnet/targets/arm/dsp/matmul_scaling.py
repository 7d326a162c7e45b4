"""How the GEMM requantizes each couple of channels, and the words that it keeps for that.

Most layers take factors, in three words a couple. The others, whose scales are very large or far
apart, take each channel's multiplier, addend and shifts.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from snugnet.ir.types import INT8, INT16
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.targets.arm.dsp.factors import FactorScaling, scaling_by_factors
from snugnet.targets.arm.dsp.requantize import ChannelScaling, DspRequantizer, scaling_of


@dataclass(frozen=True)
class ChannelEnding:
    """The code for the first or the second channel of a couple."""

    requantizer: DspRequantizer
    loads: int
    """How many of the requantizer's constants it loads. The others are still in their registers."""
    shift: int
    """The accumulator first goes left so far, or right if that is negative."""

    @property
    def has_own_shift(self) -> bool:
        """Whether a further left shift comes before the constants."""
        return self.requantizer.left_shift is None

    @property
    def words(self) -> int:
        return self.has_own_shift + self.loads


@dataclass(frozen=True)
class CoupleScaling:
    endings: tuple[ChannelEnding, ChannelEnding]
    layer_words: tuple[int, ...]
    """The requantizers' last constants, which all channels share."""
    columns: NDArray[np.int64]
    """By channel: the `words` of the first ending."""
    has_factors: bool = False
    has_one_scale: bool = False

    def of_couples(self, channels: slice, multiple: int) -> NDArray[np.int64]:
        """Each couple's words. The last channel repeats, up to a multiple of channels."""
        columns = self.columns[channels]
        columns = np.vstack([columns, *[columns[-1]] * (-len(columns) % multiple)])
        first, second = columns[0::2], columns[1::2]
        if not self.has_factors:
            return np.hstack([first, second])
        return np.column_stack([first[:, 0], first[:, 1] | second[:, 1] << 16, second[:, 0]])


def couple_scaling(problem: FilterProblem, excess_bits: tuple[int, int]) -> CoupleScaling:
    """The accumulators of each couple come shifted left by so many bits."""
    constants, element = problem.require_bytes(INT8, INT16), problem.output_type
    sides = np.arange(problem.channels) % problem.group_channels % 2

    # Int16 bounds take the register that the excess bits' rounding would.
    for kept in (excess_bits if element == INT8 else (0, 0), (0, 0)):
        if factors := scaling_by_factors(constants, element, np.array(kept)[sides]):
            scaling = _with_factors(factors, excess_bits, kept)
            break
    else:
        scaling = _with_shifts(scaling_of(problem), excess_bits)
    return replace(scaling, has_one_scale=constants.has_one_scale)


def _with_shifts(scaling: ChannelScaling, excess_bits: tuple[int, int]) -> CoupleScaling:
    requantizer, left = scaling.requantizer, scaling.requantizer.left_shift
    first, second = (
        ChannelEnding(requantizer, requantizer.words, (left or 0) - bits) for bits in excess_bits
    )
    columns = np.column_stack([scaling.left_shifts, *scaling.columns])
    return CoupleScaling((first, second), (), columns[:, int(left is not None) :])


def _with_factors(
    scaling: FactorScaling, excess_bits: tuple[int, int], kept: tuple[int, int]
) -> CoupleScaling:
    first = replace(scaling.requantizer, half="b", has_excess=kept[0] > 0)
    second = replace(scaling.requantizer, half="t", has_excess=kept[1] > 0)
    endings = (
        ChannelEnding(first, 2, kept[0] - excess_bits[0]),
        ChannelEnding(second, 1, kept[1] - excess_bits[1]),
    )
    layer_words = (scaling.addend, scaling.rounding)[: 1 + any(kept)]
    columns = np.column_stack([scaling.multipliers, scaling.factors])
    return CoupleScaling(endings, layer_words, columns, has_factors=True)
