"""The verifier: the rules that need a whole function in view, which no one frame can check."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from snugnet.ir.analysis.barriers import check_barriers
from snugnet.ir.analysis.flow import declared_by
from snugnet.ir.analysis.inits import check_inits
from snugnet.ir.buffer import Buffer
from snugnet.ir.call_graph import functions_of
from snugnet.ir.expr import Binary, Const, Load, Select, Var, known_value
from snugnet.ir.function import Function, Module
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import (
    Allocate,
    AllocateConst,
    Attr,
    Bind,
    Block,
    Body,
    Case,
    For,
    If,
    Invoke,
    LaunchThread,
    Realize,
    Return,
    Scope,
    Stmt,
    Store,
    While,
)
from snugnet.ir.threads import is_bound
from snugnet.ir.types import IRError
from snugnet.ir.visit import bodies, operands, reads_memory, variables
from snugnet.support.text import quoted

DEEPEST_EXPRESSION = 128
"""The passes recurse, and Python's stack is short."""


def verify(code: Function | Module) -> None:
    """Check a function and all that it calls. Running or building one does this first.

    Raises:
        IRError: At the line of the first statement that breaks a rule.
    """
    for function in functions_of(code):
        _Verifier(function).run()
        check_inits(function)
        check_barriers(function)


class _Verifier:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._span = function.span
        self._depths: dict[Var, int] = dict.fromkeys(function.parameters, 0)
        """Each variable in scope, with how many concurrent loops enclose its declaration."""
        self._concurrent: list[For] = []
        self._realized: dict[Var, Buffer] = {}
        self._is_conditional = False

    def run(self) -> None:
        function = self._function
        for buffer in function.buffers.values():
            self._span = buffer.span
            self._use(buffer)
            if any(map(reads_memory, (*buffer.shape, *buffer.strides, buffer.elem_offset))):
                self._refuse(f"the layout of the parameter {quoted(buffer.name)} reads memory")
        self._body(function.body)

        has_own_body = function.linkage != "external" or function.body
        if function.result is not None and has_own_body and not _always_returns(function.body):
            self._span = function.span
            self._refuse(f"{quoted(function.name)} can end without giving its {function.result}")

    def _refuse(self, cause: str) -> NoReturn:
        raise IRError(cause, self._span)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        count, was_conditional = len(self._depths), self._is_conditional
        yield
        while len(self._depths) > count:
            self._realized.pop(self._depths.popitem()[0], None)
        self._is_conditional = was_conditional

    def _body(self, body: Body) -> None:
        with self._scope():
            for statement in body:
                self._statement(statement)

    def _statement(self, statement: Stmt) -> None:
        self._span = statement.span or self._span
        match statement:
            case LaunchThread():
                self._loop(statement.as_loop())
            case For():
                self._loop(statement)
            case Block():
                self._block(statement)
            case Realize():
                self._realize(statement)
            case Bind():
                self._use(statement.value)
                self._declare(statement.var)
            case Invoke():
                self._use(*statement.arguments)
                self._declare(*declared_by(statement))
            case Allocate() | AllocateConst():
                self._declare(statement.buffer.data)
                self._use(*operands(statement))
            case _:
                self._plain(statement)

    def _plain(self, statement: Stmt) -> None:
        self._use(*operands(statement))
        if isinstance(statement, Store):
            self._check_indices(statement)
            self._check_independent(statement)
        elif isinstance(statement, Return):
            if self._concurrent:
                self._refuse(f"a function cannot return from a {self._concurrent[-1].kind} loop")
            if statement.value is None and self._function.result is not None:
                self._refuse(f"the function must give a {self._function.result}")

        with self._scope():
            self._is_conditional |= isinstance(statement, If | While | Case)
            for body in bodies(statement):
                self._body(body)

    def _loop(self, loop: For) -> None:
        self._use(loop.start, loop.stop)
        if is_bound(loop) and any(outer.thread == loop.thread for outer in self._concurrent):
            self._refuse(f"{loop.thread} is already bound by an enclosing loop")

        with self._scope():
            self._concurrent += [loop] * loop.is_concurrent
            self._declare(loop.var)
            self._body(loop.body)
            if loop.is_concurrent:
                self._concurrent.pop()

    def _block(self, block: Block) -> None:
        if not block.realized:
            self._refuse(f"the block {quoted(block.name)} has no bindings, so it cannot run")

        concurrent = {loop.var: loop for loop in self._concurrent}
        for axis in block.axes:
            assert axis.binding is not None
            self._use(axis.start, axis.stop, axis.binding)
            for var in variables(axis.binding) if axis.kind in ("reduce", "scan") else ():
                if var in concurrent:
                    self._refuse(
                        f"the {axis.kind} axis {quoted(axis.var.name)} runs in order, so it "
                        f"cannot be bound to the {concurrent[var].kind} loop {quoted(var.name)}"
                    )

        with self._scope():
            if block.predicate is not None:
                self._use(block.predicate)
                self._is_conditional = True
            self._declare(*declared_by(block))
            for statement in block.allocations:
                self._statement(statement)
            self._use(*block.views, *block.reads, *block.writes)
            with self._scope():
                self._is_conditional = True
                self._body(block.init)
            self._body(block.body)

    def _realize(self, realize: Realize) -> None:
        buffer = realize.region.buffer
        if buffer.data in self._depths:
            self._refuse(f"{quoted(buffer.name)} already has storage, so it cannot be realized")
        with self._scope():
            self._declare(buffer.data)
            self._use(*realize.region.starts, *realize.region.extents)
            if realize.condition is not None:
                self._use(realize.condition)
            self._realized[buffer.data] = buffer
            self._body(realize.body)

    def _check_independent(self, store: Store) -> None:
        """Catch the plainest race. The interpreter catches every one that happens."""
        if self._concurrent and not self._is_conditional:
            loop, used = self._concurrent[-1], variables(store.buffer, *store.indices)
            repeats = known_value(loop.stop - loop.start) not in (0, 1)
            if repeats and all(self._depths[var] < len(self._concurrent) for var in used):
                self._refuse(
                    f"every iteration of the {loop.kind} loop {quoted(loop.var.name)} "
                    f"writes the same element of {quoted(store.buffer.name)}"
                )

    def _check_indices(self, access: Load | Store) -> None:
        """Catch the Python habit x[-1]. `check_bounds` finds every stray access."""
        buffer = access.buffer
        if self._is_conditional or buffer.auto_broadcast or buffer.data in self._realized:
            return
        for axis, index in enumerate(access.indices):
            if isinstance(index, Const) and index.value < 0:
                self._refuse(
                    f"the index {index} on axis {axis} is outside {quoted(buffer.name)}; "
                    "none counts from the end"
                )

    def _declare(self, *declared: Var) -> None:
        for var in declared:
            if var in self._depths:
                self._refuse(f"{quoted(var.name)} is declared inside its own scope")
            self._depths[var] = len(self._concurrent)

    def _use(self, *nodes: IRNode, depth: int = 0) -> None:
        if depth > DEEPEST_EXPRESSION:
            self._refuse(
                f"an expression is nested more than {DEEPEST_EXPRESSION} deep; "
                "name parts of it with `bind`, or use a loop"
            )
        for node in nodes:
            if isinstance(node, Buffer):
                self._use_buffer(node)
            elif not isinstance(node, Var):
                was_conditional = self._is_conditional
                if isinstance(node, Load):
                    self._check_indices(node)
                self._is_conditional |= isinstance(node, Select) or (
                    isinstance(node, Binary) and node.short_circuits
                )
                self._use(*node.children(), depth=depth + 1)
                self._is_conditional = was_conditional
            elif node in self._realized:
                self._refuse(f"{quoted(node.name)} is realized in part, so it has no plain pointer")
            elif node not in self._depths:
                self._refuse(f"{quoted(node.name)} is used where it is not defined")

    def _use_buffer(self, buffer: Buffer) -> None:
        if buffer.data not in self._depths:
            self._refuse(
                f"{quoted(buffer.name)} has no storage here: it must be a parameter, "
                "or be allocated or realized by an enclosing frame"
            )
        if self._realized.get(buffer.data, buffer) is not buffer:
            self._refuse(f"{quoted(buffer.name)} is a view of a buffer that is realized in part")
        self._use(*buffer.shape, *buffer.strides, buffer.elem_offset)


def _always_returns(body: Body) -> bool:
    def returns(statement: Stmt) -> bool:
        match statement:
            case If():
                return _always_returns(statement.body) and _always_returns(statement.otherwise)
            case Scope() | Attr() | Realize() | Block(predicate=None):
                return _always_returns(statement.body)
        return isinstance(statement, Return)

    return any(map(returns, body))
