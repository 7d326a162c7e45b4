"""Addition of bytes as micro-kernels see it, and the search for a linear formula that equals it.

TensorFlow Lite Micro rounds up to six times on the way. But there are only 65,536 pairs of inputs,
so the compiler can search for constants that give its result for every one.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.ir.types import DType
from snugnet.kernels.kernel import Declined
from snugnet.numerics.fixed_point import Scaling
from snugnet.ops.elementwise.add import FRACTION_BITS, Add, common_scale, output_factor

TERM_FRACTION_BITS = FRACTION_BITS["int8"]

_NUDGES = (0, 1, -1, 2, -2)


@dataclass(frozen=True)
class Addend:
    """How one input is brought to the scale on which the two are added."""

    zero_point: int
    scaling: Scaling
    sign: int
    ratio: float
    """How far one step of the input moves the output."""
    values: Sequence[int]
    """What the input may hold. A formula for a constant need only be right for its own."""

    def term(self, stored: int) -> int:
        return self.sign * self.scaling((stored - self.zero_point) << TERM_FRACTION_BITS)


@dataclass(frozen=True)
class LinearFormula:
    """The output is `(first * factors[0] + second * factors[1] + offset) >> shift`, clamped."""

    factors: tuple[int, int]
    offset: int
    shift: int


@dataclass(frozen=True)
class ByteAddition:
    """The output is the sum of both addends' terms, requantized and clamped."""

    addends: tuple[Addend, ...]
    scaling: Scaling
    zero_point: int
    low: int
    high: int

    @staticmethod
    def of(node: Node, operator: Add) -> "ByteAddition":
        output, signs = node.output, (1, -1 if operator.subtracts else 1)
        addends = tuple(
            Addend(
                zero_point=tensor.zero_point,
                scaling=Scaling.nearest(tensor.scale / common_scale(node)),
                sign=sign,
                ratio=sign * tensor.scale / output.scale,
                values=_possible_values(tensor),
            )
            for tensor, sign in zip(node.inputs, signs, strict=True)
        )
        scaling, bounds = Scaling.nearest(output_factor(node)), operator.clamp.stored_bounds(output)
        return ByteAddition(addends, scaling, output.zero_point, *bounds)

    def exact_formulas(
        self, shifts: Iterable[int], nudges: Sequence[int]
    ) -> Iterator[LinearFormula]:
        """Try as factors the nearest integers to the ratios, each plus one of the nudges."""
        wanted = self._results()
        has_floor, has_ceiling = wanted > self.low, wanted < self.high
        if not (has_floor.any() and has_ceiling.any()):
            return

        first, second = (np.array(addend.values, np.int64) for addend in self.addends)
        for shift in shifts:
            nearest = [round(addend.ratio * 2**shift) for addend in self.addends]
            for a, b in product(*([factor + nudge for nudge in nudges] for factor in nearest)):
                least_offsets = (wanted << shift) - np.add.outer(a * first, b * second)
                offset = int(least_offsets[has_floor].max())
                if offset < least_offsets[has_ceiling].min() + (1 << shift):
                    yield LinearFormula((a, b), offset, shift)

    def _results(self) -> NDArray[np.int64]:
        """Micro's output for every pair of inputs."""
        first, second = (list(map(addend.term, addend.values)) for addend in self.addends)
        totals, shift = np.add.outer(first, second, dtype=np.int64), self.scaling.shift

        products = ((totals << max(-shift, 0)) * self.scaling.multiplier + 2**30) >> 31
        if shift > 0:
            products = (products + (1 << (shift - 1)) - (products < 0)) >> shift
        return np.array(np.clip(products + self.zero_point, self.low, self.high))


def _possible_values(tensor: Tensor) -> Sequence[int]:
    low, high = DType.of(tensor.dtype).limits
    return range(low, high + 1) if tensor.data is None else tuple(np.unique(tensor.data).tolist())


def formula_in_32_bits(addition: ByteAddition) -> LinearFormula:
    """Declines the layer if there is no exact one whose every partial sum is an int32."""
    if (formula := _finest_formula(addition)) is None:
        raise Declined("no 32-bit formula rounds all pairs of its inputs as the reference does")
    return formula


@lru_cache(maxsize=256)
def _finest_formula(addition: ByteAddition) -> LinearFormula | None:
    def fits(formula: LinearFormula) -> bool:
        """The offset is added first. A step is left spare, for cores whose shifts round."""
        first, second = (
            [0, factor * addend.values[0], factor * addend.values[-1]]
            for factor, addend in zip(formula.factors, addition.addends, strict=True)
        )
        products = (*first, *second, *formula.factors)
        sums = (formula.offset + a + b for a, b in product(first, second))
        return all(abs(value) < 2**31 - 2**formula.shift for value in (*products, *sums))

    reach = sum(255 * abs(addend.ratio) for addend in addition.addends) + 260
    finest = 32 - int(reach).bit_length()
    shifts = range(finest, max(finest - 3, 1), -1)
    return next(filter(fits, addition.exact_formulas(shifts, _NUDGES)), None)
