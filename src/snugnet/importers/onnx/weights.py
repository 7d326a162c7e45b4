"""Constant weights in the form that a `Convolution` takes: as small as the file allows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import ElementType, Quantization, Tensor
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.operation import OnnxOp
from snugnet.importers.onnx.scope import Item
from snugnet.importers.onnx.types import FLOAT, INT8, INT16, INT32, INT64
from snugnet.importers.onnx.value import Value
from snugnet.numerics.fixed_point import INT32_MAX
from snugnet.numerics.integer_filter import sum_range
from snugnet.numerics.weight_codes import BlockScales
from snugnet.ops.compose.layers import LinearLayer

_NARROW_TYPES = ("int4", "uint4", "int2", "uint2")
_SHORTEST_BLOCK = 8


def keeps_packing(op: OnnxOp) -> bool:
    """Whether a node's constant results come from small ones, and so may be packed again."""
    values = [item for item in op.items if isinstance(item, Value)]
    if op.node.op_type in ("Gather", "GatherElements") and values[0].count < values[1].count:
        return True
    return any(value.is_packed or value.dtype.name in _NARROW_TYPES for value in values)


def as_packed(item: Item | None) -> Item | None:
    if isinstance(item, Value) and item.data is not None:
        return replace(item, is_packed=True)
    return item


def constant_layer(
    net: Network, source: Value, weights: Value, bias: Value | None, result: ElementType | None
) -> tuple[LinearLayer, Value]:
    """The layer, all in integers if it can be, and the source in the form that it takes.

    The first axis of the weights is the output channel.
    """
    assert weights.data is not None
    offsets = np.zeros(1) if bias is None or bias.data is None else bias.data.ravel()
    offsets = np.broadcast_to(offsets, weights.shape[0])
    whole = as_integers(weights)
    if whole and result and result.quantization and source.stored.dtype == result.dtype:
        sums = _integer_bias(source.stored, whole, offsets, result.quantization)
        if sums is not None:
            return LinearLayer(whole, sums, result, has_packed_weights=weights.is_packed), source

    whole, blocks = for_floats(weights)
    layer = LinearLayer(
        whole,
        _tensor("bias", offsets.astype(FLOAT)),
        has_packed_weights=weights.is_packed or blocks is not None,
        may_halve_weights=True,
        block_scales=blocks,
    )
    return layer, net.plain(source)


def for_floats(weights: Value) -> tuple[Tensor, BlockScales | None]:
    """Bytes with a scale for each row, or else floats, with the scales of any blocks in a row."""
    assert weights.data is not None
    if (whole := as_integers(weights)) and whole.dtype == INT8:
        return whole, None

    real = _tensor(weights.name, weights.data)
    if weights.steps is None or whole:
        return real, None
    steps = weights.steps.reshape(len(weights.steps), -1)
    changes = np.flatnonzero((steps[:, 1:] != steps[:, :-1]).any(axis=0)) + 1
    size = int(np.gcd.reduce(changes)) or steps.shape[1]
    return real, BlockScales(size, steps[:, ::size].copy()) if size >= _SHORTEST_BLOCK else None


def _tensor(name: str, data: NDArray[Any], coding: Quantization | None = None) -> Tensor:
    return Tensor.constant(name, np.ascontiguousarray(data), coding)


def as_integers(weights: Value) -> Tensor | None:
    """The quantized weights."""
    if weights.steps is None or weights.data is None:
        return None
    scales = weights.steps[(slice(None), *[slice(1)] * (weights.rank - 1))]
    if not np.all((weights.steps == scales) & (scales > 0) & (scales < np.inf)):
        return None

    whole = np.rint(weights.data / scales)
    if not np.abs(whole).max() <= 255:
        return None
    return integer_weights(weights.name, whole, scales.ravel().copy())


def integer_weights(name: str, whole: NDArray[Any], scales: NDArray[np.float32]) -> Tensor:
    """From steps within 255 of zero. They need 16 bits only if no one zero point fits them all."""
    if np.ptp(whole) <= 255:
        dtype, zero_point = INT8, np.clip(0, -128 - whole.min(), 127 - whole.max())
    else:
        dtype, zero_point = INT16, 0
    coding = Quantization(scales, np.array([zero_point], INT64))
    return _tensor(name, (whole + zero_point).astype(dtype), coding)


def _integer_bias(
    source: Tensor, weights: Tensor, offsets: NDArray[Any], coding: Quantization
) -> Tensor | None:
    """The bias in the accumulator's scale, or None if the accumulator could overflow."""
    assert weights.data is not None and weights.quantization is not None
    scales = weights.quantization.scales.astype(float) * source.scale
    bias = np.rint(offsets / scales)

    steps = weights.data.reshape(len(bias), -1).astype(INT32) - weights.zero_point
    least, greatest = sum_range(source, steps, bias)
    left_shifts = np.where(scales < coding.scale, 1, 2 * scales / coding.scale)
    largest = np.maximum(-least, greatest) * left_shifts
    return _tensor("bias", bias.astype(INT32)) if np.all(largest <= INT32_MAX) else None
