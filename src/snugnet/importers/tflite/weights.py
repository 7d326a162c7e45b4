"""What the operators with weights share: checking weights and biases, and keeping them small."""

from dataclasses import replace

import numpy as np

from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import TfliteOp
from snugnet.importers.tflite.tensors import storage_of
from snugnet.importers.tflite.types import QUANTIZED
from snugnet.ops.compose.layers import LinearLayer
from snugnet.ops.movement.embedding import Embedding
from snugnet.support.text import quoted
from snugnet.support.tflite_schema import schema

_LARGEST_WIDE_SUM = 2**47
"""Its product with a multiplier of 16 bits must fit 64, as Micro too requires."""
_SCALE_ROUNDING = 1e-3
_WEIGHT_TYPES = {
    "float32": ["float32", "int8"],
    "int8": ["int8"],
    "int16": ["int8", "int16"],
    "uint8": ["uint8"],
}
_BIAS_TYPES = {
    "float32": ["float32"],
    "int8": ["int32"],
    "uint8": ["int32"],
    "int16": ["int64", "int32", "int16"],
}
_MISREAD_BIASES = {"DEPTHWISE_CONV_2D": ("int32", "int16"), "TRANSPOSE_CONV": ("int32",)}
"""The types of an int16 layer's bias that Micro reads as int64."""

QUANTIZES_INPUTS = "the reference quantizes the float input of a layer with int8 weights"


def read_weights(op: TfliteOp, channel_axis: int, *, is_matrix: bool = False) -> Tensor:
    """Input 1, still quantized if a DEQUANTIZE expands it. Input 0 is what it multiplies."""
    source, weights = op.input(0), op.input(1)
    name = quoted(weights.name)
    if storage_of(weights).block_scales and not storage_of(weights).dequantized_from:
        if not source.is_float:
            raise NotSupportedError(f"{name} has scales by block, which need float32 inputs")
        op.depart(QUANTIZES_INPUTS)
    if weights.dtype.name not in _WEIGHT_TYPES[source.dtype.name]:
        raise NotSupportedError(f"{weights.dtype} weights on {source.dtype} are not supported")
    if weights.is_float:
        return before_dequantizing(weights, channel_axis)
    if source.is_float:
        op.depart(QUANTIZES_INPUTS)

    check_weight_scales(weights, channel_axis)
    assert weights.quantization is not None
    bits = {"int16": 23, "uint8": 1}.get(op.output.dtype.name, 0)
    expect_modest_scales(op, source, weights, op.output, bits)

    # Micro ignores the zero point of signed weights, unless they are a matrix with one scale.
    is_plain_matrix = is_matrix and len(weights.quantization.scales) == 1
    is_heeded = weights.dtype.name == "uint8" or (is_plain_matrix and weights.dtype.name == "int8")
    if weights.zero_point and not is_heeded:
        raise NotSupportedError(f"the weights {name} have a zero point, and are not symmetric")
    return weights


def expect_modest_scales(
    op: TfliteOp, source: Tensor, matrix: Tensor, result: Tensor, bits: int = 0
) -> None:
    if matrix.quantization is not None:
        largest = float(matrix.quantization.scales.max())
        op.expect_modest_factor(lambda: source.scale * largest / result.scale, bits)


def before_dequantizing(weights: Tensor, channel_axis: int) -> Tensor:
    """The integers behind float weights, if they have one zero point and scales by channel."""
    stored = storage_of(weights).dequantized_from
    if stored is None or stored.is_float or stored.shape != weights.shape:
        return weights
    try:
        check_weight_scales(stored, channel_axis)
    except (MalformedError, NotSupportedError):
        return weights
    return stored


def read_embedding(table: Tensor, output: Tensor) -> Embedding | None:
    """For a constant table that gives floats, or whose integers the file has in fewer bits."""
    stored = storage_of(table)
    is_narrow = stored.is_packed and table.dtype.name in QUANTIZED
    if table.data is None or not (output.dtype == np.float32 or is_narrow):
        return None
    whole = before_dequantizing(table, 0)
    return Embedding(whole, stored.is_packed, stored.block_scales, output.is_float)


def check_weight_scales(weights: Tensor, channel_axis: int) -> None:
    name, quantization = quoted(weights.name), weights.quantization
    if quantization is None:
        raise NotSupportedError(f"the weights {name} have no scale")

    scales = quantization.scales
    channels = weights.shape[channel_axis]
    axis = storage_of(weights).axis
    if len(scales) > 1 and axis != channel_axis:
        raise NotSupportedError(
            f"the weights {name} have scales along axis {axis}, but their channels are axis "
            f"{channel_axis}"
        )
    if len(scales) not in (1, channels):
        raise MalformedError(f"{name} has {len(scales)} scales for {channels} channels")

    if len(set(quantization.zero_points.tolist())) > 1:
        raise NotSupportedError(
            f"the weights {name} have several zero points, and are not symmetric"
        )


def read_layer(op: TfliteOp, weights: Tensor, bias: Tensor | None) -> LinearLayer:
    """If there is a bias, the weights' first axis must be the output channel."""
    if bias is not None:
        name, wanted = quoted(bias.name), _BIAS_TYPES[op.output.dtype.name]
        if bias.dtype.name not in wanted:
            raise NotSupportedError(f"the bias {name} is {bias.dtype}, and not {wanted[0]}")
        if bias.count != weights.shape[0]:
            raise MalformedError(f"{name} has {bias.count} values for {weights.shape[0]} channels")
        if op.output.dtype.name == "int16" and bias.dtype.name in _MISREAD_BIASES.get(op.name, ()):
            op.depart(f"Micro reads the {bias.dtype} bias as int64")
        bias = _in_steps_of_sums(op, weights, bias)
        is_wide = bias.data is not None and bias.dtype == np.int64
        if is_wide and np.abs(np.array(bias.data, float)).max() >= _LARGEST_WIDE_SUM:
            raise NotSupportedError(f"the bias {name} has over 47 bits, which its sums cannot hold")

    stored = storage_of(op.input(1))
    layer = LinearLayer(
        weights,
        bias,
        op.output,
        op.clamp(),
        _has_wide_sums(op, bias),
        stored.is_packed,
        may_halve_weights=True,
        block_scales=stored.block_scales,
    )
    if op.output.dtype.name == "uint8" and not layer.is_constant:
        raise NotSupportedError("uint8 weights and their bias must be constant")
    return layer


def _has_wide_sums(op: TfliteOp, bias: Tensor | None) -> bool:
    """Whether the reference kernel's accumulator has 64 bits."""
    if op.output.dtype.name != "int16":
        return op.name == "FULLY_CONNECTED" and _only_litert_has(op.input(1), op.output)
    if bias is not None:
        return bias.dtype.name != "int32"
    is_heeded = op.name in ("CONV_2D", "FULLY_CONNECTED")
    return not (is_heeded and op.options.get("QuantizedBiasType") == schema.TensorType.INT32)


def _only_litert_has(matrix: Tensor, output: Tensor) -> bool:
    """Whether Micro lacks a dense layer on bytes. LiteRT rounds its sums once."""
    if output.dtype.name != "int8" or matrix.quantization is None:
        return output.dtype.name == "uint8"
    stored, has_one_scale = storage_of(matrix).type, len(matrix.quantization.scales) == 1
    return stored == "int2" or (stored == "int4" and not has_one_scale)


def _in_steps_of_sums(op: TfliteOp, weights: Tensor, bias: Tensor) -> Tensor:
    """Kernels add a bias as it is stored, so its scale must be the input's times the weights'."""
    if bias.quantization is None or weights.quantization is None:
        return bias
    own, wanted = bias.quantization.scales, op.input(0).scale * weights.quantization.scales
    if len(own) not in (1, bias.count):
        return bias
    with np.errstate(all="ignore"):
        ratios = np.where((own > 0) & (wanted > 0), own.astype(float) / wanted, 1)
    if np.allclose(ratios, 1, rtol=0, atol=_SCALE_ROUNDING):
        return bias
    if bias.data is None:
        raise NotSupportedError(f"the bias {quoted(bias.name)} must be constant to be rescaled")

    stored, steps = bias.data.ravel(), bias.data.ravel() * ratios
    if np.max(np.abs(steps - stored) * wanted) < op.output.scale:
        return bias
    if np.abs(steps).max() >= np.iinfo(bias.dtype).max:
        raise NotSupportedError(f"the bias {quoted(bias.name)} overflows in the scale of its sums")
    op.depart("Micro ignores the bias's own scale")
    return replace(bias, data=np.rint(steps).astype(bias.dtype).reshape(bias.shape))
