"""Numbers and memory for many iterations of a loop at once.

A value is an array with an axis for each such loop around it, the innermost first. So NumPy's
broadcasting computes a value only once for the iterations that share it.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.ir.function import Function
from snugnet.ir.running.evaluator import library_function
from snugnet.ir.types import DType, Type

Lanes = NDArray[Any]

_OPERATIONS: dict[str, Callable[[Lanes, Lanes], Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "//": np.floor_divide,
    "%": np.mod,
    "<<": np.left_shift,
    ">>": np.right_shift,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "/": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "min": lambda a, b: np.where(b < a, b, a),
    "max": lambda a, b: np.where(b > a, b, a),
}
_EXACT: dict[str, Callable[..., Any]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "trunc": np.trunc,
    "rint": np.rint,
    "nearbyint": np.rint,
    "fabs": np.fabs,
    "sqrt": np.sqrt,
    "copysign": np.copysign,
}
"""The functions of `math.h` whose results every library must round alike."""


class OutOfStepError(Exception):
    """The iterations cannot run together. The IR's plain interpreter runs them, or says why not."""


@cache
def numpy_type(type: Type) -> np.dtype[Any]:
    if not isinstance(type, DType) or type.lanes > 1:
        raise OutOfStepError
    return np.dtype(str(type))


def combined(symbol: str, left: Lanes, right: Lanes) -> Lanes:
    return np.asarray(_OPERATIONS[symbol](left, right))


def from_library(function: Function, arguments: Sequence[Lanes]) -> Lanes:
    """Constant tables are made with this machine's `math.h`, so NumPy's rounding would not do."""
    dtype = arguments[0].dtype
    if exact := _EXACT.get(function.name.removesuffix("f" * (dtype == np.float32))):
        return np.asarray(exact(*arguments))
    return np.asarray(
        np.frompyfunc(library_function(function), len(arguments), 1)(*arguments), dtype
    )


class LaneStorage:
    """An allocation. Each iteration of the loops around it has its own bytes."""

    def __init__(self, content: NDArray[np.uint8]) -> None:
        self._content = content
        self._own = np.indices(content.shape[:-1], sparse=True)

    def read(self, dtype: np.dtype[Any], index: Lanes, active: Lanes) -> Lanes:
        elements, index = self._checked(dtype, index, active)
        return np.array(elements[(*self._own, index)] if index.ndim else elements[..., index])

    def write(self, index: Lanes, value: Lanes, active: Lanes, extents: tuple[int, ...]) -> None:
        """`extents` are those of all the loops around the store."""
        elements, index = self._checked(value.dtype, index, active)
        own = elements.shape[:-1]
        if not index.ndim and own == extents:
            np.copyto(elements[..., int(index)], value, where=active)
            return

        if np.broadcast_shapes(index.shape, own) != extents:
            raise OutOfStepError  # Several iterations write one element.
        *place, value, active = np.broadcast_arrays(*self._own, index, value, active)
        elements[tuple(axis[active] for axis in place)] = value[active]

    def _checked(self, dtype: np.dtype[Any], index: Lanes, active: Lanes) -> tuple[Lanes, Lanes]:
        """The elements, and the index with those of idle iterations moved inside."""
        count = self._content.shape[-1] // dtype.itemsize
        if index.min() < 0 or index.max() >= count:
            if not count or (((index < 0) | (index >= count)) & active).any():
                raise OutOfStepError
            index = np.asarray(index.clip(0, count - 1))
        return self._content[..., : count * dtype.itemsize].view(dtype), index


class LanePointer(NamedTuple):
    storage: LaneStorage
    offset: Lanes
    """In bytes."""

    @staticmethod
    def to(array: NDArray[Any]) -> "LanePointer":
        """All iterations share the array, which must be contiguous."""
        return LanePointer(LaneStorage(array.reshape(-1).view(np.uint8)), np.zeros((), np.int64))

    @staticmethod
    def to_new(size: int, extents: tuple[int, ...]) -> "LanePointer":
        content = np.zeros(math.prod(extents) * size, np.uint8).reshape(*extents, size)
        return LanePointer(LaneStorage(content), np.zeros((), np.int64))

    def moved(self, elements: Lanes, size: int) -> "LanePointer":
        return LanePointer(self.storage, np.asarray(self.offset + elements.astype(np.int64) * size))

    def element(self, elements: Lanes, size: int) -> Lanes:
        """The index of the one so many further on, from the start of the storage."""
        if size > 1 and (self.offset % size).any():
            raise OutOfStepError
        return np.asarray(self.offset // size + elements)
