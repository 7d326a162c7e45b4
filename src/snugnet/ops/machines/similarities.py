"""A support vector machine's kernel functions, in fixed point.

Each follows from a sample's product with a vector. The vectors share one exponent, and so do the
sample's features. That product is then exact, and rounding the sample moves all terms alike.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.operator import Element
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, const, maximum, minimum, select
from snugnet.ir.float_intrinsics import bits_of, from_bits
from snugnet.ir.types import INT32, INT64, UINT32
from snugnet.numerics.long_fractions import (
    FRACTION_BITS,
    MOST_HALVINGS,
    ONE,
    fixed,
    long_product,
    power_of_half,
    product,
    reciprocal,
)

_MANTISSA_BITS, _EXPONENT_BIAS, _INFINITY = 23, 127, 0x7F800000
_FAINTEST = 16
"""A sample keeps all its digits down to so many halvings of the longest vector."""
_NO_LENGTH = 2.0**-100
"""Stands for that of vectors which are all zero. It is shorter than any kernel's width."""
_UNROLLED = 8


def exponent_above(number: float) -> int:
    """That of the least power of two which exceeds the number's size."""
    return math.frexp(number)[1]


class _Sample(NamedTuple):
    words: Buffer
    """The features times the slope. Their norm is under 2^31."""
    exponent: Expr
    """The features are smaller than this power of two."""
    one: Expr
    """In float32. NaN, if a feature is."""


class Similarities(NamedTuple):
    """A sample against the vectors."""

    value: Element
    """From a vector's number to a long fraction of at most one."""
    scale: Expr
    """In float32, what the values are to be multiplied by. Read it after the last of them."""


class Similarity(ABC):
    """A function of `slope * dot(sample, vector) + offset`."""

    cycles: int
    """For each vector, beyond its product."""

    def __init__(self, vectors: NDArray[np.float64], slope: float, offset: float = 0) -> None:
        self.count, self.features = map(int, vectors.shape)
        self._slope_exponent = exponent_above(slope)
        self._slope = min(round(math.ldexp(slope, 31 - self._slope_exponent)), 2**31 - 1)
        self._headroom = ((self.features - 1).bit_length() + 1) // 2
        """The bits by which a norm can exceed the largest feature."""

        self._length = exponent_above(np.linalg.norm(vectors, axis=1).max() or _NO_LENGTH)
        self._words = fixed(vectors, 31 - self._length).astype(np.int32)
        self._unit = self._headroom + self._slope_exponent + self._length - 62
        """With the sample's exponent, that of a product's lowest bit."""

        self._least = self._length - _FAINTEST
        if offset:
            self._least = max(self._least, exponent_above(offset) - FRACTION_BITS - self._unit)
        self._offset = int(fixed(offset, -self._least - self._unit))

    def compare(self, b: Builder, read: Element, shrink: Callable[[int], None]) -> Similarities:
        """`shrink` takes some bits off all that was made of the earlier values."""
        sample, vectors = self._sample(b, read), b.constant("vectors", self._words)
        offset = const(self._offset, INT64)
        if self._offset:
            offset = b.bind("offset", offset >> _shift(b, sample.exponent - self._least))

        def argument(vector: Expr) -> Expr:
            total = b.variable("argument", offset)

            def add(first: Operand, count: int) -> None:
                for i in (first + n for n in range(count)):
                    b.assign(total, total.value + long_product(sample.words[i], vectors[vector, i]))

            trips, rest = divmod(self.features, _UNROLLED)
            if trips:
                with b.serial("i", trips) as i:
                    add(i * _UNROLLED, _UNROLLED)
            add(self.features - rest, rest)
            return total.value

        return self._similarities(b, sample, argument, shrink)

    @abstractmethod
    def _similarities(
        self, b: Builder, sample: _Sample, argument: Element, shrink: Callable[[int], None]
    ) -> Similarities: ...

    def _sample(self, b: Builder, read: Element) -> _Sample:
        largest = b.variable("largest", 0)
        with b.serial("i", self.features) as i:
            b.assign(largest, maximum(largest.value, (bits_of(read(i)) & 2**31 - 1).cast(INT32)))
        field = b.bind(
            "field", maximum(largest.value >> _MANTISSA_BITS, self._least + _EXPONENT_BIAS - 1)
        )

        words = b.scratch("sample", INT32, [self.features])
        with b.serial("i", self.features) as i:
            bits = b.bind("bits", bits_of(read(i)))
            mantissa = b.bind("mantissa", ((bits << 8 | 1 << 31) >> 1).cast(INT32))
            below = field - (bits >> _MANTISSA_BITS & 0xFF).cast(INT32)
            shift = _shift(b, below + self._headroom + 30)
            size = b.bind("size", ((mantissa.cast(INT64) * self._slope >> shift) + 1 >> 1))
            b.store(words, i, select(bits.cast(INT32) < 0, -size, size).cast(INT32))

        one = b.bind("one", select(largest.value > _INFINITY, _float(largest.value), 1.0))
        return _Sample(words, b.bind("exponent", field - (_EXPONENT_BIAS - 1)), one)


class RadialKernel(Similarity):
    """exp(-gamma * |sample - vector|^2), with the square expanded."""

    cycles = 60

    def __init__(self, vectors: NDArray[np.float64], gamma: float) -> None:
        super().__init__(vectors, 2 * gamma / math.log(2))
        self._most = exponent_above(np.abs(vectors).max() + _reach(gamma))
        """A sample of a higher exponent is too far from every vector."""
        self._bits = FRACTION_BITS - 2 * (self._most + self._headroom) - self._slope_exponent
        """Of the fraction of a distance."""

    @staticmethod
    def centre(vectors: NDArray[np.float64], gamma: float) -> NDArray[np.float32]:
        """A better origin, which float32 subtracts exactly from any sample near a vector."""
        middles = (vectors.min(axis=0) + vectors.max(axis=0)) / 2
        is_far = np.abs(middles) > np.ptp(vectors, axis=0) + 2 * _reach(gamma)
        return np.where(is_far, middles, 0).astype(np.float32)

    @property
    def is_precise(self) -> bool:
        """Whether the vectors are within some 10,000 widths of the kernel from zero."""
        return self._bits >= 32

    def _similarities(
        self, b: Builder, sample: _Sample, argument: Element, shrink: Callable[[int], None]
    ) -> Similarities:
        squares = np.square(self._words.astype(float)).sum(axis=1) * self._slope
        square_unit = 2 * (self._length - 31) + self._slope_exponent - 32
        lengths = b.constant("lengths", fixed(squares, self._bits + square_unit))

        square = b.variable("square", const(0, INT64))
        with b.serial("i", self.features) as i:
            b.assign(square, square.value + long_product(sample.words[i], sample.words[i]))
        below = b.bind("below", maximum(self._most - sample.exponent, 0))
        over_twice_the_slope = (ONE << 30) // self._slope
        own = b.bind("own", product(square.value, over_twice_the_slope) >> _shift(b, 2 * below + 1))
        shift = _shift(b, below - (self._most + self._unit + self._bits))

        def value(vector: Expr) -> Expr:
            distance = b.bind("distance", lengths[vector] + own - (argument(vector) >> shift))
            return power_of_half(b, b.bind("distance", maximum(distance, 0)), self._bits)

        return Similarities(value, sample.one * select(sample.exponent > self._most, 0.0, 1.0))


class SigmoidKernel(Similarity):
    """tanh(gamma * dot(sample, vector) + offset)."""

    cycles = 150
    _BITS = 54

    def __init__(self, vectors: NDArray[np.float64], gamma: float, offset: float) -> None:
        super().__init__(vectors, 2 * gamma / math.log(2), 2 * offset / math.log(2))

    def _similarities(
        self, b: Builder, sample: _Sample, argument: Element, shrink: Callable[[int], None]
    ) -> Similarities:
        raised = b.bind("raised", sample.exponent + self._unit + self._BITS)
        left, right = _shift(b, maximum(raised, 0), self._BITS), _shift(b, maximum(-raised, 0))
        most = b.bind("most", const(MOST_HALVINGS << self._BITS, INT64) >> left)

        def value(vector: Expr) -> Expr:
            signed = argument(vector)
            size = b.bind("size", minimum(abs(signed) >> right, most) << left)
            inverse = reciprocal(b, b.bind("sum", power_of_half(b, size, self._BITS) + ONE))
            return select(signed < 0, ONE - 2 * inverse, 2 * inverse - ONE)

        return Similarities(value, sample.one)


class PolynomialKernel(Similarity):
    """(gamma * dot(sample, vector) + offset) ^ degree, as a share of the largest so far."""

    DEGREES = range(1, 17)
    _FIRST_LIFT = 24

    def __init__(
        self, vectors: NDArray[np.float64], gamma: float, offset: float, degree: int
    ) -> None:
        super().__init__(vectors, gamma, offset)
        self._degree, self.cycles = degree, 15 * (degree + 1)

    def _similarities(
        self, b: Builder, sample: _Sample, argument: Element, shrink: Callable[[int], None]
    ) -> Similarities:
        lift = b.variable("lift", self._FIRST_LIFT)
        limit = b.variable("limit", const(ONE >> self._FIRST_LIFT, INT64))

        def value(vector: Expr) -> Expr:
            quarter = b.bind("quarter", argument(vector) >> 2)
            with b.while_(abs(quarter) >= limit.value):
                b.assign(lift, lift.value - 1)
                b.assign(limit, limit.value * 2)
                shrink(self._degree)

            base = power = b.bind("base", quarter << lift.value.cast(INT64))
            for _ in range(self._degree - 1):
                power = b.bind("power", product(power, base))
            return power

        field = sample.exponent - lift.value + (self._unit + 2 + FRACTION_BITS + _EXPONENT_BIAS)
        unit = _float(minimum(maximum(field, 0), 0xFF) << _MANTISSA_BITS)
        return Similarities(value, sample.one * unit**self._degree)


def _reach(gamma: float) -> float:
    """Beyond this distance, a radial kernel rounds to zero."""
    return math.sqrt(MOST_HALVINGS * math.log(2) / gamma)


def _shift(b: Builder, bits: Expr, most: int = 63) -> Expr:
    return b.bind("shift", minimum(bits, most)).cast(INT64)


def _float(bits: Expr) -> Expr:
    return from_bits(bits.cast(UINT32))
