"""Output channels in vectors: where each vector starts, its bias, and how it is finished."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const, minimum, ramp
from snugnet.ir.float16 import storable
from snugnet.ir.intrinsics import high_product
from snugnet.ir.types import FLOAT32, INT8, INT16, INT32, UINT32
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.numerics.filter import Filter
from snugnet.numerics.integer_filter import IntegerFilter, Rounding
from snugnet.targets.host.cpu import Cpu
from snugnet.targets.host.intrinsics import by_sign, scale_in_floats
from snugnet.targets.host.steps import FloatScaling, float_scaling

Finish = Callable[[Expr], Expr]
Initial = Callable[[Expr], Expr]
Finisher = Callable[[Expr], Finish]
"""Both take the number of a vector of channels."""

FEWEST_SHARING_PIXELS = 3
"""Weights that fewer pixels share are limited by their loading, so they stay narrow."""


def vector_constants(problem: FilterProblem) -> IntegerFilter | None:
    """None for floats. Declines a layer that is not that, nor int8 or int16 with modest sums."""
    numbers = problem.filter
    if numbers.is_float:
        return None
    constants = problem.require_integers(INT8, INT16)
    require(np.abs(constants.weights).max() < 2**15, "its weights do not fit int16")

    if constants.rounds_once:
        require(constants.rounding is Rounding.ONCE, "its scale may give ties of one rounding")
        left, right = constants.single_rounding()
        fits = constants.fits_shifted(left) and right.max() <= 30
    else:
        # Requantization doubles each accumulator, after any left shift.
        left_shifts = 1 + np.maximum(-constants.shifts, 0)
        fits = constants.rounding is Rounding.NEVER or constants.fits_shifted(left_shifts)
    require(fits, "its accumulators are too large to requantize in 32-bit lanes")
    return constants


def float_weights_for(cpu: Cpu, numbers: Filter, pixels: int) -> NDArray[Any]:
    """Float32, or else the `storable` float16 or unscaled int8 that a tile widens as it loads."""
    stored = numbers.unscaled_weights
    if pixels >= FEWEST_SHARING_PIXELS or not cpu.macros:
        return numbers.float_weights
    if numbers.weight_scales is None:
        return storable(stored)
    narrow = stored.astype(np.int8)
    return narrow if np.array_equal(narrow, stored) else numbers.float_weights


class ChannelVectors:
    """Vectors that would pass their group's last channel overlap those before them instead."""

    def __init__(
        self, b: Builder, numbers: Filter, lanes: int, vectors: int, groups: int = 1
    ) -> None:
        """Each group has so many `vectors`."""
        self._b, self._result, self._clamp = b, numbers.result, numbers.clamp
        self._channels, self._vectors = numbers.weights.shape[0] // groups, vectors
        self.lanes, self._groups = lanes, groups

        starts = np.minimum(np.arange(vectors) * lanes, max(self._channels - lanes, 0))
        order = np.minimum(starts[:, None] + np.arange(lanes), self._channels - 1)
        by_group = [order + group * self._channels for group in range(groups)]
        self._order: NDArray[np.intp] = np.concatenate(by_group)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn a leading axis of channels into two, of vectors and lanes."""
        return values[self._order]

    def constant(self, name: str, values: NDArray[Any]) -> Callable[[Expr], Expr]:
        """Store a value for each channel, and return what loads one vector of them.

        Vectors that are all the same, as with one scale, are stored once.
        """
        vectors = self.spread(values)
        is_one = vectors.tobytes() == vectors[0].tobytes() * len(vectors)
        table = self._b.constant(name, vectors[:1] if is_one else vectors, 4 * self.lanes)
        return lambda vector: self._b.bind(
            name.removesuffix("s"), table.vload((0 if is_one else vector, 0), self.lanes)
        )

    def start(self, vector: Expr) -> Expr:
        if self._vectors * self.lanes == self._channels:
            return vector * self.lanes
        group = vector / self._vectors if self._groups > 1 else 0
        first = (vector - group * self._vectors) * self.lanes
        within = minimum(first, max(self._channels - self.lanes, 0))
        return self._b.bind("start", within + group * self._channels)

    def float_ends(self, numbers: Filter, weights: NDArray[Any]) -> tuple[Initial, Finisher]:
        """How float sums start and end, with the weights as `float_weights_for` gives them."""
        biases, clamped = self.constant("offsets", numbers.float_bias), self.finisher(None)
        if weights.dtype != np.int8:
            return biases, clamped
        assert numbers.weight_scales is not None
        scales = self.constant("scales", numbers.weight_scales)

        def for_vector(vector: Expr) -> Finish:
            scale, bias = scales(vector), biases(vector)
            return lambda total: clamped(vector)(total * scale + bias)

        return lambda vector: const(0.0, FLOAT32.with_lanes(self.lanes)), for_vector

    def finisher(self, constants: IntegerFilter | None) -> Callable[[Expr], Finish]:
        """Return what loads one vector's constants, and gives what turns its sums into outputs."""
        output = self._result
        if constants is None:
            return lambda vector: lambda total: self._clamp.apply(total, output)
        if constants.rounding is Rounding.NEVER:
            return lambda vector: lambda total: total
        if constants.rounds_once:
            return self._single_rounding_finisher(constants)
        if output.dtype == np.int8 and (scaling := float_scaling(constants)):
            return self._float_finisher(constants, scaling)
        return self._integer_finisher(constants)

    def _single_rounding_finisher(self, constants: IntegerFilter) -> Callable[[Expr], Finish]:
        left, right = constants.single_rounding()
        multipliers = self.constant("multipliers", constants.multipliers.astype(np.int32))
        shifts = self.constant("shifts", (right - 1).astype(np.int32))

        def for_vector(vector: Expr) -> Finish:
            multiplier, shift = multipliers(vector), shifts(vector)

            def finish(total: Expr) -> Expr:
                # The top bit of the product's lower word is what the high product has rounded up.
                lower = (total << left).cast(UINT32) * multiplier.cast(UINT32)
                upper = high_product(total << left, multiplier) + (lower.cast(INT32) >> 31)
                scaled = ((upper >> shift) + 1) >> 1
                return self._clamp.apply(scaled + constants.output_zero_point, self._result)

            return finish

        return for_vector

    def _float_finisher(
        self, constants: IntegerFilter, scaling: FloatScaling
    ) -> Callable[[Expr], Finish]:
        factors = self.constant("factors", scaling.factors)
        addends, negatives = self.constant("addends", scaling.addends), None
        if not constants.ignores_negatives:
            negatives = self.constant("negative_addends", scaling.negative_addends)

        def for_vector(vector: Expr) -> Finish:
            factor, positive = factors(vector), addends(vector)
            negative = negatives(vector) if negatives else None

            def finish(total: Expr) -> Expr:
                addend = (
                    positive if negative is None else by_sign(self.lanes)(total, negative, positive)
                )
                scaled = scale_in_floats(self.lanes)(total, factor, addend)
                return self._clamp.apply(scaled + constants.output_zero_point, self._result)

            return finish

        return for_vector

    def _integer_finisher(self, constants: IntegerFilter) -> Callable[[Expr], Finish]:
        output = self._result

        def table(name: str, values: NDArray[Any]) -> Callable[[Expr], Expr]:
            return self.constant(name, values.astype(np.int32))

        right = np.maximum(constants.shifts, 0)
        is_shifted_right = constants.shifts > 0
        multipliers, shifts = table("multipliers", constants.multipliers), table("shifts", right)
        halves = table("roundings", (1 << right) >> 1)

        # Only a multiplier of a half or more needs these two, and its channel rounds just once.
        lefts = masks = None
        if not is_shifted_right.all():
            lefts = table("left_shifts", 1 + right - constants.shifts)
            masks = table("masks", -is_shifted_right.astype(np.int32))

        def for_vector(vector: Expr) -> Finish:
            multiplier, shift, half = multipliers(vector), shifts(vector), halves(vector)
            left, mask = lefts(vector) if lefts else 1, masks(vector) if masks else None

            def finish(total: Expr) -> Expr:
                scaled = high_product(total << left, multiplier) + half
                if not constants.ignores_negatives:
                    scaled += total >> 31 if mask is None else (total >> 31) & mask
                return self._clamp.apply((scaled >> shift) + constants.output_zero_point, output)

            return finish

        return for_vector

    def store(self, pixels: Buffer, pixel: Expr | int, start: Expr, value: Expr) -> None:
        b = self._b
        if self._channels >= self.lanes:
            b.store(pixels, (pixel, ramp(start, self.lanes)), value)
            return

        with b.scope():
            lanes = b.local("lanes", value.dtype.scalar, [self.lanes])
            b.store(lanes, ramp(0, self.lanes), value)
            with b.serial("channel", self._channels) as channel:
                b.store(
                    pixels,
                    (pixel, start + channel),
                    lanes[channel],
                )
