"""Print a function's parameters and body as C."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from snugnet.errors import InternalError
from snugnet.ir.expr import Binary, Load, Var
from snugnet.ir.stmt import (
    Allocate,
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
from snugnet.ir.types import DType, Pointer
from snugnet.targets.c.expressions import ExpressionPrinter, Unit
from snugnet.targets.c.identifiers import Namespace, comment_text

INDENT = "    "
_LONGEST_CALL = 84


def indented(lines: Iterable[str]) -> list[str]:
    return [f"{INDENT}{line}" if line else "" for line in lines]


class BodyPrinter:
    def __init__(self, unit: Unit, global_names: Mapping[Var, str], namespace: Namespace) -> None:
        self._unit, self._types = unit, unit.types
        self._namespace = Namespace(namespace)
        self._expression = ExpressionPrinter(unit, dict(global_names))

    def parameter(self, var: Var) -> str:
        return self._types.declaration(var.type, self._name(var))

    def body(self, body: Body) -> list[str]:
        """The lines of a block, with space around inner blocks and before comments."""
        while len(body) == 1 and isinstance(body[0], Scope):
            body = body[0].body

        lines: list[str] = []
        previous: Stmt | None = None
        was_long = False
        with self._block():
            for statement in body:
                printed = self._statement(statement)
                stands_apart = len(printed) > 1 or isinstance(statement, Comment)
                if lines and not isinstance(previous, Comment) and (stands_apart or was_long):
                    lines.append("")
                lines += printed
                previous, was_long = statement, len(printed) > 1
        return lines

    def _statement(self, statement: Stmt) -> list[str]:
        show = self._expression
        match statement:
            case Bind(var=var, value=value):
                text = show(value)
                qualifier = "" if isinstance(var.type, Pointer) else "const "
                return [f"{qualifier}{self.parameter(var)} = {text};"]
            case Allocate(scope="local"):
                return [self._local(statement)]
            case Store():
                return [self._store(statement)]
            case For():
                return self._loop(statement)
            case If():
                return self._branch(statement)
            case Switch(value=value, body=body):
                return [f"switch ({show(value)}) {{", *self.body(body), "}"]
            case Case(number=number, body=body):
                return [f"case {number}: {{", *indented([*self.body(body), "break;"]), "}"]
            case Scope(body=body):
                lines = self.body(body)
                declares = any(isinstance(inner, Bind | Allocate | Scope) for inner in body)
                return ["{", *indented(lines), "}"] if declares else lines
            case Invoke(function=function, arguments=arguments):
                line = f"{show.call(function, arguments)};"
                if len(line) <= _LONGEST_CALL:
                    return [line]
                listed = ",\n".join(map(show, arguments)) + ");"
                return [f"{self._unit.function_name(function)}(", *indented(listed.splitlines())]
            case Return(value=value):
                return [f"return {show(value)};"]
            case Comment(text=text):
                return [f"/* {comment_text(text)} */"]
        raise InternalError(f"the C printer met a {type(statement).__name__} that has no pool")

    def _local(self, allocation: Allocate) -> str:
        buffer = allocation.buffer
        initial = "" if allocation.initial is None else f" = {self._expression(allocation.initial)}"
        declaration = self._types.declaration(buffer.element, self._name(buffer.data))
        if buffer.shape:
            return f"{declaration}[{buffer.count}];"
        self._expression.scalars.add(buffer.data)
        return f"{declaration}{initial};"

    def _store(self, store: Store) -> str:
        show, value = self._expression, store.value
        place = show.element(store.buffer, store.indices)
        adds_to_itself = (
            isinstance(value, Binary)
            and value.symbol in ("+", "-")
            and isinstance(value.left, Load)
            and show(value.left) == place
            and isinstance(value.type, DType)
            and value.type.bits >= 32
        )
        if adds_to_itself and isinstance(value, Binary):
            return f"{place} {value.symbol}= {show(value.right)};"
        return f"{place} = {show(value)};"

    def _loop(self, loop: For) -> list[str]:
        show = self._expression
        with self._block():
            start = f"{self.parameter(loop.var)} = {show(loop.start)}"
            head = f"for ({start}; {show(loop.var < loop.stop)}; {show(loop.var)}++) {{"
            return [head, *indented(self.body(loop.body)), "}"]

    def _branch(self, branch: If) -> list[str]:
        lines = [f"if ({self._expression(branch.condition)}) {{", *indented(self.body(branch.body))]
        if branch.otherwise:
            lines += ["} else {", *indented(self.body(branch.otherwise))]
        return [*lines, "}"]

    def _name(self, var: Var) -> str:
        self._expression.names[var] = self._namespace.claim(var.name)
        return self._expression.names[var]

    @contextmanager
    def _block(self) -> Iterator[None]:
        outer = self._namespace
        self._namespace = Namespace(outer)
        yield
        self._namespace = outer
