"""The tensors of a .tflite operator, with their values as stored and as real numbers."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.checking.frameworks.schema import integers, type_name


@dataclass(frozen=True, eq=False)
class Operand:
    tensor: Any
    """The schema's object."""
    values: NDArray[Any] | None = None
    """None for a result that is yet to be computed, and for a constant of the file."""
    content: NDArray[np.uint8] | None = None
    """The bytes of a constant, which may be packed or sparse."""

    @property
    def is_constant(self) -> bool:
        return self.content is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return integers(self.tensor.shape) if self.values is None else self.values.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(re.sub("int[24]$", "int8", type_name(self.tensor)))

    @property
    def is_quantized(self) -> bool:
        scales = self.tensor.quantization and self.tensor.quantization.scale
        return scales is not None and len(scales) > 0 and self.dtype.kind in "iu"

    @property
    def has_free_axes(self) -> bool:
        """A shape of no axes may stand for one whose rank the converter did not know."""
        is_unranked = not self.shape and not self.tensor.hasRank
        return is_unranked or -1 in integers(self.tensor.shapeSignature)

    def stored(self) -> NDArray[Any]:
        if self.values is not None:
            return self.values
        assert self.content is not None
        values = np.frombuffer(self.content.tobytes(), self.dtype)
        if (name := type_name(self.tensor)) != self.dtype.name:
            bits = int(name[-1])
            fields = [values << (8 - bits - low) >> (8 - bits) for low in range(0, 8, bits)]
            values = np.stack(fields, axis=1).ravel()
        return values[: math.prod(self.shape)].reshape(self.shape)

    def real(self) -> NDArray[Any]:
        """Quantized values become doubles, which hold them exactly."""
        if not self.is_quantized:
            return self.stored()
        scales, zero_points = self._quantization()
        return np.asarray((self.stored() - zero_points) * scales)

    def encoded(self, reals: NDArray[Any]) -> NDArray[Any]:
        """The nearest values that this tensor can store."""
        if not self.is_quantized:
            return np.asarray(reals, self.dtype)
        scales, zero_points = self._quantization()
        steps, stored = np.nan_to_num(reals / scales), np.iinfo(self.dtype)
        whole = np.trunc(steps + np.copysign(0.5, steps)) + zero_points
        return np.asarray(np.clip(whole, stored.min, stored.max)).astype(self.dtype)

    def zeros(self) -> NDArray[Any]:
        return self.encoded(np.zeros(self.shape))

    def _quantization(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        quantization = self.tensor.quantization
        scales = np.array(quantization.scale, float)
        zero_points = np.resize(integers(quantization.zeroPoint) or [0], len(scales)).astype(float)
        later_axes = max(len(self.shape) - 1 - quantization.quantizedDimension, 0)
        shape = (-1, *[1] * later_axes) if len(scales) > 1 else ()
        return scales.reshape(shape), zero_points.reshape(shape)


def constant(tensor: Any, values: NDArray[Any]) -> Operand:
    return Operand(tensor, values, np.frombuffer(values.tobytes(), np.uint8))
