"""Activation functions of one value. On 8 bits, each is a table of its 256 results."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import maximum, minimum, select
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import INT16, INT32, DType
from snugnet.numerics import fixed_point_math, float_curves
from snugnet.numerics.fixed_point import Scaling, rescale, rounding_shift, working_scale
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.elementwise.formula import LookUp
from snugnet.ops.elementwise.int16_tables import centred_logistic
from snugnet.support.errors import InternalError

Steps = Callable[[int], int]
"""From a stored input less its zero point to a stored output, which is then saturated."""

_FRACTION_BITS = 27
_LARGEST_ARGUMENT = 15


class Curve(Elementwise):
    @abstractmethod
    def of_float(self, x: Expr) -> Expr: ...

    @abstractmethod
    def of_steps(self, source: Tensor, output: Tensor) -> Steps: ...

    def of_int16(self, b: Builder, x: Expr, source: Tensor, output: Tensor) -> Expr:
        raise InternalError(f"{self.name} has no int16 form")

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        (source,) = node.inputs
        if source.is_float:
            return self.of_float(b.bind("x", values[0]))
        if source.dtype.name == "int16":
            return self.of_int16(b, values[0], source, node.output)
        return self.as_table(source, node.output).apply(b, node, values)

    def as_table(self, source: Tensor, output: Tensor) -> LookUp:
        function, (low, high) = self.of_steps(source, output), DType.of(source.dtype).limits
        results = [function(x - source.zero_point) for x in range(low, high + 1)]
        return LookUp(np.clip(results, low, high).astype(source.dtype), self.name)


def _saturating(source: Tensor, function: Steps) -> Steps:
    """`function` takes a fixed-point number. Beyond that type's range, the result is an extreme."""
    scaling = Scaling.nearest(source.scale * 2**_FRACTION_BITS)
    radius = int(_LARGEST_ARGUMENT * 2.0 ** (_FRACTION_BITS + scaling.shift))
    return lambda x: -128 if x <= -radius else 127 if x >= radius else function(scaling(x))


class _SCurve(Curve):
    def is_channelwise(self, node: Node) -> bool:
        return node.output.dtype.itemsize > 1


class Logistic(_SCurve):
    """An int8 output has the scale 1/256 and the zero point -128."""

    name = "logistic"

    def of_float(self, x: Expr) -> Expr:
        return float_curves.logistic(x)

    def of_steps(self, source: Tensor, output: Tensor) -> Steps:
        logistic = fixed_point_math.logistic
        return _saturating(source, lambda x: rounding_shift(logistic(x, _FRACTION_BITS), 23) - 128)

    def of_int16(self, b: Builder, x: Expr, source: Tensor, output: Tensor) -> Expr:
        return (centred_logistic(b, x, source.scale, is_tanh=False) + (2**24 + 2**9)) >> 10


class Tanh(_SCurve):
    """An int8 output has the scale 1/128 and the zero point 0."""

    name = "hyperbolic_tangent"

    def of_float(self, x: Expr) -> Expr:
        return float_curves.tanh(x)

    def of_steps(self, source: Tensor, output: Tensor) -> Steps:
        tanh = fixed_point_math.tanh
        return _saturating(source, lambda x: rounding_shift(tanh(x, _FRACTION_BITS), 24))

    def of_int16(self, b: Builder, x: Expr, source: Tensor, output: Tensor) -> Expr:
        return (centred_logistic(b, x, source.scale, is_tanh=True) + 2**7) >> 8


class LeakyRelu(Curve):
    name = "leaky_relu"

    slope: float

    def of_float(self, x: Expr) -> Expr:
        return select(x > 0, x, x * self.slope)

    def of_steps(self, source: Tensor, output: Tensor) -> Steps:
        above, below = self._scalings(source, output)
        return lambda x: (above if x >= 0 else below)(x) + output.zero_point

    def of_int16(self, b: Builder, x: Expr, source: Tensor, output: Tensor) -> Expr:
        x = b.bind("x", x.cast(INT32))
        sides = (rescale(x, side.multiplier, side.shift) for side in self._scalings(source, output))
        return saturate(select(x >= 0, *sides), INT16)

    def _scalings(self, source: Tensor, output: Tensor) -> list[Scaling]:
        before, after = working_scale(source), working_scale(output)
        return [Scaling.nearest(before * slope / after) for slope in (1, self.slope)]


class HardSwish(Curve):
    name = "hard_swish"

    def of_float(self, x: Expr) -> Expr:
        return x * minimum(maximum(x + 3, 0), 6) / 6

    def of_steps(self, source: Tensor, output: Tensor) -> Steps:
        """TensorFlow Lite Micro works in 16 bits, on the input shifted left by seven."""
        to_output = Scaling.nearest(working_scale(source) / 128 / working_scale(output))
        to_gate = Scaling.nearest(working_scale(source) / 128 / (3 / 32768))
        low, high = INT16.limits

        def times(value: int, scaling: Scaling) -> int:
            return (value * min((scaling.multiplier + 2**15) >> 16, high) + 2**14) >> 15

        def shifted(value: int, left: int) -> int:
            return min(max(value << left, low), high) if left > 0 else rounding_shift(value, -left)

        def hard_swish(x: int) -> int:
            # The gate runs from -1 at x = -3 to 1 at x = 3. Its last left shift comes after.
            left = -to_gate.shift
            gate = shifted(times(shifted(x << 7, max(left - 1, 0)), to_gate), min(left, 1))
            product = ((gate + 2**15) >> 1) * times(x << 7, to_output)
            return shifted(int(product / 2**15), -to_output.shift) + output.zero_point

        return hard_swish
