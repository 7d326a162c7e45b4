"""The fused activation: a clamp that an operator applies to its results."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from snugnet.graph.operator import Operator
from snugnet.graph.tensor import Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import DType
from snugnet.numerics.fixed_point import rounded


@dataclass(frozen=True)
class Clamp:
    """Bounds in real numbers. ReLU is `Clamp(0)`."""

    low: float = -math.inf
    high: float = math.inf

    def stored_bounds(self, output: Tensor) -> tuple[int, int]:
        """The bounds as values of a quantized tensor."""
        least, greatest = DType.of(output.dtype).limits

        def stored(bound: float) -> int:
            with np.errstate(over="ignore"):
                steps = float(np.float32(bound) / np.float32(output.scale))
            steps = min(max(steps, least - output.zero_point), greatest - output.zero_point)
            return output.zero_point + rounded(steps)

        return stored(self.low), stored(self.high)

    def apply(self, value: Expr, output: Tensor) -> Expr:
        """Clamp a float, or an int32 that already includes the zero point, to the output's type."""
        if output.is_float:
            return self.apply_to_float(value)

        return saturate_between(value, *self.stored_bounds(output), DType.of(output.dtype))

    def apply_to_stored(self, value: Expr, output: Tensor) -> Expr:
        """The same for a value that fits the type. A vector still narrows fastest by saturating."""
        if output.is_float or value.dtype.lanes > 1:
            return self.apply(value, output)

        dtype = DType.of(output.dtype)
        return within_narrower(value, *self.stored_bounds(output), dtype).cast(dtype)

    def apply_to_float(self, value: Expr) -> Expr:
        value = value if self.low == -math.inf else maximum(value, self.low)
        return value if self.high == math.inf else minimum(value, self.high)


def saturate_between(value: Expr, low: int, high: int, dtype: DType) -> Expr:
    """Saturate an int32 to a narrower type, and to bounds within that type's range."""
    return saturate(within_narrower(value, low, high, dtype), dtype)


def within_narrower(value: Expr, low: int, high: int, dtype: DType) -> Expr:
    """Applies only the bounds that are narrower than the type's range."""
    value = value if low == dtype.limits[0] else maximum(value, low)
    return value if high == dtype.limits[1] else minimum(value, high)


class Clamping(Operator):
    """An operator that ends with its `clamp`, so that a following ReLU can be fused."""

    clamp: Clamp = field(default=Clamp(), kw_only=True)

    def clamped(self, bounds: Clamp) -> Operator:
        both = Clamp(max(self.clamp.low, bounds.low), min(self.clamp.high, bounds.high))
        return replace(self, clamp=both)
