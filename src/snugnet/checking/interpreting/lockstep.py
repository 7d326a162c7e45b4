"""Interprets a function with all iterations of its independent loops in step, as a GPU runs them.

NumPy then does the work of each statement for a whole tensor. The results are those of
`ir.interpret`, which is a thousand times slower, but which also finds what C leaves undefined.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.checking.interpreting.flat_loops import FlatLoop, as_flat, fold_of
from snugnet.checking.interpreting.lanes import (
    LANES_AT_ONCE,
    LanePointer,
    Lanes,
    OutOfStepError,
    Position,
    combined,
    folded,
    from_library,
    numpy_type,
)
from snugnet.graph.operator import INDEPENDENT
from snugnet.ir import expr, stmt
from snugnet.ir.buffer import Buffer
from snugnet.ir.function import Function
from snugnet.ir.types import IRError, Pointer, size_of
from snugnet.support.text import printable

_ALL, _NONE = np.array(True), np.array(False)


def interpret_in_lockstep(function: Function, *arrays: NDArray[Any]) -> None:
    """The function takes only buffers of fixed shapes. Raises `OutOfStepError`."""
    with np.errstate(all="ignore"):  # Idle iterations compute with whatever they hold.
        _Call((), _ALL).enter(function, [LanePointer.to(array) for array in arrays])


class _Call:
    def __init__(self, extents: tuple[int, ...], active: Lanes) -> None:
        self._extents = extents
        """Of the loops that run in step, the innermost first."""
        self._active = active
        """The iterations that a condition or a return has not left idle."""
        self._returned: Lanes = _NONE
        self._result: Any = None
        self._values: dict[expr.Var, Any] = {}
        self._flat_loops: dict[stmt.For, FlatLoop | None] = {}

    def enter(self, function: Function, arguments: Sequence[Any]) -> Any:
        if function.header == "math.h":
            return from_library(function, arguments)
        if function.linkage == "external" and not function.body:
            raise OutOfStepError
        self._values.update(zip(function.parameters, arguments, strict=True))
        self._run(function.body)
        return self._result

    # Statements

    def _run(self, body: stmt.Body) -> None:
        for statement in body:
            if self._active is _NONE:
                return
            self._execute(statement)

    def _execute(self, statement: stmt.Stmt) -> None:
        match statement:
            case stmt.Store():
                self._store(statement.buffer, statement.indices, self._value(statement.value))
            case stmt.Bind():
                self._values[statement.var] = self._value(statement.value)
            case stmt.For():
                self._loop(statement)
            case stmt.If():
                holds = self._value(statement.condition)
                self._run_where(holds, statement.body)
                self._run_where(~holds, statement.otherwise)
            case stmt.Switch():
                chosen = self._value(statement.value)
                for case in (each for each in statement.body if isinstance(each, stmt.Case)):
                    self._run_where(chosen == case.number, case.body)
            case stmt.While():
                self._repeat(statement)
            case stmt.Scope() | stmt.Attr():
                self._run(statement.body)
            case stmt.Block():
                self._execute(statement.as_plain())
            case stmt.Allocate(buffer=buffer):
                count = max(int(self._value(_end(buffer)).max()), 0)
                size = count * size_of(buffer.element)
                self._values[buffer.data] = LanePointer.to_new(size, self._extents)
                if statement.initial is not None:
                    self._store(buffer, (), self._value(statement.initial))
            case stmt.AllocateConst(buffer=buffer, data=data):
                plain = np.ascontiguousarray(data, data.dtype.type)
                self._values[buffer.data] = LanePointer.to(plain)
            case stmt.Invoke():
                result = self._call(statement.function, statement.arguments)
                if statement.result is not None:
                    self._values[statement.result] = result
            case stmt.Assert():
                if (self._active & ~self._value(statement.condition)).any():
                    raise IRError(printable(statement.message), statement.span)
            case stmt.Return():
                self._return(statement.value)
            case stmt.Comment() | stmt.Evaluate():
                pass
            case _:
                raise OutOfStepError

    def _loop(self, loop: stmt.For) -> None:
        start, stop = self._value(loop.start), self._value(loop.stop)
        trips = int(np.where(self._active, stop.astype(np.int64) - start, 0).max())
        is_alike = not (start.ndim or stop.ndim)

        if is_alike and trips > 1 and INDEPENDENT in loop.annotations:
            with self._in_step(loop, start, trips):
                self._run(loop.body)
        elif is_alike and trips > 1 and self._is_flat(loop):
            most = max(LANES_AT_ONCE // math.prod(self._extents), 1)
            for done in range(0, trips, most):
                self._run_flat(loop, np.asarray(start + done, start.dtype), min(most, trips - done))
        else:
            for trip in range(trips):
                self._values[loop.var] = position = np.asarray(start + trip, start.dtype)
                self._run_where(position < stop, loop.body)

    @contextmanager
    def _in_step(self, loop: stmt.For, start: Lanes, trips: int) -> Iterator[None]:
        outer = self._extents
        positions = start + np.arange(trips, dtype=start.dtype)
        self._values[loop.var] = positions.reshape(trips, *[1] * len(outer))
        self._extents = (trips, *outer)
        yield
        self._extents = outer
        if self._returned.ndim > len(outer):
            raise OutOfStepError

    def _is_flat(self, loop: stmt.For) -> bool:
        if loop not in self._flat_loops:
            self._flat_loops[loop] = as_flat(loop)
        if (flat := self._flat_loops[loop]) is None:
            return False
        written = {self._values[store.buffer.data].storage for store in flat.stores}
        values = map(self._values.get, flat.reads)
        read = (value.storage for value in values if isinstance(value, LanePointer))
        return len(written) == len(flat.stores) and written.isdisjoint(read)

    def _run_flat(self, loop: stmt.For, start: Lanes, trips: int) -> None:
        """The terms are computed in step, and folded in the loop's order, so floats round alike."""
        folds = []
        with self._in_step(loop, start, trips):
            for step in loop.body:
                if isinstance(step, stmt.Store) and (fold := fold_of(step)) is not None:
                    terms = np.broadcast_to(self._value(fold.right), self._extents)
                    folds.append((step.buffer, fold, terms))
                else:
                    self._execute(step)
        for total, fold, terms in folds:
            self._store(total, (), folded(fold.symbol, self._value(fold.left), terms))

    def _repeat(self, loop: stmt.While) -> None:
        with self._where(_ALL):
            while self._active is not _NONE and self._keep(self._value(loop.condition)):
                self._run(loop.body)

    def _store(self, buffer: Buffer, indices: Sequence[expr.Expr], value: Lanes) -> None:
        stored = np.asarray(value, numpy_type(buffer.element))
        pointer: LanePointer = self._values[buffer.data]
        index = pointer.element(self._offset(buffer, indices), stored.itemsize)
        pointer.storage.write(index, stored, self._active, self._extents)

    def _return(self, value: expr.Expr | None) -> None:
        if value is not None:
            own = self._value(value)
            self._result = own if self._result is None else _blend(self._active, own, self._result)
        self._returned, self._active = self._returned | self._active, _NONE

    # Conditions

    def _run_where(self, condition: Lanes, body: stmt.Body) -> None:
        if body:
            with self._where(condition):
                self._run(body)

    @contextmanager
    def _where(self, condition: Lanes) -> Iterator[None]:
        outer, returned = self._active, self._returned
        self._keep(condition)
        yield
        self._active = outer
        if self._returned is not returned:
            self._keep(~self._returned)

    def _keep(self, condition: Lanes) -> bool:
        """Leave the other iterations idle, and tell whether any is still active."""
        if not condition.all():
            active = self._active & condition
            self._active = active if active.any() else _NONE
        return self._active is not _NONE

    # Expressions

    def _value(self, value: expr.Expr) -> Any:
        match value:
            case expr.Var():
                return self._values[value]
            case expr.Const():
                return _constant(value)
            case expr.Binary():
                return self._binary(value)
            case expr.Load(buffer=buffer):
                dtype, pointer = numpy_type(buffer.element), self._values[buffer.data]
                index = pointer.element(self._offset(buffer, value.indices), dtype.itemsize)
                return pointer.storage.read(dtype, index, self._active)
            case expr.Cast(type=Pointer()):
                return self._value(value.value)
            case expr.Cast():
                return self._value(value.value).astype(numpy_type(value.type))
            case expr.Select():
                return self._select(value)
            case expr.Call():
                return self._call(value.function, value.arguments)
            case expr.Address(buffer=buffer):
                elements = self._offset(buffer, value.indices)
                return self._values[buffer.data].moved(elements, size_of(buffer.element))
            case expr.Advance(type=Pointer(element=element)):
                return self._value(value.pointer).moved(
                    self._position(value.elements), size_of(element)
                )
            case expr.AccessPointer(type=Pointer(element=element)):
                return self._value(value.data).moved(self._position(value.offset), size_of(element))
        raise OutOfStepError

    def _binary(self, value: expr.Binary) -> Lanes:
        left: Lanes = self._value(value.left)
        if not value.short_circuits:
            result = combined(value.symbol, left, self._value(value.right))
            return result.astype(numpy_type(value.type), copy=False)
        right = self._value_where(left if value.symbol == "&" else ~left, value.right)
        return left if right is None else combined(value.symbol, left, right)

    def _value_where(self, condition: Lanes, value: expr.Expr) -> Any:
        """None if no iteration needs it."""
        with self._where(condition):
            return None if self._active is _NONE else self._value(value)

    def _select(self, select: expr.Select) -> Any:
        holds = self._value(select.condition)
        if_true = self._value_where(holds, select.if_true)
        if_false = self._value_where(~holds, select.if_false)
        if if_true is None or if_false is None:
            return if_false if if_true is None else if_true
        return _blend(holds, if_true, if_false)

    def _call(self, function: Function, arguments: Sequence[expr.Expr]) -> Any:
        values = [self._value(argument) for argument in arguments]
        return _Call(self._extents, self._active).enter(function, values)

    def _offset(self, buffer: Buffer, indices: Sequence[expr.Expr]) -> Position:
        offset: Position = 0
        for axis, index in enumerate(indices):
            position = self._position(index)
            if buffer.strides:
                offset = offset + position * self._uniform(buffer.strides[axis])
            else:
                offset = offset * self._uniform(buffer.shape[axis]) + position if axis else position
        return offset + self._position(buffer.elem_offset)

    def _position(self, value: expr.Expr) -> Position:
        result: Lanes = self._value(value)
        return result.astype(np.int64) if result.ndim else int(result)

    def _uniform(self, value: expr.Expr) -> int:
        if not isinstance(result := self._position(value), int):
            raise OutOfStepError
        return result


@lru_cache(4096)
def _constant(value: expr.Const) -> Lanes:
    return np.array(value.value, numpy_type(value.type))


@lru_cache(256)
def _end(buffer: Buffer) -> expr.Expr:
    return buffer.elem_offset + buffer.footprint


def _blend(condition: Lanes, if_true: Any, if_false: Any) -> Any:
    if not isinstance(if_true, LanePointer):
        return np.where(condition, if_true, if_false)
    if if_true.storage is not if_false.storage:
        raise OutOfStepError
    offset = np.where(condition, if_true.offset, if_false.offset).astype(np.int64)
    return LanePointer(if_true.storage, offset if offset.ndim else int(offset))
