"""Evaluating expressions. A vector is a tuple of numbers, and a pointer is a `PointerValue`."""

import ctypes
import ctypes.util
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from snugnet.ir import scalars
from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import (
    AccessPointer,
    Address,
    Advance,
    Binary,
    Broadcast,
    Call,
    Cast,
    Const,
    Expr,
    Load,
    Ramp,
    Select,
    Var,
)
from snugnet.ir.function import Function
from snugnet.ir.running.memory import PointerValue, RaceWatch
from snugnet.ir.scalars import UndefinedError
from snugnet.ir.types import BOOL, FLOAT32, DType, Pointer, size_of

_IN_WINDOWS = {"fabsf": "fabs", "hypotf": "_hypotf"}
"""Its `math.h` defines these inline, by the others."""


class Evaluator:
    """The variables of one call."""

    def __init__(
        self, call: Callable[[Function, Sequence[Any]], Any], watches: list[RaceWatch]
    ) -> None:
        self.values: dict[Var, Any] = {}
        self.windows: dict[Buffer, list[range]] = {}
        """For each realized buffer, the positions that have storage."""
        self._call, self._watches = call, watches

    def copy(self) -> "Evaluator":
        """For a thread, whose variables are its own from here on."""
        twin = Evaluator(self._call, self._watches)
        twin.values, twin.windows = dict(self.values), dict(self.windows)
        return twin

    def __call__(self, value: Expr) -> Any:
        match value:
            case Var():
                return self.values[value]
            case Const():
                return value.value
            case Binary():
                return self._binary(value)
            case Load():
                return self._load(value)
            case Select():
                return self._select(value)
            case Cast(type=DType() as dtype):
                return _each_lane(partial(scalars.convert, dtype=dtype.scalar), self(value.value))
            case Cast():
                return self(value.value)
            case Broadcast():
                return (self(value.value),) * value.dtype.lanes
            case Ramp():
                start, scalar = self(value.start), value.start.dtype
                return tuple(scalars.apply("+", scalar, start, n) for n in range(value.dtype.lanes))
            case Call():
                return self._call(value.function, list(map(self, value.arguments)))
            case Address():
                return self._places(value.buffer, value.indices, is_access=False)[0]
            case Advance(type=Pointer(element=element)):
                return self(value.pointer).moved(self(value.elements), element)
        assert isinstance(value, AccessPointer) and isinstance(value.type, Pointer)
        return self(value.data).moved(self(value.offset), value.type.element)

    def store(self, buffer: Buffer, indices: tuple[Expr, ...], value: Any) -> None:
        element = buffer.element
        try:
            places = self._places(buffer, indices)
            parts = [value] if len(places) == 1 else _split(value, buffer.dtype.lanes)
            for place, part in zip(places, parts, strict=True):
                place.memory.write(place.offset, element, part)
                for watch in self._watches:
                    watch.touch(place, size_of(element), writes=True)
        except UndefinedError as error:
            raise UndefinedError(f"writing {Load(element, buffer, indices)}: {error}") from None

    def _load(self, load: Load) -> Any:
        element, parts = load.buffer.element, []
        try:
            for place in self._places(load.buffer, load.indices):
                parts.append(place.memory.read(place.offset, element))
                for watch in self._watches:
                    watch.touch(place, size_of(element), writes=False)
        except UndefinedError as error:
            raise UndefinedError(f"reading {load}: {error}") from None

        if len(parts) == 1:
            return parts[0]
        return tuple(parts) if load.buffer.dtype.lanes == 1 else sum(parts, ())

    def _places(
        self, buffer: Buffer, indices: Sequence[Expr], *, is_access: bool = True
    ) -> list[PointerValue]:
        """Where an element is, or each element of a vector."""
        index = list(map(self, indices))
        axes = self.windows.get(buffer)
        if axes is None:
            axes = [range(self(extent)) for extent in buffer.shape]
            strides, start = list(map(self, buffer.strides)), self(buffer.elem_offset)
        else:
            strides, start = [], 0

        places = []
        is_vector = bool(index) and isinstance(index[-1], tuple)
        for position in [[*index[:-1], last] for last in index[-1]] if is_vector else [index]:
            offset = 0
            for axis, (at, valid) in enumerate(zip(position, axes, strict=True)):
                repeats = buffer.auto_broadcast and strides and strides[axis] == 0
                if is_access and at not in valid and not repeats:
                    raise UndefinedError(
                        f"the index {at} on axis {axis} is outside {valid.start}:{valid.stop}"
                    )
                offset = (
                    offset + at * strides[axis]
                    if strides
                    else offset * len(valid) + at - valid.start
                )
            places.append(self.values[buffer.data].moved(start + offset, buffer.element))
        return places

    def _binary(self, value: Binary) -> Any:
        symbol, dtype, left = value.symbol, value.left.dtype, self(value.left)
        if dtype.lanes > 1:
            return tuple(map(partial(scalars.apply, symbol, dtype.scalar), left, self(value.right)))
        if dtype == BOOL and (symbol, left) in (("&", 0), ("|", 1)):
            return left
        return scalars.apply(symbol, dtype, left, self(value.right))

    def _select(self, value: Select) -> Any:
        condition = self(value.condition)
        if not isinstance(condition, tuple):
            return self(value.if_true if condition else value.if_false)
        lanes = zip(condition, self(value.if_true), self(value.if_false), strict=True)
        return tuple(if_true if holds else if_false for holds, if_true, if_false in lanes)


def _each_lane(change: Callable[[Any], Any], value: Any) -> Any:
    return tuple(map(change, value)) if isinstance(value, tuple) else change(value)


def _split(vector: tuple[Any, ...], lanes: int) -> list[Any]:
    if lanes == 1:
        return list(vector)
    return [vector[first : first + lanes] for first in range(0, len(vector), lanes)]


@cache
def library_function(function: Function) -> Callable[..., float]:
    """This machine's own `math.h` function, which rounds as the built code's will."""
    if sys.platform == "win32":
        library, name = "ucrtbase", _IN_WINDOWS.get(function.name, function.name)
    else:
        library, name = ctypes.util.find_library("m"), function.name

    symbol = ctypes.CDLL(library)[name]
    real = ctypes.c_float if function.result == FLOAT32 and name != "fabs" else ctypes.c_double
    symbol.restype, symbol.argtypes = real, [real] * len(function.parameters)
    return symbol
