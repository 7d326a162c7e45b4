"""What a name in an ONNX graph stands for, and how that is stored."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.importers.onnx.types import FLOAT, INT8, in_working_type
from snugnet.ops.elementwise.flip_sign import sign_offset

Axes = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor as the model sees it. Nothing is transposed or converted until a kernel needs it.

    So an image stays channels last from one convolution to the next, and a float that came from
    `DequantizeLinear` stays int8 or int16. Unsigned steps are stored as signed ones, which suit
    the tuned kernels.
    """

    stored: Tensor
    axes: Axes
    """The model's axis that each stored axis is. A constant's are in order."""
    dtype: np.dtype[Any]
    steps: NDArray[np.float32] | None = field(default=None, repr=False)
    """For a dequantized constant: the scale of each element."""
    is_packed: bool = False
    """For a constant: whether the file holds it in few bits, or as indices into a palette."""

    @staticmethod
    def of(tensor: Tensor, axes: Axes | None = None) -> "Value":
        return Value(tensor, axes or tuple(range(len(tensor.shape))), tensor.dtype)

    @staticmethod
    def constant(
        data: ArrayLike, name: str = "constant", steps: NDArray[np.float32] | None = None
    ) -> "Value":
        array = in_working_type(np.asarray(data))
        return replace(Value.of(Tensor.constant(name, array)), steps=steps)

    @property
    def name(self) -> str:
        return self.stored.name

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> Shape:
        return tuple(self.stored.shape[self.axes.index(axis)] for axis in range(self.rank))

    @property
    def count(self) -> int:
        return self.stored.count

    @property
    def data(self) -> NDArray[Any] | None:
        return self.stored.data

    @property
    def is_float(self) -> bool:
        return self.dtype == FLOAT

    @property
    def is_quantized(self) -> bool:
        """Whether it is a float that is stored as int8 or as int16."""
        return self.is_float and not self.stored.is_float

    @property
    def is_coded(self) -> bool:
        """Whether it is a float that is stored as int8."""
        return self.is_float and self.stored.dtype == INT8

    def holding(self, tensor: Tensor, axes: Axes | None = None) -> "Value":
        """A value of the same type, from an operator that only moves stored values."""
        return Value(tensor, self.axes if axes is None else axes, self.dtype)

    def transposed(self, order: Axes) -> "Value":
        if self.data is None:
            return replace(self, axes=tuple(order.index(axis) for axis in self.axes))
        steps = None if self.steps is None else self.steps.transpose(order)
        moved = Value.constant(self.data.transpose(order), self.name, steps)
        return replace(moved, is_packed=self.is_packed)

    def with_last(self, *axes: int) -> Axes:
        """The stored order, with these axes moved to its end."""
        return (*(axis for axis in self.axes if axis not in axes), *axes)

    def as_stored(self, number: float) -> float | None:
        """The stored value that means exactly this number, if there is one."""
        if self.is_quantized:
            return self.stored.zero_point if number == 0 else None
        return number if self.stored.dtype == self.dtype else number + sign_offset(self.dtype)

    def coded(self, dtype: np.dtype[Any] = INT8) -> "Value | None":
        """The same float stored as int8 or int16, if it was quantized with one scale."""
        if self.data is None or self.steps is None or not self.count:
            return self if self.is_float and self.stored.dtype == dtype else None

        scale = self.steps.flat[0]
        if not (0 < scale < np.inf and np.all(self.steps == scale)):
            return None
        whole, limits = np.rint(self.data / scale), np.iinfo(dtype)
        zero_point = limits.min - min(whole.min(), 0)
        if max(whole.max(), 0) + zero_point > limits.max:
            return None
        data = np.asarray(whole + zero_point).astype(dtype)
        return self.holding(
            Tensor.constant(self.name, data, Quantization.of(float(scale), zero_point))
        )


def channels_last(rank: int) -> Axes:
    return (0, *range(2, rank), 1)
