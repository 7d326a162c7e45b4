"""Softmax along the last axis."""

import math
import operator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element
from snugnet.graph.tensor import Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import const, minimum, select
from snugnet.ir.intrinsics import high_product, look_up, saturate
from snugnet.ir.types import FLOAT32, INT16, INT32, INT64, UINT32, DType
from snugnet.numerics.fixed_point import Scaling, rescale
from snugnet.numerics.fixed_point_functions import exp_of_fixed_point, headroom, reciprocal
from snugnet.numerics.fixed_point_math import exp_of_negative as fixed_point_exp
from snugnet.numerics.float_curves import exp, exp_of_negative
from snugnet.ops.elementwise.int16_tables import interpolated
from snugnet.ops.reduction.last_axis import InPasses, Line

MOST_SHARES = 511
"""The int8 softmax's sum of exponentials overflows with more terms."""
_DIFFERENCE_FRACTION_BITS = 26
_SUM_INTEGER_BITS = 12
_INT16_RANGE = 10
"""How far below the largest input the table of int16 exponentials reaches."""
_DISTANCES, _FEWEST_FOR_WHOLE_TABLE = 256, 512
"""A large layer keeps the zeros at the end of its table, which spares it a clamp."""
_LONGEST_COMPUTED_LINE = 16
"""Exponentials that come from no table wait on the stack."""
_CYCLES_TO_COMPUTE, _BYTES_TO_COMPUTE = 70, 200


class Softmax(InPasses):
    name = "softmax"
    converts = True

    beta: float = 1.0
    price: float = 0
    """The cycles for each element that a byte of flash is worth."""

    def takes_vectors(self, node: Node) -> bool:
        return has_small_sum(node.inputs[0]) and not self._does_without_table(node.inputs[0])

    def _does_without_table(self, source: Tensor) -> bool:
        if source.dtype.itemsize > 1 or source.row_shape[-1] > _LONGEST_COMPUTED_LINE:
            return False
        saved = exponentials(self.beta, source.scale).nbytes - _BYTES_TO_COMPUTE
        return self.price * saved > _CYCLES_TO_COMPUTE

    def of_line(self, node: Node, line: Line) -> Element:
        (source,) = node.inputs
        if source.is_float:
            return self._of_floats(source, line)
        if source.dtype.name == "int16":
            return self._of_int16(source, line)
        return self._of_bytes(source, line, DType.of(node.output.dtype))

    def _of_floats(self, source: Tensor, line: Line) -> Element:
        if line.length == 1:
            return lambda i: line.read(i) * 0 + 1  # Or NaN, if the input is not finite.

        largest, curve = line.largest(source), exp_of_negative if self.beta >= 0 else exp

        def term(i: Expr) -> Expr:
            below = line.read(i) - largest
            return curve(below if self.beta == 1 else below * self.beta)

        exponential, total = line.keep_and_sum(term, FLOAT32)
        inverse = line.builder.bind("inverse", 1 / total)
        return lambda i: exponential(i) * inverse

    def _of_bytes(self, source: Tensor, line: Line, dtype: DType) -> Element:
        b, largest = line.builder, line.largest(source)
        summed = _summed_without_table if self._does_without_table(source) else summed_exponentials
        exponential, total = summed(line, source, self.beta, largest)

        b.comment("The sum is a power of two times a number from 1 up to 2.")
        zeros = b.bind("zeros", headroom((total >> 1).cast(INT32)))
        fraction = ((total << zeros.cast(UINT32)) - 2**31).cast(INT32)
        exact_shift = b.bind("exact_shift", (_SUM_INTEGER_BITS + 31 - dtype.bits) - zeros)
        doubled = b.bind("doubled", select(exact_shift < 32, reciprocal(fraction) << 1, 0))
        shift = b.bind("shift", minimum(exact_shift, 31).cast(UINT32))
        half = b.bind("half", 1 << (shift - 1))

        def element(i: Expr) -> Expr:
            # A doubled reciprocal that wraps is 2**32 short.
            term = b.bind("term", exponential(i))
            product = high_product(term, doubled) + (term & (doubled >> 31))
            share = ((product.cast(UINT32) + half) >> shift).cast(INT32)
            return saturate(share + dtype.limits[0], dtype)

        return element

    def _of_int16(self, source: Tensor, line: Line) -> Element:
        """Exponentials and results have 15 fraction bits."""
        b, largest = line.builder, line.largest(source)
        curve = interpolated(b, "exponentials", math.exp, -_INT16_RANGE, 0)
        scaling = Scaling.nearest(int16_factor(self.beta, source.scale))

        def term(i: Expr) -> Expr:
            return curve(rescale(line.read(i) - largest, scaling.multiplier, scaling.shift) + 32767)

        exponential, total = line.keep_and_sum(term, INT32 if has_small_sum(source) else INT64)
        total = b.bind("long_total", total.cast(INT64))

        b.comment("The sum is 2^shift times a number from 1 up to 2.")
        shift = b.bind("shift", 45 - headroom((total >> 15).cast(INT32)))
        fraction = ((((total << 17) >> shift.cast(INT64)) + 1) >> 1).cast(INT32) - 2**16
        inverted = interpolated(b, "reciprocals", lambda x: 1 / (1 + x), 0, 1)
        inverse = b.bind("inverse", inverted(fraction - 2**15))
        bits = b.bind("bits", minimum(shift - 1, 31))

        def element(i: Expr) -> Expr:
            product = exponential(i).cast(INT32) * inverse
            return saturate(((product >> bits) + 1) >> 1, INT16)

        return element


def has_small_sum(source: Tensor) -> bool:
    """Whether the exponentials of a line cannot overflow 32 bits."""
    bits = 15 if source.dtype.name == "int16" else 31 - _SUM_INTEGER_BITS
    return source.is_float or source.row_shape[-1] << bits < 2**31


def summed_exponentials(
    line: Line, source: Tensor, beta: float, largest: Expr
) -> tuple[Element, Expr]:
    """Of a line of bytes. Exponentials have 31 fraction bits, and their uint32 sum has 19."""
    entries = exponentials(beta, source.scale)
    if source.count >= _FEWEST_FOR_WHOLE_TABLE:
        entries = np.pad(entries, (0, _DISTANCES - len(entries)))
    table = line.builder.constant("exponentials", entries)

    def exponential(i: Expr) -> Expr:
        distance = largest - line.read(i)
        is_whole = len(entries) == _DISTANCES
        return look_up(table, distance if is_whole else minimum(distance, len(entries) - 1))

    def add_saturating(total: Expr, more: Expr) -> Expr:
        """Past 2**31 every share rounds to zero, so the sum may stop there."""
        return minimum(total + more, 2**31)

    combine = operator.add if has_small_sum(source) else add_saturating
    total = line.fold("total", lambda i: _as_term(exponential(i)), const(0, UINT32), combine)
    return exponential, total


def _summed_without_table(
    line: Line, source: Tensor, beta: float, largest: Expr
) -> tuple[Element, Expr]:
    b, (scaling, radius) = line.builder, difference_scaling(beta, source.scale)
    kept, total = b.local("exponentials", INT32, [line.length]), b.variable("total", 0, UINT32)

    with b.serial("i", line.length) as i:
        distance = b.bind("distance", largest - line.read(i))
        with b.when(distance <= radius):
            x = b.bind("x", rescale(-distance, scaling.multiplier, scaling.shift))
            b.store(kept, i, exp_of_fixed_point(b, x, _DIFFERENCE_FRACTION_BITS))
        with b.otherwise():
            b.store(kept, i, 0)
        b.assign(total, total.value + _as_term(kept[i]))
    return kept.__getitem__, total.value


def _as_term(exponential: Expr) -> Expr:
    return (exponential.cast(UINT32) + (1 << (_SUM_INTEGER_BITS - 1))) >> _SUM_INTEGER_BITS


def input_factor(beta: float, scale: float) -> float:
    """The factor from a difference of stored inputs to fixed point, which must be above one."""
    return float(min(beta * scale * 2**_DIFFERENCE_FRACTION_BITS, 2**31 - 1))


def int16_factor(beta: float, scale: float) -> float:
    """The factor from a difference of int16 inputs to the range of the table."""
    return beta * scale / (_INT16_RANGE / 65535)


def difference_scaling(beta: float, scale: float) -> tuple[Scaling, int]:
    """`input_factor` in fixed point, and the largest difference that it can scale."""
    scaling = Scaling.nearest(input_factor(beta, scale))
    return scaling, (31 << _DIFFERENCE_FRACTION_BITS) >> -scaling.shift


@cache
def exponentials(beta: float, scale: float) -> NDArray[np.int32]:
    """exp(-beta * scale * d) for each distance d below the largest input, up to the first zero."""
    scaling, radius = difference_scaling(beta, scale)
    table = [
        fixed_point_exp(scaling(-d), _DIFFERENCE_FRACTION_BITS) for d in range(min(radius, 255) + 1)
    ]
    return np.array([*table, 0][:256], np.int32)
