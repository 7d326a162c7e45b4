"""Interprets a function with all iterations of its independent loops in step, as a GPU runs them.

NumPy then does the work of each statement for a whole tensor. The results are those of
`ir.interpret`, which is a thousand times slower, but which also finds what C leaves undefined.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.checking.interpreting.lanes import (
    LanePointer,
    Lanes,
    OutOfStepError,
    combined,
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
                self._store(statement.buffer, statement.indices, statement.value)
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
                count = max(int(self._value(buffer.elem_offset + buffer.footprint).max()), 0)
                size = count * size_of(buffer.element)
                self._values[buffer.data] = LanePointer.to_new(size, self._extents)
                if statement.initial is not None:
                    self._store(buffer, (), statement.initial)
            case stmt.AllocateConst(buffer=buffer, data=data):
                plain = np.ascontiguousarray(data, data.dtype.name)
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

        if INDEPENDENT in loop.annotations and is_alike and trips > 1:
            outer = self._extents
            positions = start + np.arange(trips, dtype=start.dtype)
            self._values[loop.var] = positions.reshape(trips, *[1] * len(outer))
            self._extents = (trips, *outer)
            self._run(loop.body)
            self._extents = outer
            if self._returned.ndim > len(outer):
                raise OutOfStepError
            return

        for trip in range(trips):
            self._values[loop.var] = position = np.asarray(start + trip, start.dtype)
            self._run_where(position < stop, loop.body)

    def _repeat(self, loop: stmt.While) -> None:
        with self._where(_ALL):
            while self._active is not _NONE and self._keep(self._value(loop.condition)):
                self._run(loop.body)

    def _store(self, buffer: Buffer, indices: Sequence[expr.Expr], value: expr.Expr) -> None:
        stored = np.asarray(self._value(value), numpy_type(buffer.element))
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
                return np.array(value.value, numpy_type(value.type))
            case expr.Binary(short_circuits=True):
                left = self._value(value.left)
                right = self._value_where(left if value.symbol == "&" else ~left, value.right)
                return left if right is None else combined(value.symbol, left, right)
            case expr.Binary():
                result = combined(value.symbol, self._value(value.left), self._value(value.right))
                return result.astype(numpy_type(value.type), copy=False)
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
                    self._value(value.elements), size_of(element)
                )
            case expr.AccessPointer(type=Pointer(element=element)):
                return self._value(value.data).moved(self._value(value.offset), size_of(element))
        raise OutOfStepError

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

    def _offset(self, buffer: Buffer, indices: Sequence[expr.Expr]) -> Lanes:
        offset: Any = np.zeros((), np.int64)
        for axis, index in enumerate(indices):
            position = self._value(index).astype(np.int64)
            if buffer.strides:
                offset = offset + position * int(self._uniform(buffer.strides[axis]))
            else:
                offset = offset * int(self._uniform(buffer.shape[axis])) + position
        return np.asarray(offset + self._value(buffer.elem_offset).astype(np.int64))

    def _uniform(self, value: expr.Expr) -> Lanes:
        result: Lanes = self._value(value)
        if result.ndim:
            raise OutOfStepError
        return result


def _blend(condition: Lanes, if_true: Any, if_false: Any) -> Any:
    if not isinstance(if_true, LanePointer):
        return np.where(condition, if_true, if_false)
    if if_true.storage is not if_false.storage:
        raise OutOfStepError
    return LanePointer(if_true.storage, np.where(condition, if_true.offset, if_false.offset))
