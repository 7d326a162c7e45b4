"""Statements as the calls and `with` blocks of a Builder named `b`."""

from collections.abc import Iterable

from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import Const, Expr, Var, known_value
from snugnet.ir.node import IRNode, python_text
from snugnet.ir.printing.expressions import PythonExpressionPrinter, call, string, type_text
from snugnet.ir.stmt import (
    Allocate,
    AllocateConst,
    Annotations,
    Assert,
    Attr,
    Axis,
    Barrier,
    Bind,
    Block,
    Body,
    Case,
    Comment,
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
    SubView,
    Switch,
    While,
)
from snugnet.ir.types import size_of

_LONGEST_CONSTANT = 64


@python_text.register
def _node_text(node: IRNode) -> str:
    """Any node by itself, without declarations for the names in it."""
    printer = PythonStatementPrinter(PythonExpressionPrinter())
    printer.show.allow("b")
    match node:
        case Stmt():
            return "\n".join(printer.body((node,)))
        case Const():
            return printer.show(node, node.type)
        case Buffer():
            printer.show.buffer(node)
            return printer.show.pending[-1].partition(" = ")[2]
        case Axis():
            return printer.axis(node)
        case SubView():
            return printer.sub_view(node)
    return printer.show.value(node)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


class PythonStatementPrinter:
    def __init__(self, show: PythonExpressionPrinter) -> None:
        self.show = show

    def lines(self, text: str) -> list[str]:
        """A line, after the declarations that printing it called for."""
        lines, self.show.pending = [*self.show.pending, text], []
        return lines

    def body(self, body: Body) -> list[str]:
        lines: list[str] = []
        rest = list(reversed(body))
        while rest:
            statement = rest.pop()
            if isinstance(statement, Assert):
                head = call("b.assert_", self.show(statement.condition), string(statement.message))
                guarded = rest[-1].body if rest and isinstance(rest[-1], Scope) else ()
                if guarded:
                    rest.pop()
                lines += self._with(head, guarded)
            else:
                lines += self._frame(statement) or self.lines(self._simple(statement))
        return lines

    def declaration(self, method: str, buffer: Buffer) -> str:
        show = self.show
        arguments = string(buffer.name), type_text(buffer.element), show.shape(buffer.shape)
        layout = show.layout(buffer, size_of(buffer.element))
        if method == "scratch" and layout == {"scope": string("local")}:
            method, layout = "local", {}
        return self._named(buffer, call(f"b.{method}", *arguments, **layout))

    def axis(self, axis: Axis) -> str:
        show, like = self.show, axis.var.type
        binding = [] if axis.binding is None else [show(axis.binding)]
        start = None if known_value(axis.start) == 0 else show(axis.start, like)
        arguments = string(axis.var.name), string(axis.kind), show(axis.stop), *binding
        return self._named(axis.var, call("b.axis", *arguments, start=start))

    def sub_view(self, view: SubView) -> str:
        show, buffer = self.show, view.buffer
        arguments = string(buffer.name), show.region(view.source), show.shape(buffer.shape)
        return self._named(buffer, call("b.sub_view", *arguments))

    def _named(self, thing: Var | Buffer, text: str) -> str:
        return f"{self.show.declare(thing)} = {text}"

    def _with(self, head: str, body: Body, yields: Var | None = None) -> list[str]:
        target = "" if yields is None else f" as {self.show.declare(yields)}"
        return [*self.lines(f"with {head}{target}:"), *indented(self.body(body))]

    def _simple(self, statement: Stmt) -> str:
        show = self.show
        match statement:
            case Bind(var=var):
                return self._named(var, call("b.bind", string(var.name), show(statement.value)))
            case Allocate(buffer=buffer, initial=Expr() as initial):
                return self._named(buffer, call("b.variable", string(buffer.name), show(initial)))
            case Allocate():
                return self.declaration("scratch", statement.buffer)
            case AllocateConst(buffer=buffer):
                arguments = string(buffer.name), _array(statement)
                text = call("b.constant", *arguments, alignment=_alignment(buffer))
                return self._named(buffer, text)
            case Store(buffer=buffer, indices=(), value=value):
                return call("b.assign", show.buffer(buffer), show(value, value.type))
            case Store(buffer=buffer, indices=indices, value=value):
                return call(
                    "b.store", show.buffer(buffer), show.index(indices), show(value, value.type)
                )
            case Invoke(function=function, result=result):
                values = [show.function(function), *show.arguments(function, statement.arguments)]
                if result is None:
                    return call("b.call", *values)
                return self._named(result, call("b.bind_call", string(result.name), *values))
            case Barrier():
                return "b.barrier()"
            case Evaluate():
                return call("b.evaluate", show(statement.value))
            case Return(value=None):
                return "b.give()"
            case Return(value=Expr() as value):
                return call("b.give", show(value))
        assert isinstance(statement, Comment)
        return call("b.comment", string(statement.text))

    def _frame(self, statement: Stmt) -> list[str] | None:
        show = self.show
        match statement:
            case For():
                return self._loop(statement)
            case LaunchThread():
                head = call("b.launch_thread", string(statement.thread), show(statement.extent))
                return self._with(head, statement.body, statement.var)
            case While():
                return self._with(call("b.while_", show(statement.condition)), statement.body)
            case If(condition=condition, body=body, otherwise=otherwise):
                lines = self._with(call("b.when", show(condition)), body)
                return lines + self._with("b.otherwise()", otherwise) if otherwise else lines
            case Switch():
                return self._with(call("b.switch", show(statement.value)), statement.body)
            case Case():
                return self._with(f"b.case({statement.number})", statement.body)
            case Attr():
                parts = map(show.value, (statement.node, statement.key, statement.value))
                return self._with(call("b.attr", *parts), statement.body)
            case Realize():
                arguments = show.region(statement.region), string(statement.scope)
                head = call("b.realize", *arguments, condition=self._optional(statement.condition))
                return self._with(head, statement.body)
            case Block():
                return self._block(statement)
            case Scope():
                return self._scope(statement.body)
        return None

    def _loop(self, loop: For) -> list[str]:
        show = self.show
        thread = [] if loop.thread is None else [string(loop.thread)]
        head = call(
            f"b.{loop.kind}",
            string(loop.var.name),
            show(loop.stop),
            *thread,
            start=None if known_value(loop.start) == 0 else show(loop.start, loop.var.type),
            annotations=self._optional(loop.annotations),
        )
        return self._with(head, loop.body, loop.var)

    def _scope(self, body: Body) -> list[str]:
        """A scope that starts with a declaration is what the declaring frames build."""
        first = body[0] if body else None
        match first:
            case Bind(var=var):
                head = call("b.let", string(var.name), self.show(first.value))
                return self._with(head, body[1:], var)
            case Allocate(buffer=buffer) if first.annotations or first.condition is not None:
                head = call(
                    "b.allocate",
                    string(buffer.name),
                    type_text(buffer.element),
                    self.show.shape(buffer.shape),
                    scope=string(buffer.scope),
                    alignment=_alignment(buffer),
                    condition=self._optional(first.condition),
                    annotations=self._optional(first.annotations),
                )
                return self._with(head, body[1:], buffer.data)
            case AllocateConst(buffer=buffer) if first.annotations:
                head = call(
                    "b.allocate_const",
                    string(buffer.name),
                    _array(first),
                    alignment=_alignment(buffer),
                    annotations=self._optional(first.annotations),
                )
                return self._with(head, body[1:], buffer.data)
        return self._with("b.scope()", body)

    def _block(self, block: Block) -> list[str]:
        show, lines = self.show, []
        for axis in block.axes:
            lines += self.lines(self.axis(axis))
        if block.predicate is not None:
            lines += self.lines(call("b.where", show(block.predicate)))
        for statement in block.allocations:
            if isinstance(statement, Allocate):
                lines += self.lines(self.declaration("alloc_buffer", statement.buffer))
            else:
                lines += self.body((statement,))
        for view in block.views:
            lines += self.lines(self.sub_view(view))

        lines += self.lines(call("b.reads", *map(show.region, block.reads)))
        lines += self.lines(call("b.writes", *map(show.region, block.writes)))
        if block.annotations:
            lines += self.lines(call("b.annotate", show.value(block.annotations)))
        if block.init:
            lines += self._with("b.init()", block.init)

        head = call("b.block", string(block.name), no_realize=None if block.realized else "True")
        return [f"with {head}:", *indented([*lines, *self.body(block.body)])]

    def _optional(self, value: Expr | Annotations | None) -> str | None:
        return self.show.value(value) if isinstance(value, Expr) or value else None


def _alignment(buffer: Buffer) -> str | None:
    return None if buffer.data_alignment == size_of(buffer.element) else str(buffer.data_alignment)


def _array(constant: AllocateConst) -> str:
    data, dtype = constant.data, type_text(constant.buffer.element)
    if data.size > _LONGEST_CONSTANT:
        return f"np.array(..., {dtype}).reshape({list(data.shape)})"
    return call("np.array", repr(data.tolist()), dtype)
