"""What the layers with weights share: checking weights and biases, and quantizing them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from snugnet.graph.tensor import Quantization, Tensor
from snugnet.numerics.integer_filter import sum_range
from snugnet.ops.compose.layers import LinearLayer
from snugnet.ops.elementwise.flip_sign import flipped
from snugnet.sketch import checks, scales
from snugnet.sketch.builder import FLOAT, SketchBuilder, is_literal, own_literal
from snugnet.sketch.scales import ResultScale, is_quantized
from snugnet.sketch.tensors import Operand, describe
from snugnet.support.errors import InputError, UnsupportedError

_INTEGER_WEIGHTS = {
    "float32": ("int8",),
    "float16": ("int8",),
    "int8": ("int8",),
    "uint8": ("int8", "uint8"),
    "int16": ("int8", "int16"),
}
_FACTOR_BITS = {"int8": 0, "uint8": 1, "int16": 23}
"""As the kernels requantize sums, by the result's type."""


def weights_for(g: SketchBuilder, source: Tensor, given: Operand) -> Tensor:
    """Float weights of a quantized input are still floats here."""
    if is_literal(given):
        return _floats(given, source)

    weights = g.weights(given)
    if is_quantized(weights):
        fits = weights.dtype.name in _INTEGER_WEIGHTS[source.dtype.name]
    elif not weights.is_float:
        raise InputError(f"the {weights.dtype} weights have no scale. Give `constant` one.")
    else:
        fits = weights.dtype == source.dtype or (is_quantized(source) and weights.data is not None)
    if not fits:
        raise InputError(
            f"it cannot mix {source.dtype} and {weights.dtype}. "
            "Cast, quantize or dequantize one of them."
        )
    return weights


def linear(
    g: SketchBuilder,
    compute: Callable[[LinearLayer, Tensor], Tensor],
    source: Tensor,
    weights: Tensor,
    bias: Operand | None,
    result: ResultScale,
    *,
    is_matrix: bool = False,
) -> Tensor:
    """The output channel is the weights' first axis, or a matrix's last."""
    axis, output = -1 if is_matrix else 0, g.tensor((), scales.required_type(source, result))
    check_channel_scales(weights, weights.shape[axis])
    offsets = None if bias is None else _bias(g, source, bias, weights.shape[axis])
    if source.is_float:
        return compute(_float_layer(g, weights, offsets), source)

    if weights.is_float:
        weights = _quantized_weights(weights, axis, source, offsets)
    assert weights.quantization is not None
    largest = source.scale * float(weights.quantization.scales.max())
    scales.check_factor(largest / output.scale, _FACTOR_BITS[source.dtype.name])
    offsets = offsets and _in_steps_of_sums(offsets, source, weights.quantization)
    is_wide = source.dtype == np.int16 and (offsets is None or offsets.dtype == np.int64)
    is_wide = is_wide or _largest_sum(source, weights, axis, offsets) >= 2**31
    layer = LinearLayer(weights, offsets, output, has_wide_sums=is_wide)

    # Only a convolution with constant uint8 weights has kernels for uint8.
    is_direct = weights.dtype == np.uint8 and layer.is_constant and not is_matrix
    if source.dtype == np.uint8 and not is_direct:
        layer = replace(layer, weights=_signed(g, weights), like=flipped(output))
        source = _signed(g, source)

    has_one_scale = len(weights.quantization.scales) == 1
    if layer.weights.zero_point and not (is_direct or (is_matrix and has_one_scale)):
        raise UnsupportedError(f"the weights must be symmetric, and not {describe(weights)}.")
    return g.recoded(compute(layer, source), output)


def check_channel_scales(weights: Tensor, channels: int) -> None:
    if weights.quantization and (count := len(weights.quantization.scales)) not in (1, channels):
        raise InputError(f"the weights have {count} scales for {channels} channels.")


def _largest_sum(source: Tensor, weights: Tensor, axis: int, bias: Tensor | None) -> int:
    """In magnitude. Weights that come at run time are taken at their worst."""
    values = np.full(weights.shape, weights.lowest) if weights.data is None else weights.data
    steps = np.moveaxis(values.astype(np.int32) - weights.zero_point, axis, 0)
    offsets = np.zeros(1, np.int64) if bias is None or bias.data is None else bias.data
    return int(np.abs(sum_range(source, steps, offsets)).max())


def _signed(g: SketchBuilder, x: Tensor) -> Tensor:
    if x.dtype != np.uint8:
        return x
    return g.recoded(x, flipped(x)) if x.data is None else flipped(x)


def _floats(given: Operand, source: Tensor) -> Tensor:
    return own_literal(given, source.dtype if source.is_float else FLOAT)


def _float_layer(g: SketchBuilder, weights: Tensor, bias: Tensor | None) -> LinearLayer:
    def widened(tensor: Tensor) -> Tensor:
        return tensor if tensor.data is None else g.converted(tensor, FLOAT)

    if weights.data is None:
        weights = g.as_floats(weights)
    elif not np.isfinite(weights.data).all():
        weights = widened(weights)  # Packed float16 weights have no infinity and no NaN.
    return LinearLayer(weights, bias and widened(bias))


def _bias(g: SketchBuilder, source: Tensor, given: Operand, channels: int) -> Tensor:
    bias = _floats(given, source) if is_literal(given) else g.value(given)
    if bias.shape != (channels,):
        raise InputError(f"the bias must be shaped ({channels},), not {bias.shape}.")

    if source.is_float:
        fits, wanted = bias.dtype == source.dtype, source.dtype.name
    else:
        sums = ("int32", "int64") if source.dtype == np.int16 else ("int32",)
        fits = bias.dtype.name in sums or (bias.is_float and bias.data is not None)
        wanted = f"{', '.join(sums)} or constant floats"
    if not fits:
        raise InputError(f"it cannot mix {source.dtype} and a bias of {bias.dtype}. Give {wanted}.")
    return bias


def _quantized_weights(weights: Tensor, axis: int, source: Tensor, bias: Tensor | None) -> Tensor:
    """Symmetric int8, with a scale for each channel that leaves its bias room in 32 bits."""
    assert weights.data is not None
    if bias is not None and not bias.is_float:
        raise InputError(f"a bias of {bias.dtype} needs quantized weights. Give floats for both.")
    if not np.isfinite(reals := np.moveaxis(weights.data, axis, -1).astype(float)).all():
        raise InputError("the weights are not all finite, so they cannot be quantized.")

    steps = np.abs(reals).reshape(-1, reals.shape[-1]).max(axis=0) / 127
    if bias is not None and bias.data is not None:
        offsets = np.abs(np.nan_to_num(bias.data)).astype(float)
        steps = np.maximum(steps, offsets / source.scale / 2**30)
    steps = checks.scales(np.where(steps > 1e-30, steps, steps.max() or 1).clip(1e-30))
    data = np.moveaxis(np.rint(reals / steps), -1, axis).astype(np.int8, order="C")
    return Tensor.constant(weights.name, data, Quantization(steps, np.zeros(1, np.int64)))


def _in_steps_of_sums(bias: Tensor, source: Tensor, weights: Quantization) -> Tensor:
    """Kernels add a bias as it is stored, so its scale is the input's times the weights'."""
    if bias.data is None or not bias.is_float:
        return bias
    steps = np.rint(bias.data / (source.scale * weights.scales.astype(float)))
    dtype = "int64" if source.dtype == np.int16 else "int32"
    if not (np.abs(steps) < np.iinfo(dtype).max).all():
        raise InputError(f"the bias overflows {dtype} in the scale of the sums.")
    return Tensor.constant(bias.name, steps.astype(dtype))
