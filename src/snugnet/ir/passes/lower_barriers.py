"""Give barriers their meaning where threads are plain loops, by loop fission.

A loop over threads becomes one loop for each stretch between its barriers. The control around a
barrier is the same for all threads, so it moves outside them. What a thread keeps across a barrier
is computed again, or has a copy for each thread.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from snugnet.ir.analysis.flow import declared_by
from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import Expr, Var, const, converted, known_value
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import (
    Allocate,
    AllocateConst,
    Attr,
    Barrier,
    Bind,
    Body,
    For,
    Scope,
    Stmt,
    Store,
    While,
)
from snugnet.ir.threads import LAUNCHED, has_barrier, is_bound, is_over_threads, thread_count
from snugnet.ir.types import INT32, IRError, Type, size_of
from snugnet.ir.visit import map_bodies, map_children, reads_memory, variables
from snugnet.support.text import quoted


def lower_barriers(body: Body, *, is_launched: bool = False) -> Body:
    """In plain statements. The barriers of loops that a GPU launches stay."""

    def lowered(step: Stmt) -> Stmt:
        stays = LAUNCHED in step.annotations if is_bound(step) else is_launched
        if is_over_threads(step) and not stays and has_barrier(step.body):
            return _Threads().through(step)
        return map_bodies(step, lambda inner: lower_barriers(inner, is_launched=stays))

    return tuple(lowered(step) for step in body if is_launched or not isinstance(step, Barrier))


@dataclass(frozen=True)
class _Threads:
    """The loops over threads around a point, and the names that a thread needs to resume there."""

    opening: tuple[For | Bind, ...] = ()

    def through(self, step: Stmt) -> Stmt:
        """All threads run a statement that holds a barrier."""
        if is_over_threads(step):
            inner = _Threads((*self.opening, step))
            return Scope(inner.body(step.body) if thread_count(step) else ())

        before: list[Stmt] = []
        updates: list[Stmt] = []

        def common(node: IRNode) -> IRNode:
            if not isinstance(node, Expr) or self._names.isdisjoint(variables(node)):
                return node
            held = _local("common", node.type)
            updates.append(self._in_first_thread(Store(held, (), node)))
            before.extend([Allocate(held), updates[-1]])
            return held.value

        step = map_bodies(step if isinstance(step, Attr) else map_children(step, common), self.body)
        if isinstance(step, While):
            step = replace(step, body=(*step.body, *updates))
        return Scope((*before, step)) if before else step

    def body(self, body: Body) -> Body:
        result: list[Stmt] = []
        threads = self
        while body:
            stretch = tuple(takewhile(lambda step: not has_barrier((step,)), body))
            rest = body[len(stretch) :]
            threads = threads._stretch(stretch, set(variables(*rest)), result)
            result += [threads.through(step) for step in rest[:1] if not isinstance(step, Barrier)]
            body = rest[1:]
        return tuple(result)

    def _stretch(self, steps: Body, needed: set[Var], result: list[Stmt]) -> _Threads:
        """Add the loops for statements without a barrier, and keep what is `needed` after them."""
        for step in reversed(steps):
            if isinstance(step, Bind) and step.var in needed:
                needed.update(variables(step.value))

        work: list[Stmt] = []
        resumed: list[Bind] = []
        for step in steps:
            if isinstance(step, For) or needed.isdisjoint(declared_by(step)):
                work.append(step)
            elif isinstance(step, AllocateConst):
                result.append(step)
            elif isinstance(step, Allocate):
                resumed.append(self._own_storage(step, result))
                initial = () if step.initial is None else (Store(step.buffer, (), step.initial),)
                work += [resumed[-1], *initial]
            elif isinstance(step, Bind) and not reads_memory(step.value):
                resumed.append(step)
                work.append(step)
            else:
                (var,) = declared_by(step)
                copies = _local(f"{var.name}_copies", var.type, self._count)
                result.append(Allocate(copies, span=step.span))
                resumed.append(Bind(var, copies[self._slot]))
                work += [step, Store(copies, (self._slot,), var)]

        result += self._in_each_thread(tuple(work))
        return _Threads((*self.opening, *resumed))

    def _own_storage(self, allocation: Allocate, result: list[Stmt]) -> Bind:
        buffer = allocation.buffer
        length = known_value(buffer.elem_offset + buffer.footprint)
        if length is None:
            raise IRError(
                f"each thread keeps {quoted(buffer.name)} across a barrier, "
                "so it needs a fixed size",
                allocation.span,
            )
        pitch = int(length) + -int(length) % max(allocation.alignment // size_of(buffer.element), 1)
        copies = Buffer(
            [self._count * pitch],
            buffer.element,
            name=f"{buffer.name}_copies",
            scope=buffer.scope,
            data_alignment=allocation.alignment,
        )
        result.append(replace(allocation, buffer=copies, initial=None, condition=None))
        return Bind(buffer.data, copies.address(self._slot * pitch))

    def _in_each_thread(self, work: Body) -> Body:
        """Without the names that this stretch does not use."""
        body: Body = ()
        used: set[Var] = set()
        for step in reversed((*self.opening, *work)):
            if isinstance(step, For) and step in self.opening:
                body = (replace(step, body=body),) if body else ()
                used.update(variables(step.start, step.stop))
            elif not isinstance(step, Bind) or step.var in used:
                body = (step, *body)
                used.update(variables(step))
        return body

    def _in_first_thread(self, statement: Stmt) -> Stmt:
        names = (Bind(x.var, x.start) if isinstance(x, For) else x for x in self.opening)
        return Scope((*names, statement))

    @property
    def _names(self) -> set[Var]:
        return {step.var for step in self.opening}

    @property
    def _loops(self) -> Iterator[For]:
        return (step for step in self.opening if isinstance(step, For))

    @property
    def _count(self) -> int:
        return math.prod(map(thread_count, self._loops))

    @property
    def _slot(self) -> Expr:
        slot = const(0)
        for loop in self._loops:
            slot = slot * thread_count(loop) + converted(loop.var - loop.start, INT32)
        return slot


def _local(name: str, element: Type, *shape: int) -> Buffer:
    return Buffer(shape, element, name=name, scope="local", data_alignment=size_of(element))
