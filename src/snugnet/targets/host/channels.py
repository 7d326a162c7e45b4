"""Output channels in vectors: where each vector starts, its bias, and how it is finished."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import minimum, ramp
from snugnet.ir.intrinsics import high_product
from snugnet.ops.convolution import Convolution
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.host.intrinsics import by_sign, scale_in_floats
from snugnet.targets.host.steps import FloatScaling, float_scaling

Finish = Callable[[Expr], Expr]


def has_vector_scaling(constants: IntegerFilter) -> bool:
    """Whether doubling each sum, and any left shift, stays within 32 bits."""
    return constants.fits_shifted(1 + np.maximum(-constants.shifts, 0))


class ChannelVectors:
    """Vectors that would pass the last channel overlap those before them instead."""

    def __init__(self, b: Builder, node: Node, lanes: int, vectors: int) -> None:
        assert isinstance(node.operator, Convolution)
        self._b, self._node, self._clamp = b, node, node.operator.clamp
        self._channels, self._vectors = node.output.shape[3], vectors
        self.lanes = lanes

        starts = np.minimum(np.arange(vectors) * lanes, max(self._channels - lanes, 0))
        self._order = np.minimum(starts[:, None] + np.arange(lanes), self._channels - 1)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn a leading axis of channels into two, of vectors and lanes."""
        return values[self._order]

    def constant(self, name: str, values: NDArray[Any]) -> Callable[[Expr], Expr]:
        """Store a value for each channel, and return what loads one vector of them."""
        table = self._b.constant(name, self.spread(values), 4 * self.lanes)
        return lambda vector: self._b.bind(
            name.removesuffix("s"), table.vload((vector, 0), self.lanes)
        )

    def start(self, vector: Expr) -> Expr:
        if self._vectors * self.lanes == self._channels:
            return vector * self.lanes
        return self._b.bind(
            "start", minimum(vector * self.lanes, max(self._channels - self.lanes, 0))
        )

    def finisher(self, constants: IntegerFilter | None) -> Callable[[Expr], Finish]:
        """Return what loads one vector's constants, and gives what turns its sums into outputs."""
        output = self._node.output
        if constants is None:
            return lambda vector: lambda total: self._clamp.apply(total, output)
        if scaling := float_scaling(constants):
            return self._float_finisher(constants, scaling)
        return self._integer_finisher(constants)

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
                return self._clamp.apply(scaled + constants.output_zero_point, self._node.output)

            return finish

        return for_vector

    def _integer_finisher(self, constants: IntegerFilter) -> Callable[[Expr], Finish]:
        output = self._node.output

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
                b.store(pixels, (pixel, channel), lanes[channel])
