"""The interpreter. It runs a function as it was written, with no pass in between."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from snugnet.ir.analysis.verify import verify
from snugnet.ir.call_graph import entry_of
from snugnet.ir.function import Function, Module
from snugnet.ir.running.arguments import ArrayPointer, bind_arrays, python_result
from snugnet.ir.running.evaluator import Evaluator, library_function
from snugnet.ir.running.memory import Heap, PointerValue, RaceWatch
from snugnet.ir.scalars import UndefinedError
from snugnet.ir.stmt import (
    Allocate,
    AllocateConst,
    Assert,
    Attr,
    Barrier,
    Bind,
    Block,
    Body,
    Case,
    Evaluate,
    For,
    If,
    Invoke,
    LaunchThread,
    Realize,
    Return,
    Scope,
    Stmt,
    Store,
    Switch,
    While,
)
from snugnet.ir.threads import has_barrier, is_over_threads
from snugnet.ir.types import IRError, size_of
from snugnet.support.text import printable, quoted


def interpret(function: Function | Module, *arguments: object) -> Any:
    """Run a function on NumPy arrays, which it writes in place, and numbers. Return its result.

    Raises:
        IRError: An argument does not fit, an assertion failed, or the function did what C leaves
            undefined: an overflow, an access out of bounds, a read of unwritten memory, a race.
    """
    function = entry_of(function)
    verify(function)
    values = [
        PointerValue.of_array(var.name, value) if isinstance(value, ArrayPointer) else value
        for var, value in zip(function.parameters, bind_arrays(function, arguments), strict=True)
    ]
    return python_result(_Machine().call(function, values), function.result)


class _Returned(Exception):
    """Carries a function's result out of its frames."""


class _Machine:
    """What all the calls of one run share."""

    def __init__(self) -> None:
        self.heap = Heap()
        self.watches: list[RaceWatch] = []
        self.has_barrier = cache(lambda statement: has_barrier((statement,)))

    def waiting_threads(self, statement: Stmt) -> For | None:
        """The statement as a loop over threads, if it is one and they meet at a barrier."""
        loop = statement.as_loop() if isinstance(statement, LaunchThread) else statement
        return loop if is_over_threads(loop) and self.has_barrier(statement) else None

    def call(self, function: Function, arguments: Sequence[Any]) -> Any:
        if function.header == "math.h":
            return library_function(function)(*arguments)
        if function.linkage == "external" and not function.body:
            raise IRError(
                f"{quoted(function.name)} is only C; give it a body to interpret", function.span
            )

        value = Evaluator(self.call, self.watches)
        value.values.update(zip(function.parameters, arguments, strict=True))
        try:
            _Activation(self, value).run(function.body)
        except _Returned as returned:
            return returned.args[0]
        return None


class _Activation:
    def __init__(self, machine: _Machine, value: Evaluator) -> None:
        self._machine, self._value = machine, value

    def run(self, body: Body) -> None:
        for statement in body:
            try:
                self._execute(statement)
            except UndefinedError as error:
                raise IRError(str(error), statement.span) from None

    def _execute(self, statement: Stmt) -> None:
        value = self._value
        match statement:
            case Store():
                value.store(statement.buffer, statement.indices, value(statement.value))
            case Bind():
                value.values[statement.var] = value(statement.value)
            case Allocate():
                self._allocate(statement)
            case AllocateConst(buffer=buffer, data=data):
                content = data.astype(data.dtype.name).tobytes()
                value.values[buffer.data] = self._machine.heap.allocate(buffer.name, content)
            case Assert() if not value(statement.condition):
                raise IRError(printable(statement.message), statement.span)
            case Invoke():
                result = self._machine.call(
                    statement.function, list(map(value, statement.arguments))
                )
                if statement.result is not None:
                    value.values[statement.result] = result
            case Evaluate():
                value(statement.value)
            case Return():
                raise _Returned(None if statement.value is None else value(statement.value))
            case _ if (threads := self._machine.waiting_threads(statement)) is not None:
                for _barrier in self._in_lockstep(threads):
                    pass
            case _:
                for body in self._bodies(statement):
                    self.run(body)

    def _bodies(self, statement: Stmt) -> Iterator[Body]:
        """The bodies that a statement runs, each when it is due."""
        value = self._value
        match statement:
            case For():
                yield from self._loop(statement)
            case If():
                yield statement.body if value(statement.condition) else statement.otherwise
            case Block():
                yield from self._block(statement)
            case Scope() | Attr():
                yield statement.body
            case Realize():
                self._realize(statement)
                yield statement.body
            case LaunchThread():
                yield from self._loop(statement.as_loop())
            case While():
                while value(statement.condition):
                    yield statement.body
            case Switch():
                chosen = value(statement.value)
                for case in statement.body:
                    if isinstance(case, Case) and case.number == chosen:
                        yield case.body

    def _loop(self, loop: For) -> Iterator[Body]:
        watch = _watch(loop)
        positions = range(self._value(loop.start), self._value(loop.stop))
        self._machine.watches += [watch] * loop.is_concurrent
        for position in positions:
            self._value.values[loop.var] = watch.iteration = position
            yield loop.body
        if loop.is_concurrent:
            self._machine.watches.pop()

    def _in_lockstep(self, loop: For) -> Iterator[Barrier]:
        """Each thread runs up to the next barrier in turn. Only between two can they race."""
        threads = {}
        for position in range(self._value(loop.start), self._value(loop.stop)):
            own = self._value.copy()
            own.values[loop.var] = position
            threads[position] = _Activation(self._machine, own)._to_each_barrier(loop.body)

        while True:
            barrier, watch = None, _watch(loop)
            self._machine.watches.append(watch)
            for watch.iteration, thread in threads.items():
                barrier = next(thread, None)
            self._machine.watches.pop()
            if barrier is None:
                return
            yield barrier

    def _to_each_barrier(self, body: Body) -> Iterator[Barrier]:
        """As `run`, for one thread. The verifier has proven that the others stop where it does."""
        for statement in body:
            try:
                if isinstance(statement, Barrier):
                    yield statement
                elif not self._machine.has_barrier(statement):
                    self._execute(statement)
                elif (threads := self._machine.waiting_threads(statement)) is not None:
                    yield from self._in_lockstep(threads)
                else:
                    for inner in self._bodies(statement):
                        yield from self._to_each_barrier(inner)
            except UndefinedError as error:
                raise IRError(str(error), statement.span) from None

    def _block(self, block: Block) -> Iterator[Body]:
        value = self._value
        if block.predicate is not None and not value(block.predicate):
            return

        is_first = True
        for axis in block.axes:
            assert axis.binding is not None
            position, start, stop = map(value, (axis.binding, axis.start, axis.stop))
            if not start <= position < stop:
                raise UndefinedError(
                    f"the axis {quoted(axis.var.name)} is {position}, outside {start}:{stop}"
                )
            value.values[axis.var] = position
            is_first &= axis.kind != "reduce" or position == start

        yield from (block.allocations, block.init if is_first else (), block.body)

    def _allocate(self, allocation: Allocate) -> None:
        value, buffer = self._value, allocation.buffer
        elements = 0
        if allocation.condition is None or value(allocation.condition):
            elements = max(value(buffer.elem_offset + buffer.footprint), 0)

        size = elements * size_of(buffer.element)
        value.values[buffer.data] = self._machine.heap.allocate(buffer.name, size)
        if allocation.initial is not None:
            value.store(buffer, (), value(allocation.initial))

    def _realize(self, realize: Realize) -> None:
        value, buffer = self._value, realize.region.buffer
        box = zip(
            map(value, realize.region.starts), map(value, realize.region.extents), strict=True
        )
        value.windows[buffer] = [range(start, start + extent) for start, extent in box]

        size = math.prod(map(len, value.windows[buffer])) * size_of(buffer.element)
        is_present = realize.condition is None or value(realize.condition)
        value.values[buffer.data] = self._machine.heap.allocate(buffer.name, size * is_present)


def _watch(loop: For) -> RaceWatch:
    return RaceWatch(f"the {loop.kind} loop {quoted(loop.var.name)}")
