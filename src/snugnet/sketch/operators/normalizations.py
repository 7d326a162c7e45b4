"""Softmax and the normalizations, along the last axis."""

import math
from typing import Unpack

import numpy as np

from snugnet.graph.tensor import ElementType, Quantization, Tensor
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.reduction.layer_normalization import LayerNormalization
from snugnet.ops.reduction.log_softmax import LogSoftmax
from snugnet.ops.reduction.normalize import L2Normalization
from snugnet.ops.reduction.softmax import MOST_SHARES, Softmax, input_factor, int16_factor
from snugnet.sketch import checks, scales
from snugnet.sketch.builder import FLOAT, SketchBuilder, is_literal
from snugnet.sketch.scales import ResultScale, result_type
from snugnet.sketch.tensors import Operand, SketchTensor
from snugnet.support.errors import InputError

_SHARES = {
    "int8": Quantization.of(1 / 256, -128),
    "uint8": Quantization.of(1 / 256),
    "int16": Quantization.of(2**-15),
}
"""What the integer softmax gives."""
_LEAST_LOGARITHM = -16


def softmax(
    g: SketchBuilder,
    x: SketchTensor,
    *,
    beta: float = 1.0,
    log: bool = False,
    **result: Unpack[ResultScale],
) -> Tensor:
    """The softmax of `beta * x`."""
    source, factor, is_log = _lines(g, x), checks.finite("beta", beta), checks.flag("log", log)
    like = result_type(source, result, (_LEAST_LOGARITHM, 0))
    if not (is_log or source.is_float):
        shares = ElementType(source.dtype, _SHARES[source.dtype.name])
        like = shares if result.get("scale") is None else like
        is_finer = g.tensor((), like).scale < g.tensor((), shares).scale
        if _suits_integers(source, factor) and not is_finer:
            return g.recoded(g.add(Softmax(factor), source, like=shares), like)

    source = g.as_floats(source)
    if not is_log and factor > 0:
        return g.recoded(g.add(Softmax(factor), source), like)
    if factor != 1:
        source = g.add(Formula("scale", lambda v: v * factor), source, like=ElementType(FLOAT))
    return g.recoded(g.add(LogSoftmax() if is_log else Softmax(), source), like)


def _suits_integers(source: Tensor, beta: float) -> bool:
    if source.dtype == np.int16:
        return 0 < int16_factor(beta, source.scale) < 2**14
    return source.shape[-1] <= MOST_SHARES and 1 < input_factor(beta, source.scale) < 2**31 - 1


def layer_norm(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand = 1,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-5,
    **result: Unpack[ResultScale],
) -> Tensor:
    """The weights and the bias have a value for each channel."""
    terms = [weights] if bias is None else [weights, bias]
    return _normalized(g, x, terms, LayerNormalization(_positive(epsilon)), result)


def rms_norm(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand = 1,
    *,
    epsilon: float = 1e-5,
    **result: Unpack[ResultScale],
) -> Tensor:
    operator = LayerNormalization(_positive(epsilon), is_centred=False)
    return _normalized(g, x, [weights], operator, result)


def l2_normalize(g: SketchBuilder, x: SketchTensor, **result: Unpack[ResultScale]) -> Tensor:
    like = result_type(source := _lines(g, x), result, (-1, 1))
    return g.recoded(g.add(L2Normalization(), g.as_floats(source)), like)


def _normalized(
    g: SketchBuilder,
    x: SketchTensor,
    terms: list[Operand],
    operator: LayerNormalization,
    result: ResultScale,
) -> Tensor:
    like = scales.required_type(source := _lines(g, x), result)
    source, length = g.as_floats(source), source.shape[-1]

    def by_channel(given: Operand) -> Tensor:
        term = g.literal(given, source) if is_literal(given) else g.as_floats(g.reals(given)[0])
        if term.data is not None and not term.shape:
            return Tensor.constant(term.name, np.full(length, term.data))
        if term.shape != (length,):
            raise InputError(f"the weights and bias must be shaped ({length},), not {term.shape}.")
        return term

    return g.recoded(g.add(operator, source, *map(by_channel, terms)), like)


def _positive(epsilon: float) -> float:
    if not 0 <= (value := checks.number("epsilon", epsilon)) < math.inf:
        raise InputError(f"epsilon must be finite and not negative, but is {epsilon}.")
    return value


def _lines(g: SketchBuilder, x: SketchTensor) -> Tensor:
    if not (source := g.reals(x)[0]).shape:
        raise InputError("a scalar has no last axis. Reshape it to (1,).")
    return source
