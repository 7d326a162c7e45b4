"""Changes of type and of scale."""

from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from snugnet.graph.tensor import ElementType, Tensor
from snugnet.ir import Expr, libm
from snugnet.ir.expr import maximum, minimum, select
from snugnet.ir.types import FLOAT32, INT64, DType
from snugnet.ops.elementwise.arithmetic import convert
from snugnet.ops.elementwise.formula import Formula
from snugnet.sketch import checks, scales
from snugnet.sketch.builder import SketchBuilder
from snugnet.sketch.scales import ResultScale, is_quantized
from snugnet.sketch.tensors import SketchTensor
from snugnet.support.errors import InputError


def cast(
    g: SketchBuilder,
    x: SketchTensor,
    dtype: DTypeLike,
    *,
    overflow: Literal["saturate", "wrap"] = "saturate",
) -> Tensor:
    """Of stored values, and to a type with no scale. `overflow` is only for integers."""
    source, wanted = g.value(x), checks.dtype(dtype)
    wraps = checks.choice("overflow", overflow, "saturate", "wrap") == "wrap"
    if is_quantized(source) and source.dtype == wanted:
        return g.labelled(source, ElementType(wanted))
    formula = Formula("cast", partial(_cast, wanted=wanted, wraps=wraps))
    return g.add(formula, source, like=ElementType(wanted))


def _cast(x: Expr, wanted: np.dtype[Any], wraps: bool) -> Expr:
    if wanted.kind == "f":
        return x.cast(FLOAT32)

    dtype = DType.of(wanted)
    if "bool" in (dtype.kind, x.dtype.kind):
        return x.cast(dtype)
    if not x.dtype.is_integer:
        if not wraps:
            return convert(x, dtype)
        rest = libm("fmod", x, 2.0 ** max(dtype.bits, 32))
        if dtype.bits == 64:
            rest -= select(rest >= 2.0**63, 2.0**64, select(rest < -(2.0**63), -(2.0**64), 0.0))
        return convert(rest, INT64).cast(dtype)

    if not wraps:
        (least, greatest), (low, high) = x.dtype.limits, dtype.limits
        x = maximum(x, low) if low > least else x
        x = minimum(x, high) if high < greatest else x
    return x.cast(dtype)


def quantize(
    g: SketchBuilder,
    x: SketchTensor,
    dtype: DTypeLike = "int8",
    *,
    scale: float,
    zero_point: int = 0,
) -> Tensor:
    """From floats, or from another scale. It rounds to the nearest step, and saturates."""
    (source,) = g.operands(x) if is_quantized(g.value(x)) else g.reals(x)
    return g.recoded(source, _scaled_type(checks.dtype(dtype), scale, zero_point))


def dequantize(g: SketchBuilder, x: SketchTensor, dtype: DTypeLike = "float32") -> Tensor:
    if not is_quantized(source := g.value(x)):
        raise InputError("its input has no scale. Use `cast`.")
    if (wanted := checks.dtype(dtype)).kind != "f":
        raise InputError(f"it gives float32 or float16, not {wanted}.")
    return g.recoded(source, ElementType(wanted))


def with_scale(g: SketchBuilder, x: SketchTensor, scale: float, zero_point: int = 0) -> Tensor:
    """Say what stored integers mean. No value changes, and nothing is computed."""
    source = g.value(x)
    return g.labelled(source, _scaled_type(source.dtype, scale, zero_point))


def _scaled_type(dtype: np.dtype[Any], scale: float, zero_point: int) -> ElementType:
    if (like := scales.given_type(dtype, ResultScale(scale=scale, zero_point=zero_point))) is None:
        raise InputError("it needs a scale.")
    return like
