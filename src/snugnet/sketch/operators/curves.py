"""Functions of one value. On 8 bits, each is a table of its 256 results."""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol, Unpack

import numpy as np

from snugnet.graph.tensor import ElementType, Quantization, Tensor
from snugnet.ir import Expr, libm
from snugnet.ir.expr import select
from snugnet.numerics import float_curves
from snugnet.numerics.activation import Clamp
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.elementwise.activations import Curve, HardSwish, LeakyRelu, Logistic, Tanh
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.elementwise.lookup_tables import evaluated, sampled
from snugnet.ops.elementwise.min_max import Relu
from snugnet.ops.elementwise.prelu import Prelu
from snugnet.sketch import checks, scales
from snugnet.sketch.builder import SketchBuilder, stored
from snugnet.sketch.scales import Range, ResultScale, is_quantized, range_of, result_type
from snugnet.sketch.tensors import Operand, SketchTensor
from snugnet.support.errors import InputError

Unary = Callable[[Expr], Expr]

_COARSEST_INPUT = 2
"""The largest scale for which the fixed-point sigmoid and tanh are right."""


class OfOneValue(Protocol):
    def __call__(
        self, g: SketchBuilder, x: SketchTensor, **result: Unpack[ResultScale]
    ) -> Tensor: ...


def curve(g: SketchBuilder, name: str, function: Unary, x: Operand, result: ResultScale) -> Tensor:
    """Int16 goes through floats, since no interpolated table follows a step or a pole."""
    (source,), formula = g.reals(x), Formula(f"{name}_elements", function)
    if source.is_float:
        return g.add(formula, source, like=result_type(source, result))

    like = scales.given_type(source.dtype, result)
    like = like or scales.covering(source.dtype, _reach(function, source))
    if source.dtype.itemsize == 1:
        return g.add(sampled(function, source, g.tensor((), like)), source, like=like)
    return g.recoded(g.add(formula, g.as_floats(source)), like)


def _reach(function: Unary, source: Tensor) -> Range:
    """Of the finite results for 256 stored values, and for those next to zero."""
    limits = np.iinfo(source.dtype)
    # Even spacing could keep step with the period of a sine, and miss every crest.
    sweep = np.arange(256) if source.dtype.itemsize == 1 else np.linspace(0, 1, 256) ** 2 * 65535
    steps = sweep.round() + (limits.min - source.zero_point)
    steps = np.append(steps, np.clip([-1, 0, 1], steps[0], steps[-1]))
    with np.errstate(all="ignore"):
        results = evaluated(lambda _, x: function(x), (steps * source.scale).astype(np.float32))
    finite = results[np.isfinite(results)]
    return float(finite.min(initial=0)), float(finite.max(initial=0))


def _of_reals(name: str, function: Unary | None = None) -> OfOneValue:
    """By default, the C library's function of that name."""

    def operator(g: SketchBuilder, x: SketchTensor, **result: Unpack[ResultScale]) -> Tensor:
        return curve(g, name, function or partial(libm, name), x, result)

    return operator


def _of_numbers(name: str, function: Unary) -> OfOneValue:
    """For integers with no scale too."""

    def operator(g: SketchBuilder, x: SketchTensor, **result: Unpack[ResultScale]) -> Tensor:
        if is_quantized(source := g.numbers(x)[0]):
            return curve(g, name, function, x, result)
        return g.add(Formula(name, function), source, like=result_type(source, result))

    return operator


def _s_curve(form: Curve, **usual: tuple[int, int]) -> OfOneValue:
    """By type: how many steps make one, and the zero point. With those it is Micro's kernel."""

    def operator(g: SketchBuilder, x: SketchTensor, **result: Unpack[ResultScale]) -> Tensor:
        like = result_type(source := g.reals(x)[0], result)
        if source.is_float:
            return g.add(form, source)

        steps, zero_point = usual[source.dtype.name]
        fixed = g.tensor((), ElementType(source.dtype, Quantization.of(1 / steps, zero_point)))
        output = fixed if result.get("scale") is None else g.tensor((), like)
        is_signed = source.dtype.kind == "i"
        if output.is_coded_like(fixed) and is_signed and source.scale <= _COARSEST_INPUT:
            return g.add(form, source, like=fixed)
        wanted = ResultScale(scale=output.scale, zero_point=output.zero_point)
        return curve(g, form.name, form.of_float, x, wanted)

    return operator


neg = _of_numbers("negate", arithmetic.negate)
absolute = _of_numbers("absolute", arithmetic.absolute)
sign = _of_numbers("sign", arithmetic.sign)
floor, ceil, nearest = _of_reals("floor"), _of_reals("ceil"), _of_reals("nearbyint")
sqrt, rsqrt = _of_reals("sqrt"), _of_reals("inverse_root", lambda x: 1 / libm("sqrt", x))
exp, log = _of_reals("exp", float_curves.exp), _of_reals("log")
sin, cos, erf = _of_reals("sin"), _of_reals("cos"), _of_reals("erf", float_curves.erf)
softplus = _of_reals("softplus", float_curves.softplus)
silu = _of_reals("silu", lambda x: x * float_curves.logistic(x))
hard_sigmoid = _of_reals("hard_sigmoid", arithmetic.hard_sigmoid)
hard_swish = _of_reals("hard_swish", HardSwish().of_float)
sigmoid = _s_curve(Logistic(), int8=(256, -128), uint8=(256, 0), int16=(2**15, 0))
tanh = _s_curve(Tanh(), int8=(128, 0), uint8=(128, 128), int16=(2**15, 0))


def gelu(
    g: SketchBuilder, x: SketchTensor, *, approximate: bool = False, **result: Unpack[ResultScale]
) -> Tensor:
    """The approximate form is the one with `tanh`."""
    is_approximate = checks.flag("approximate", approximate)
    function = float_curves.tanh_gelu if is_approximate else float_curves.gelu
    return curve(g, "gelu", function, x, result)


def elu(
    g: SketchBuilder, x: SketchTensor, alpha: float = 1.0, **result: Unpack[ResultScale]
) -> Tensor:
    return curve(g, "elu", partial(arithmetic.elu, alpha=checks.finite("alpha", alpha)), x, result)


def leaky_relu(
    g: SketchBuilder, x: SketchTensor, slope: Operand = 0.01, **result: Unpack[ResultScale]
) -> Tensor:
    """With a tensor or an array of slopes, it is a PReLU."""
    if isinstance(slope, int | float):
        return curve(g, "leaky_relu", LeakyRelu(checks.finite("slope", slope)).of_float, x, result)

    source, slopes = g.reals(x, slope)
    (low, high), sides = range_of(source), range_of(g.unrounded(slopes))
    below = [low * side for side in sides]
    like = result_type(source, result, (min(below), max(high, *below)))
    if source.is_float:
        return g.add(Prelu(), source, slopes)
    output, bits = g.tensor((), like), 8 * source.dtype.itemsize
    if source.dtype.itemsize > 1 or g.rounding_of(slopes) * -low > output.scale / 2:
        formula = Formula("prelu", lambda value, factor: select(value < 0, value * factor, value))
        return g.recoded(g.add(formula, g.as_floats(source), g.as_floats(slopes)), like)
    scales.check_factor(source.scale / output.scale, bits)
    scales.check_factor(source.scale * slopes.scale / output.scale, 2 * bits)
    return g.add(Prelu(), source, slopes, like=like)


def relu(g: SketchBuilder, x: SketchTensor, high: float = math.inf) -> Tensor:
    """The layer before it applies it for free. A quantized result keeps the input's scale."""
    (source,), bounds = g.numbers(x), _bounds(0, high)
    return g.add(Relu(bounds), source) if source.is_float else clamp(g, x, 0, high)


def clamp(
    g: SketchBuilder, x: SketchTensor, low: float = -math.inf, high: float = math.inf
) -> Tensor:
    (source,), bounds = g.numbers(x), _bounds(low, high)
    if source.is_float:
        return g.add(Formula("clamp", bounds.apply_to_float), source)
    if not is_quantized(source):
        least, greatest = arithmetic.extremes(source.dtype)
        ends = checks.constant([max(low, least), min(high, greatest)], source.dtype).tolist()
        return g.add(Formula("clamp", Clamp(*ends).apply_to_float), source)

    stored(bounds.low if bounds.low > 0 else min(bounds.high, 0), source)  # It must hold a result.

    # Only bounds around zero are sure to overlap those that the layer before has already.
    if bounds.low <= 0 <= bounds.high:
        return g.add(Relu(bounds), source)
    return g.add(Formula("clamp", lambda v: bounds.apply(v.cast("int32"), source)), source)


def _bounds(low: float, high: float) -> Clamp:
    bounds = Clamp(checks.number("low", low), checks.number("high", high))
    if bounds.low > bounds.high:
        raise InputError(f"low, {low}, is above high, {high}.")
    return bounds
