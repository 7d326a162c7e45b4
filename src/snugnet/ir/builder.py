"""The Builder writes one function. Its `with` blocks open and close the function's frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from snugnet.ir.buffer import Buffer, Index
from snugnet.ir.expr import Cast, Const, Expr, Operand, Var, as_expr, known_value
from snugnet.ir.function import Function, Linkage, Native, accepts
from snugnet.ir.stmt import (
    Allocate,
    AllocateConst,
    Bind,
    Body,
    Case,
    Comment,
    For,
    If,
    Invoke,
    Return,
    Scope,
    Stmt,
    Store,
    Switch,
)
from snugnet.ir.types import BOOL, DType, IRError, Pointer, Type


class Builder:
    def __init__(self) -> None:
        self._frames: list[list[Stmt]] = []
        self._parameters: list[Var] = []
        self._returns: Type | None = None
        self._result: Function | None = None

    @property
    def result(self) -> Function:
        if self._result is None:
            raise IRError("the builder has not finished a function")
        return self._result

    # Frames

    @contextmanager
    def function(
        self,
        name: str,
        *,
        linkage: Linkage = "private",
        summary: str = "",
        natives: Sequence[Native] = (),
    ) -> Iterator[None]:
        if self._frames or self._result is not None:
            raise IRError("a builder makes one function; start another builder")

        self._parameters, self._returns = [], None
        self._frames.append([])
        try:
            yield
        finally:
            body = tuple(self._frames.pop())
        parameters = tuple(self._parameters)
        self._result = Function(
            name, parameters, body, self._returns, linkage, summary, tuple(natives)
        )

    @contextmanager
    def serial(self, name: str, stop: Operand, *, start: Operand = 0) -> Iterator[Expr]:
        """A loop from `start` up to `stop`. One known to run once is written without the loop."""
        stop = as_expr(stop)
        first = as_expr(start, stop.type)
        if first.type != stop.type or not stop.dtype.is_integer or stop.dtype.lanes > 1:
            raise IRError(f"a loop cannot run from {first.type} to {stop.type}")

        if known_value(stop - first) == 1:
            with self.scope():
                yield first
            return

        var = Var(stop.type, name)
        with self._frame(lambda body: For(var, first, stop, body)):
            yield var

    @contextmanager
    def grid(self, **extents: Operand) -> Iterator[tuple[Expr, ...]]:
        """Nested loops from zero, the first outermost."""
        with ExitStack() as loops:
            yield tuple(loops.enter_context(self.serial(*loop)) for loop in extents.items())

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        if condition.type != BOOL:
            raise IRError(f"a condition must be bool, not {condition.type}")
        with self._frame(lambda body: If(condition, body)):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` just closed."""
        branch = self._top[-1] if self._top else None
        if not isinstance(branch, If) or branch.otherwise:
            raise IRError("`otherwise` must come straight after a `when`")
        self._top.pop()
        with self._frame(lambda body: replace(branch, otherwise=body)):
            yield

    @contextmanager
    def switch(self, value: Expr) -> Iterator[None]:
        def close(body: Body) -> Stmt:
            if not all(isinstance(statement, Case) for statement in body):
                raise IRError("only `case` may stand directly in a `switch`")
            return Switch(value, body)

        with self._frame(close):
            yield

    @contextmanager
    def case(self, number: int) -> Iterator[None]:
        with self._frame(lambda body: Case(number, body)):
            yield

    @contextmanager
    def scope(self) -> Iterator[None]:
        with self._frame(Scope):
            yield

    # Declarations

    def parameter(self, name: str, type: Type) -> Var:
        return self._add_parameter(Var(type, name))

    def input(self, name: str, element: Type, shape: Sequence[Operand]) -> Buffer:
        """A buffer parameter that the function only reads."""
        buffer = Buffer.declare(name, Pointer(element, readonly=True), shape)
        self._add_parameter(buffer.data)
        return buffer

    def output(self, name: str, element: Type, shape: Sequence[Operand]) -> Buffer:
        buffer = Buffer.declare(name, Pointer(element), shape)
        self._add_parameter(buffer.data)
        return buffer

    def bind(self, name: str, value: Operand) -> Expr:
        """Evaluate now, and name the result for the rest of the frame."""
        value = as_expr(value)
        if isinstance(value, Var | Const):
            return value
        var = Var(value.type, name)
        self._top.append(Bind(var, value))
        return var

    def variable(self, name: str, initial: Operand, dtype: DType | None = None) -> Buffer:
        """A scalar buffer that becomes a C variable. Read `.value`, and write with `assign`."""
        initial = as_expr(initial, dtype)
        buffer = Buffer.declare(name, Pointer(dtype or initial.dtype), ())
        self._top.append(Allocate(buffer, "local", 1, _converted(initial, buffer.element)))
        return buffer

    def local(self, name: str, element: Type, shape: Sequence[int]) -> Buffer:
        """A small array on the stack."""
        buffer = Buffer.declare(name, Pointer(element), shape)
        self._top.append(Allocate(buffer, "local", 1))
        return buffer

    def scratch(self, name: str, dtype: DType, shape: Sequence[int], alignment: int = 1) -> Buffer:
        """Uninitialised storage in a workspace pool."""
        buffer = Buffer.declare(name, Pointer(dtype), shape)
        self._top.append(Allocate(buffer, "global", max(alignment, dtype.bytes)))
        return buffer

    def constant(self, name: str, data: NDArray[Any], alignment: int = 1) -> Buffer:
        """Read-only storage in a constant pool."""
        dtype = DType.of(data.dtype)
        buffer = Buffer.declare(name, Pointer(dtype, readonly=True), data.shape)
        self._top.append(AllocateConst(buffer, data, max(alignment, dtype.bytes)))
        return buffer

    def view(
        self,
        name: str,
        pointer: Expr,
        shape: Sequence[Operand],
        element: Type | None = None,
        *,
        aligned: bool = True,
    ) -> Buffer:
        """A buffer over the memory at `pointer`, perhaps as elements of another type."""
        if not isinstance(pointer.type, Pointer):
            raise IRError(f"a view needs a pointer, not {pointer.type}")
        wanted = Pointer(element or pointer.type.element, pointer.type.readonly, aligned)
        data = self.bind(name, pointer if wanted == pointer.type else Cast(wanted, pointer))
        assert isinstance(data, Var)
        return Buffer(data, tuple(as_expr(extent) for extent in shape))

    # Statements

    def store(self, buffer: Buffer, index: Index, value: Operand) -> None:
        """Store a value, cast to the buffer's type."""
        if buffer.pointer.readonly:
            raise IRError(f"'{buffer.name}' is read-only")
        indices = buffer.check(index)
        self._top.append(Store(buffer, indices, _converted(value, buffer.type_at(indices))))

    def assign(self, variable: Buffer, value: Operand) -> None:
        self.store(variable, (), value)

    def call(self, function: Function, *arguments: Operand) -> None:
        self._top.append(Invoke(function, function.check(arguments)))

    def give(self, value: Operand) -> None:
        """Return a value from the function."""
        value = as_expr(value, self._returns)
        if self._returns not in (None, value.type):
            raise IRError(f"the function returns both {self._returns} and {value.type}")
        self._top.append(Return(value))
        self._returns = value.type

    def comment(self, text: str) -> None:
        self._top.append(Comment(text))

    @property
    def _top(self) -> list[Stmt]:
        if not self._frames:
            raise IRError("no function is open")
        return self._frames[-1]

    def _add_parameter(self, var: Var) -> Var:
        if len(self._frames) != 1:
            raise IRError("parameters are declared directly in a function")
        self._parameters.append(var)
        return var

    @contextmanager
    def _frame(self, close: Callable[[Body], Stmt]) -> Iterator[None]:
        """Collect a body. A frame that an exception leaves builds nothing."""
        parent = self._top
        self._frames.append([])
        try:
            yield
        finally:
            body = tuple(self._frames.pop())
        parent.append(close(body))


def _converted(value: Operand, wanted: Type) -> Expr:
    value = as_expr(value, wanted)
    if isinstance(wanted, DType):
        value = as_expr(value.cast(wanted), wanted)
    if not accepts(wanted, value.type):
        raise IRError(f"cannot store {value.type} as {wanted}")
    return value
