"""Statements. A name that one declares is visible in the rest of the body that holds it."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import field
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from snugnet.ir.expr import Expr, Var, const
from snugnet.ir.node import IRNode
from snugnet.ir.span import SourceSpan

if TYPE_CHECKING:
    from snugnet.ir.buffer import Buffer, Region
    from snugnet.ir.function import Function

Annotations = Mapping[str, object]
LoopKind = Literal["serial", "unrolled", "parallel", "vectorized", "thread_binding"]
AxisKind = Literal["spatial", "reduce", "scan", "opaque"]


class Stmt(IRNode):
    span: SourceSpan | None = field(default=None, kw_only=True, repr=False)


Body = tuple[Stmt, ...]


class Bind(Stmt):
    """Evaluate once, and name the result."""

    var: Var
    value: Expr


class Allocate(Stmt):
    """Storage, which may be touched only if `condition` held here.

    A small one of `local` scope is a C variable. Any other is planned into a pool.
    """

    buffer: Buffer
    initial: Expr | None = None
    condition: Expr | None = None
    annotations: Annotations = field(default_factory=dict)

    @property
    def alignment(self) -> int:
        return self.buffer.data_alignment

    def children(self) -> list[IRNode]:
        return [*super().children(), *self.buffer.shape[:1]]


class AllocateConst(Stmt):
    """Read-only data, which is planned into a constant pool."""

    buffer: Buffer
    data: NDArray[Any]
    annotations: Annotations = field(default_factory=dict)

    @property
    def alignment(self) -> int:
        return self.buffer.data_alignment


class Realize(Stmt):
    """Storage for a region of a buffer, which the body indexes as it would the whole buffer."""

    region: Region
    scope: str
    condition: Expr | None
    body: Body


class Store(Stmt):
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


class For(Stmt):
    """The bounds are evaluated once. `thread` is the hardware index of a thread binding."""

    var: Var
    start: Expr
    stop: Expr
    body: Body
    kind: LoopKind = "serial"
    thread: str | None = None
    annotations: Annotations = field(default_factory=dict)

    @property
    def is_concurrent(self) -> bool:
        """Whether its author promises that the iterations are independent."""
        return self.kind not in ("serial", "unrolled")


class LaunchThread(Stmt):
    """Runs the body once for each index of a thread, in any order or all at once."""

    var: Var
    thread: str
    extent: Expr
    body: Body

    @property
    def attribute(self) -> str:
        return "virtual_thread" if self.thread.startswith("vthread") else "thread_extent"

    def as_loop(self) -> For:
        start = const(0, self.extent.dtype)
        return For(
            self.var,
            start,
            self.extent,
            self.body,
            "thread_binding",
            self.thread,
            {self.attribute: self.extent},
            span=self.span,
        )


class Barrier(Stmt):
    """Each thread of a block waits here for the others, and then sees what they have written."""


class While(Stmt):
    condition: Expr
    body: Body


class Assert(Stmt):
    """Unless the condition holds, ends the function and all its callers with the message."""

    condition: Expr
    message: str


class Attr(Stmt):
    """A note on the body for passes and targets. It changes no result."""

    node: object
    key: str
    value: object
    body: Body

    def children(self) -> list[IRNode]:
        """A note may mention anything, and none of that is evaluated."""
        return list(self.body)


class Axis(IRNode):
    """A block's variable, with the range that it stays in and the outer value that it takes."""

    var: Var
    kind: AxisKind
    start: Expr
    stop: Expr
    binding: Expr | None


class SubView(IRNode):
    """A buffer that stands for a region of another, without that region's leading unit axes."""

    buffer: Buffer
    source: Region


class Block(Stmt):
    """If the predicate holds: bind the axes, allocate, run `init` when it is due, run the body.

    A block that is not `realized` has no bindings, so it can be printed and analysed but not run.
    """

    name: str
    predicate: Expr | None
    axes: tuple[Axis, ...]
    allocations: Body
    views: tuple[SubView, ...]
    reads: tuple[Region, ...]
    writes: tuple[Region, ...]
    init: Body
    body: Body
    annotations: Annotations = field(default_factory=dict)
    realized: bool = True

    @property
    def is_first(self) -> Expr:
        """The condition under which `init` is due: every reduction axis is at its start."""
        firsts = [axis.var.equals(axis.start) for axis in self.axes if axis.kind == "reduce"]
        return reduce(operator.and_, firsts) if firsts else const(True)

    def as_plain(self) -> Stmt:
        """What running the block does, in simpler statements."""
        steps: list[Stmt] = []
        for axis in self.axes:
            assert axis.binding is not None
            steps.append(Bind(axis.var, axis.binding, span=self.span))
        steps += self.allocations
        if self.init:
            steps.append(If(self.is_first, self.init, span=self.span))

        body = (*steps, *self.body)
        if self.predicate is None:
            return Scope(body, span=self.span)
        return If(self.predicate, body, span=self.span)


class If(Stmt):
    condition: Expr
    body: Body
    otherwise: Body = ()


class Case(Stmt):
    number: int
    body: Body


class Switch(Stmt):
    """Runs the case of the body whose number is the value, if there is one."""

    value: Expr
    body: Body


class Scope(Stmt):
    """Ends the names declared inside it."""

    body: Body


class Invoke(Stmt):
    """Call a function for its effects, and perhaps name its result."""

    function: Function
    arguments: tuple[Expr, ...]
    result: Var | None = None


class Evaluate(Stmt):
    """Compute a value and discard it."""

    value: Expr


class Return(Stmt):
    value: Expr | None = None


class Comment(Stmt):
    text: str
