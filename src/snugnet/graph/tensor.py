"""Tensors, and how they divide into the rows that kernels work on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero point), with one pair for the tensor or for each channel."""

    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]

    @staticmethod
    def of(scale: float, zero_point: int = 0) -> "Quantization":
        return Quantization(np.array([scale], np.float32), np.array([zero_point], np.int64))

    @property
    def scale(self) -> float:
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0])


class ElementType(NamedTuple):
    dtype: np.dtype[Any]
    quantization: Quantization | None = None


@dataclass(frozen=True, eq=False)
class Tensor:
    """Elements in row-major order, channels last. A constant one has `data`."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    data: NDArray[Any] | None = field(default=None, repr=False)
    alias: str = field(default="", kw_only=True, repr=False)
    """A second name that a user may call an input or output by."""
    labels: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
    """For an output that stands for text: the text of each value, from zero on."""

    @staticmethod
    def constant(
        name: str, data: NDArray[Any], quantization: Quantization | None = None
    ) -> "Tensor":
        return Tensor(name, data.shape, data.dtype, quantization, data)

    @cached_property
    def count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def bytes(self) -> int:
        return self.count * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def scale(self) -> float:
        assert self.quantization is not None, "the tensor is not quantized, so it has no scale"
        return self.quantization.scale

    @property
    def zero_point(self) -> int:
        """The stored value that means zero."""
        return 0 if self.quantization is None or self.is_float else self.quantization.zero_point

    @property
    def lowest(self) -> float:
        """The least finite value that can be stored."""
        if self.dtype.kind == "b":
            return 0
        return float(np.finfo(self.dtype).min) if self.is_float else int(np.iinfo(self.dtype).min)

    def is_coded_like(self, other: "Tensor") -> bool:
        """Whether equal stored values mean equal numbers in both."""
        if self.dtype != other.dtype or not (self.quantization and other.quantization):
            return self.dtype == other.dtype
        return (self.scale, self.zero_point) == (other.scale, other.zero_point)

    def steps_for(self, reals: NDArray[np.float64]) -> NDArray[np.float64]:
        """The stored values that real numbers would take: saturated, but not rounded."""
        limits = np.iinfo(self.dtype)
        return np.clip(reals / self.scale + self.zero_point, limits.min, limits.max)

    def steps_off_in(self, other: "Tensor") -> float:
        """The most that requantizing to the other's scale and zero point changes a value."""
        if self.is_coded_like(other):
            return 0
        if self.dtype != other.dtype or other.scale == 0:
            return math.inf
        limits = np.iinfo(self.dtype)
        stored = np.linspace(limits.min, limits.max, 2 ** min(limits.bits, 16))
        return float(
            np.abs(other.steps_for((stored - self.zero_point) * self.scale) - stored).max()
        )

    @cached_property
    def row_grid(self) -> Shape:
        """The leading axes, which number the rows: the batch, and the height or time."""
        return self.shape[: min(2, max(len(self.shape) - 1, 0))]

    @cached_property
    def row_shape(self) -> Shape:
        return self.shape[len(self.row_grid) :] or (1,)

    @cached_property
    def rows(self) -> int:
        """The rows of the whole batch."""
        return math.prod(self.row_grid)

    @cached_property
    def height(self) -> int:
        """The rows of one item of the batch."""
        return self.row_grid[-1] if self.row_grid else 1

    @cached_property
    def row_elements(self) -> int:
        return math.prod(self.row_shape)

    @cached_property
    def row_bytes(self) -> int:
        return self.row_elements * self.dtype.itemsize


def find_named(tensors: Sequence[Tensor], name: str) -> int | None:
    """The position of the first tensor with this name, or else with this alias."""
    for names in ([t.name for t in tensors], [t.alias for t in tensors]):
        if name and name in names:
            return names.index(name)
    return None


def describe_type(dtype: object, shape: Shape) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"
