"""Code sinking, which makes a nest perfect so that its loops can change places.

What stands before an inner loop moves into its first iteration, and what follows into its last.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from snugnet.ir.analysis.flow import declared_by
from snugnet.ir.arithmetic.facts import Facts
from snugnet.ir.buffer import Buffer, Region
from snugnet.ir.expr import Expr, Load, const, converted, known_value, maximum
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import (
    Allocate,
    AllocateConst,
    Bind,
    Body,
    Comment,
    For,
    If,
    Scope,
    Stmt,
    Store,
)
from snugnet.ir.types import INT32, IRError, Type, size_of
from snugnet.ir.visit import reads_memory, rewrite, statements, variables
from snugnet.support.text import quoted


def sunk_into(loop: For, outer: Sequence[For], refusal: str) -> Stmt:
    """The perfect nest `outer`, with `loop` as the whole body of the last.

    Storage that was declared in between gets a copy for each iteration of `outer`. The loop's
    bounds must be computable that far out.
    """
    return _Sinking(loop, outer, refusal).nest()


def is_name(step: Stmt) -> bool:
    """Whether a statement means the same however often it runs."""
    if isinstance(step, Bind):
        return not reads_memory(step.value)
    return isinstance(step, Comment | AllocateConst)


def is_guard(step: Stmt) -> bool:
    return isinstance(step, If) and not step.otherwise and not reads_memory(step.condition)


class _Sinking:
    def __init__(self, loop: For, outer: Sequence[For], refusal: str) -> None:
        self._loop, self._outer, self._refusal = loop, outer, refusal
        self._is_first = loop.var.equals(loop.start)
        self._may_be_empty = (known_value(loop.stop - loop.start) or 0) < 1
        self._slot = tuple(converted(each.var - each.start, INT32) for each in outer)
        self._storage: list[Stmt] = []
        self._copies: dict[Buffer, Buffer] = {}

    def nest(self) -> Stmt:
        loop, last = self._loop, self._outer[-1]
        name, dtype, facts = quoted(loop.var.name), loop.var.dtype, Facts()
        if loop.is_concurrent:
            self._refuse(f"work stands beside {name}, which is {loop.thread or loop.kind}")
        if (
            self._may_be_empty
            and dtype.wraps
            and not facts.fits(facts.polynomial(loop.start) + 1, dtype)
        ):
            self._refuse(f"work stands beside {name}, which may start at the end of {dtype}")

        # That work is due even if the loop has no iteration.
        stop = maximum(loop.stop, loop.start + 1) if self._may_be_empty else loop.stop
        body = (replace(loop, stop=stop, body=self._body(last.body)),)
        nest = rewrite(self._outer[0], lambda x: replace(x, body=body) if x is last else x)
        nest = rewrite(nest, self._in_copy)

        used = set(variables(nest))
        for buffer in (buffer for buffer in self._copies if buffer.data in used):
            self._refuse(
                f"{quoted(buffer.name)} is declared between them, and its address is taken"
            )
        return Scope((*self._storage, nest), span=nest.span) if self._storage else nest

    def _refuse(self, cause: str) -> NoReturn:
        raise IRError(f"{self._refusal}: {cause}")

    def _body(self, body: Body) -> Body:
        loop = self._loop
        at = next(n for n, step in enumerate(body) if loop in statements((step,)))
        result = [part for step in body[:at] for part in self._before(step)]

        holder, after = body[at], body[at + 1 :]
        if holder is loop and self._may_be_empty:
            result.append(If(loop.var < loop.stop, loop.body, span=loop.span))
        elif holder is loop:
            result.append(Scope(loop.body, span=loop.span))
        elif isinstance(holder, Scope) or (isinstance(holder, If) and is_guard(holder)):
            result.append(replace(holder, body=self._body(holder.body)))
        else:
            self._refuse(
                f"the frame at {holder.span} lies between them. "
                "Only a loop can, or a guard that reads no memory"
            )

        if after:
            result.append(If(loop.var + 1 >= loop.stop, after, span=after[0].span))
        return tuple(result)

    def _before(self, step: Stmt) -> Body:
        def first(*steps: Stmt) -> Stmt:
            return If(self._is_first, steps, span=step.span)

        if is_name(step):
            return (step,)
        if isinstance(step, Allocate):
            buffer = step.buffer
            self._copies[buffer] = self._expanded(buffer.name, buffer.element, buffer.shape, step)
            if step.initial is None:
                return ()
            return (first(Store(buffer, (), step.initial, span=step.span)),)
        if hasattr(step, "body") or not declared_by(step):
            return (first(step),)

        (var,) = declared_by(step)
        copies = self._expanded(f"{var.name}_copies", var.type, (), step)
        kept = first(step, Store(copies, self._slot, var, span=step.span))
        return kept, Bind(var, copies[self._slot], span=step.span)

    def _expanded(self, name: str, element: Type, shape: Sequence[Expr], step: Stmt) -> Buffer:
        """In global memory, which suits whichever of the loops are bound to threads later."""
        extents = [maximum(each.stop - each.start, 0) for each in self._outer]
        in_nest = {var for each in statements((self._outer[0],)) for var in declared_by(each)}
        whole = [converted(extent, INT32) for extent in (*extents, *shape)]
        if in_nest.intersection(variables(*whole)) or any(map(reads_memory, whole)):
            self._refuse(f"the copies of what {step.span} declares would vary in size or number")

        copies = Buffer(whole, element, name=name, data_alignment=size_of(element))
        self._storage.append(Allocate(copies, span=step.span))
        return copies

    def _in_copy(self, node: IRNode) -> IRNode:
        if not isinstance(node, Load | Store | Region) or node.buffer not in self._copies:
            return node
        copies = self._copies[node.buffer]
        if isinstance(node, Region):
            ones = [const(1)] * len(self._slot)
            return Region(copies, (*self._slot, *node.starts), (*ones, *node.extents))
        return replace(node, buffer=copies, indices=(*self._slot, *node.indices))
