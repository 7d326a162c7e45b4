"""Constant weights in the form that a `Convolution` takes: as small as the file allows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.types import FLOAT, INT8, INT32, INT64
from snugnet.importers.onnx.value import Value
from snugnet.ops.convolution import Convolution
from snugnet.ops.fixed_point import INT32_MAX
from snugnet.ops.stored_weights import halved


class Filter(NamedTuple):
    """A convolution without windows yet, the input that it takes, and its result's coding."""

    operator: Convolution
    source: Value
    coding: Quantization | None

    def output(self, net: Network, shape: Shape) -> Tensor:
        return net.tensor(shape, self.source.stored.dtype, self.coding)


def constant_filter(
    net: Network, source: Value, weights: Value, bias: Value | None, coding: Quantization | None
) -> Filter:
    """`weights` are [output channel, row, column, channel]. It is all integer if it can be."""
    assert weights.data is not None
    offsets = np.zeros(1) if bias is None or bias.data is None else bias.data.ravel()
    offsets = np.broadcast_to(offsets, weights.shape[0])
    whole = _as_integers(weights)

    if whole and source.is_coded and coding:
        sums = _integer_bias(source.stored, whole, offsets, coding)
        if sums is not None:
            return Filter(Convolution(whole, sums), source, coding)

    if whole is None or whole.dtype != INT8:
        whole = halved(_tensor(weights.name, weights.data))
    return Filter(
        Convolution(whole, _tensor("bias", offsets.astype(FLOAT))), net.plain(source), None
    )


def _tensor(name: str, data: NDArray[Any], coding: Quantization | None = None) -> Tensor:
    return Tensor(name, data.shape, data.dtype, coding, np.ascontiguousarray(data))


def _as_integers(weights: Value) -> Tensor | None:
    """They need 16 bits only if the channels differ in their zero points."""
    if weights.steps is None or weights.data is None:
        return None
    scales = weights.steps[:, :1, :1, :1]
    if not np.all((weights.steps == scales) & (scales > 0) & (scales < np.inf)):
        return None

    whole = np.rint(weights.data / scales)
    if not np.abs(whole).max() <= 255:
        return None
    if np.ptp(whole) <= 255:
        dtype, zero_point = INT8, np.clip(0, -128 - whole.min(), 127 - whole.max())
    else:
        dtype, zero_point = np.dtype("int16"), 0
    coding = Quantization(scales.ravel().copy(), np.array([zero_point], INT64))
    return _tensor(weights.name, (whole + zero_point).astype(dtype), coding)


def _integer_bias(
    source: Tensor, weights: Tensor, offsets: NDArray[Any], coding: Quantization
) -> Tensor | None:
    """None if a sum could overflow."""
    assert weights.data is not None and weights.quantization is not None
    scales = weights.quantization.scales.astype(float) * source.scale
    bias = np.rint(offsets / scales)

    sizes = np.abs(weights.data.astype(INT32) - weights.zero_point).sum(axis=(1, 2, 3), dtype=INT64)
    largest = (np.abs(bias) + 255 * sizes) * np.where(
        scales < coding.scale, 1, 2 * scales / coding.scale
    )
    return _tensor("bias", bias.astype(INT32)) if np.all(largest <= INT32_MAX) else None
