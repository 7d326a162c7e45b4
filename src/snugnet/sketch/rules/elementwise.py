"""Operators that are a function of one element of each input."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from snugnet.errors import InputError
from snugnet.graph.tensor import Tensor
from snugnet.ir import Expr, libm
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.types import FLOAT32, INT64, DType
from snugnet.ops.activation import Clamp
from snugnet.ops.arithmetic import convert
from snugnet.ops.elementwise import Elementwise
from snugnet.ops.formula import Formula
from snugnet.sketch import checks
from snugnet.sketch.step import Step, expect_floats


def plain(step: Step, *inputs: Tensor, operator: Elementwise) -> Tensor:
    expect_floats(*inputs)
    shapes = [tensor.shape for tensor in inputs]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"{' and '.join(map(str, shapes))} do not broadcast.") from None
    return step.each(operator, inputs, shape, inputs[0].dtype)


def clamp(step: Step, x: Tensor, *, low: float, high: float) -> Tensor:
    bounds = Clamp(checks.number("low", low), checks.number("high", high))
    if bounds.low > bounds.high:
        raise InputError(f"low, {low}, is above high, {high}.")
    return plain(step, x, operator=Formula("clamp", partial(bounds.apply, output=x)))


def cast(step: Step, x: Tensor, *, dtype: DTypeLike, overflow: str) -> Tensor:
    wanted = checks.dtype(dtype)
    wraps = checks.choice("overflow", overflow, "saturate", "wrap") == "wrap"
    formula = Formula("cast", partial(_cast, wanted=wanted, wraps=wraps))
    return step.each(formula, [x], x.shape, wanted)


def _cast(x: Expr, wanted: np.dtype[Any], wraps: bool) -> Expr:
    if wanted.kind == "f":
        return x.cast(FLOAT32)

    dtype = DType.of(wanted)
    if not x.dtype.is_integer:
        whole = convert(libm("fmod", x, 2.0**32), INT64) if wraps else convert(x, dtype)
        return whole.cast(dtype)

    if not wraps:
        (least, greatest), (low, high) = x.dtype.limits, dtype.limits
        x = maximum(x, low) if low > least else x
        x = minimum(x, high) if high < greatest else x
    return x.cast(dtype)
