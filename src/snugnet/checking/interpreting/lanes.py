"""Numbers and memory for many iterations of a loop at once.

A value is an array with an axis for each such loop around it, the innermost first. So NumPy's
broadcasting computes a value only once for the iterations that share it.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.ir.function import Function
from snugnet.ir.running.evaluator import library_function
from snugnet.ir.types import DType, Type

Lanes = NDArray[Any]
Position = int | NDArray[np.int64]
"""One that all iterations share is a Python integer, which is quicker to compute with."""

LANES_AT_ONCE = 1 << 18
"""Larger arrays would leave the processor's cache."""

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


def folded(symbol: str, first: Lanes, terms: Lanes) -> Lanes:
    """One term after another, along the first axis."""
    return np.asarray(reduce(_OPERATIONS[symbol], terms, first))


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

    def read(self, dtype: np.dtype[Any], index: Position, active: Lanes) -> Lanes:
        elements, index = self._checked(dtype, index, active)
        if isinstance(index, int):
            return elements[..., index].copy()
        return np.asarray(elements[(*self._own, index)])

    def write(self, index: Position, value: Lanes, active: Lanes, extents: tuple[int, ...]) -> None:
        """`extents` are those of all the loops around the store."""
        elements, index = self._checked(value.dtype, index, active)
        own = elements.shape[:-1]
        if isinstance(index, int) and own == extents:
            np.copyto(elements[..., index], value, where=active)
            return

        if np.broadcast_shapes(np.shape(index), own) != extents:
            raise OutOfStepError  # Several iterations write one element.
        *place, value, active = np.broadcast_arrays(*self._own, index, value, active)
        elements[tuple(axis[active] for axis in place)] = value[active]

    @cached_property
    def _own(self) -> tuple[Lanes, ...]:
        return np.indices(self._content.shape[:-1], sparse=True)

    def _checked(
        self, dtype: np.dtype[Any], index: Position, active: Lanes
    ) -> tuple[Lanes, Position]:
        """The elements, and the index with those of idle iterations moved inside."""
        count = self._content.shape[-1] // dtype.itemsize
        if isinstance(index, int):
            if not 0 <= index < count:
                raise OutOfStepError
        elif index.min() < 0 or index.max() >= count:
            if not count or (((index < 0) | (index >= count)) & active).any():
                raise OutOfStepError
            index = index.clip(0, count - 1)
        return self._content[..., : count * dtype.itemsize].view(dtype), index


class LanePointer(NamedTuple):
    storage: LaneStorage
    offset: Position = 0
    """In bytes."""

    @staticmethod
    def to(array: NDArray[Any]) -> "LanePointer":
        """All iterations share the array, which must be contiguous."""
        return LanePointer(LaneStorage(array.reshape(-1).view(np.uint8)))

    @staticmethod
    def to_new(size: int, extents: tuple[int, ...]) -> "LanePointer":
        return LanePointer(LaneStorage(np.zeros((*extents, size), np.uint8)))

    def moved(self, elements: Position, size: int) -> "LanePointer":
        return LanePointer(self.storage, self.offset + elements * size)

    def element(self, elements: Position, size: int) -> Position:
        """The index of the one so many further on, from the start of the storage."""
        first, rest = self.offset // size, self.offset % size
        if rest if isinstance(rest, int) else rest.any():
            raise OutOfStepError
        return first + elements
