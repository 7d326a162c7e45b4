"""Dense layers of one vector as one matrix, and how its raw accumulators start and end."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.intrinsics import high_product, limit_to
from snugnet.ir.types import FLOAT32, INT32, INT64, UINT32, DType
from snugnet.kernels.filters.matvec import MatvecMicroKernel, MatvecProblem
from snugnet.kernels.kernel import require
from snugnet.numerics.filter_arithmetic import Finish, per_channel
from snugnet.numerics.fixed_point import INT32_MAX, Scaling, rescale, rescale_wide, rescale_within
from snugnet.numerics.integer_filter import channel_bias, scalings_of
from snugnet.numerics.stored_weights import halved
from snugnet.ops.recurrent.dense import Dense

_SHORT_SHIFTS = range(1, 18)
"""With these, an int16 layer's 16-bit multiplier and its shift make one int32 factor."""


class StackedLayers:
    """Layers with constant weights of one shape, and no clamp. Their rows lie end to end."""

    def __init__(self, layers: Sequence[Dense]) -> None:
        self.layers, self._source = layers, layers[0].source
        types = {layer.weights.dtype for layer in layers}
        require(len(types) == 1, "its gates' weights differ in type")
        stacked = Tensor.constant("weights", np.concatenate([_data(layer) for layer in layers]))
        self.matrix = np.asarray(halved(stacked).data)

        self._is_narrow_range = self.matrix.dtype == np.int8 and bool(self.matrix.min() > -128)
        self.accumulator = FLOAT32 if self._source.is_float else INT32
        self.is_plain_sum = stacked.is_float
        """Whether an accumulator is its layer's result as it is."""
        if self._source.dtype == np.int16:
            require(max(map(_magnitude, layers)) <= INT32_MAX, "its sums may pass 32 bits")

    @property
    def takes_vectors(self) -> bool:
        """Whether the finishers do."""
        scaled = (layer for layer in self.layers if not layer.gives_accumulators)
        return self._source.dtype != np.int16 or all(map(_wide_factor, scaled))

    def problem(self, units: int) -> MatvecProblem:
        """For so many units of every layer."""
        source, matrix = self._source, self.matrix
        compressed: Literal["int8", "float16"] | None = None
        if source.is_float and matrix.dtype != np.float32:
            compressed = "int8" if matrix.dtype == np.int8 else "float16"
        shape = units * len(self.layers), matrix.shape[1]
        dtype = DType.of(source.dtype)
        return MatvecProblem(dtype, *shape, source.zero_point, compressed, self._is_narrow_range)

    def initial(self, micro: MatvecMicroKernel) -> NDArray[Any]:
        """What each row's accumulator starts as."""
        if self.is_plain_sum:
            return np.concatenate([layer.float_bias for layer in self.layers])
        if self._source.is_float:
            return np.zeros(len(self.matrix), np.float32)

        bias = np.concatenate([channel_bias(layer.weights, layer.bias) for layer in self.layers])
        excess = micro.input_offset + self._source.zero_point
        bias -= (self.matrix.astype(np.int64) * excess).sum(axis=1)
        return bias.astype(np.int32)

    def finishers(self, b: Builder, saturates: bool) -> list[Finish]:
        """For each layer, from an accumulator and its unit to a float32 or an int32."""
        if self.is_plain_sum or self.layers[0].gives_accumulators:
            return [lambda total, unit: total] * len(self.layers)
        if self._source.is_float:
            return [_dequantizer(b, layer) for layer in self.layers]
        return [_requantizer(b, layer, saturates) for layer in self.layers]


def _data(layer: Dense) -> NDArray[Any]:
    assert layer.weights.data is not None
    return layer.weights.data


def _magnitude(layer: Dense) -> int:
    """A bound on the absolute value of an integer accumulator."""
    low, high = DType.of(layer.source.dtype).limits
    reach = max(high - layer.source.zero_point, layer.source.zero_point - low)
    products = np.abs(_data(layer).astype(np.int32)).sum(axis=1, dtype=np.int64) * reach
    offsets: list[int] = channel_bias(layer.weights, layer.bias).tolist()
    return int(products.max()) + max(map(abs, offsets))


def _scalings(layer: Dense) -> list[Scaling]:
    """One for each unit, or one for all."""
    scalings = scalings_of(layer.source, layer.weights, layer.result)
    return scalings if len(set(scalings)) > 1 else scalings[:1]


def _wide_factor(layer: Dense) -> int | None:
    """For int16 inputs: what a high product multiplies all units by, if that is their scaling."""
    scaling, *others = _scalings(layer)
    if others or scaling.shift not in _SHORT_SHIFTS:
        return None
    return scaling.short << (_SHORT_SHIFTS[-1] - scaling.shift)


def _requantizer(b: Builder, layer: Dense, saturates: bool) -> Finish:
    scale, result = _scaler(b, layer), layer.result

    def finish(total: Expr, unit: Expr) -> Expr:
        steps = scale(total, unit)
        if result.zero_point:
            steps = (steps.cast(UINT32) + result.zero_point % 2**32).cast(INT32)
        return limit_to(steps, DType.of(result.dtype)) if saturates else steps

    return finish


def _scaler(b: Builder, layer: Dense) -> Finish:
    scalings, bound, is_wide = (
        _scalings(layer),
        _magnitude(layer) + 1,
        layer.source.dtype == "int16",
    )
    if is_wide and (factor := _wide_factor(layer)):
        return lambda total, unit: high_product(total, factor)
    if not is_wide and len(scalings) == 1:
        return lambda total, unit: rescale_within(b, total, scalings[0], bound)

    multiplier = per_channel(b, "multipliers", np.array([s.multiplier for s in scalings], "i4"))
    shift = per_channel(b, "shifts", np.array([s.shift for s in scalings], "i1"))
    is_small = bound <= 2**30 and all(0 < scaling.shift < 31 for scaling in scalings)

    def scale(total: Expr, unit: Expr) -> Expr:
        if is_wide:
            return rescale_wide(total.cast(INT64), multiplier(unit), shift(unit))
        if not is_small or unit.dtype.lanes > 1:
            return rescale(total, multiplier(unit), shift(unit))
        product = b.bind("product", high_product(total << 1, multiplier(unit)))
        return (((product + (product >> 31)) >> (shift(unit) - 1)) + 1) >> 1

    return scale


def _dequantizer(b: Builder, layer: Dense) -> Finish:
    assert layer.weights.quantization is not None
    factors, offsets = layer.weights.quantization.scales, layer.float_bias
    scales = b.constant("scales", factors) if len(factors) > 1 else None
    bias = b.constant("bias", offsets) if offsets.any() else None

    def finish(total: Expr, unit: Expr) -> Expr:
        scaled = total * (float(factors[0]) if scales is None else scales[unit])
        return scaled if bias is None else scaled + bias[unit]

    return finish
