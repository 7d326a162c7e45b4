"""Print a function's parameters and body as C."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from snugnet.codegen.c.assembly import assembly_body
from snugnet.codegen.c.expressions import INDENT, LONGEST_LINE, CExpressionPrinter, Unit
from snugnet.codegen.c.identifiers import Namespace, comment, comment_text, local_hint
from snugnet.codegen.c.spelling import literal, string_literal
from snugnet.codegen.c.vector_forms import native_form
from snugnet.codegen.other_core import share_of
from snugnet.ir import intrinsics
from snugnet.ir.analysis.flow import declared_by
from snugnet.ir.expr import Binary, Const, Expr, Load, Var, known_value
from snugnet.ir.function import Function, Native, may_fail
from snugnet.ir.passes.hoist import is_pooled
from snugnet.ir.stmt import (
    Allocate,
    Assert,
    Attr,
    Bind,
    Body,
    Case,
    Comment,
    Evaluate,
    For,
    If,
    Invoke,
    Return,
    Scope,
    Stmt,
    Store,
    Switch,
    While,
)
from snugnet.ir.types import FLOAT32, DType, Pointer, size_of
from snugnet.ir.visit import reads_memory, statements
from snugnet.support.errors import InternalError

_MOST_UNROLLED = 64


def indented(lines: Iterable[str]) -> list[str]:
    return [f"{INDENT}{line}" if line else "" for line in lines]


def _braced(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *indented(lines), "}"]


class BodyPrinter:
    """Prints one function.

    A function that can fail takes a last parameter `failure`, which it points at the message
    before it returns. With `gives_status`, the function keeps its signature and returns 1 instead.
    """

    expression_printer = CExpressionPrinter

    def __init__(
        self,
        unit: Unit,
        global_names: Mapping[Var, str],
        namespace: Namespace,
        function: Function,
        *,
        gives_status: bool = False,
    ) -> None:
        self._unit, self._types = unit, unit.types
        self._function, self._gives_status = function, gives_status
        self._namespace = Namespace(namespace)
        self._expression = self.expression_printer(unit, dict(global_names))
        self._arrays: set[Var] = set()

        for step in statements(function.body):
            if isinstance(step, Invoke) and step.function.linkage == "external":
                self._namespace.reserve(step.function.name)
        self._failure = self._namespace.claim("failure") if function.can_fail else ""

    @property
    def names_read(self) -> set[Var]:
        """The variables that the lines printed so far read."""
        return self._expression.read

    def parameters(self) -> list[str]:
        own = [self._declaration(var) for var in self._function.parameters]
        has_failure = self._failure and not self._gives_status
        return [*own, f"const char **{self._failure}"] if has_failure else own

    def lines(self) -> list[str]:
        lines = self._body(self._function.body)
        if self._failure and self._gives_status:
            lines = [f"const char *{self._failure}[1] = {{0}};", "", *lines]
        unread = self._unread(self._function.parameters)
        return [*unread, "", *lines] if unread and lines else unread or lines

    def assembly(self, native: Native) -> list[str]:
        arguments = [(var.type, self._expression(var)) for var in self._function.parameters]
        return assembly_body(native, arguments, self._types, self._unit.prefix)

    def _declaration(self, var: Var) -> str:
        return self._types.declaration(var.type, self._name(var))

    def _unread(self, declared: Iterable[Var]) -> list[str]:
        """Casts to void, which keep C compilers from warning of a variable that is never read."""
        show = self._expression
        return [f"(void){show.names[var]};" for var in declared if var not in show.read]

    def _body(self, body: Body) -> list[str]:
        """The lines of a block, with space around inner blocks and before comments."""
        while len(body) == 1 and isinstance(body[0], Scope):
            body = body[0].body

        with self._block():
            parts = [self._statement(statement) for statement in body]

        lines: list[str] = []
        previous: Stmt | None = None
        was_long = False
        for statement, printed in zip(body, parts, strict=True):
            stands_apart = len(printed) > 1 or isinstance(statement, Comment)
            if lines and not isinstance(previous, Comment) and (stands_apart or was_long):
                lines.append("")
            lines += printed
            if not isinstance(statement, For):
                lines += self._unread(declared_by(statement))
            previous, was_long = statement, len(printed) > 1
        return lines

    def _statement(self, statement: Stmt) -> list[str]:
        show = self._expression
        match statement:
            case Bind(var=var, value=value):
                return self._constant(var, show.in_lines(value)).splitlines()
            case Store():
                return self._store(statement).splitlines()
            case Allocate() if not is_pooled(statement):
                return [self._local(statement)]
            case For() if share := share_of(statement):
                return self._on_both_cores(share)
            case For():
                return self._loop(statement)
            case While(condition=condition, body=body):
                return _braced(f"while ({show(condition)})", self._body(body))
            case If():
                return self._branch(statement)
            case Switch(value=value, body=body):
                head = f"switch ({show(value)}) {{"
                return [head, *self._cases(body, value.dtype), "}"]
            case Scope(body=body):
                return self._scope(body)
            case Attr(key=key, value=value, body=body):
                return [*comment(f"{key} = {_note(value)}").splitlines(), *self._scope(body)]
            case Invoke():
                return self._invoke(statement)
            case Assert(condition=condition, message=message):
                report = f"*{self._failure} = {string_literal(message)};"
                return _braced(f"if (!({show(condition)}))", [report, self._leave()])
            case Evaluate(value=value):
                return [f"(void)({show(value)});"]
            case Return(value=value):
                return ["return;" if value is None else f"return {show(value)};"]
            case Comment(text=text):
                return comment(text).splitlines()
        raise InternalError(f"the C printer met a {type(statement).__name__} that was not lowered")

    def _constant(self, var: Var, text: str) -> str:
        qualifier = "" if isinstance(var.type, Pointer) else "const "
        return f"{qualifier}{self._declaration(var)} = {text};"

    def _scope(self, body: Body) -> list[str]:
        lines = self._body(body)
        declares = any(
            isinstance(inner, Scope) or (declared_by(inner) and not isinstance(inner, For))
            for inner in body
        )
        return _braced("", lines) if declares else lines

    def _cases(self, cases: Body, dtype: DType) -> list[str]:
        lines: list[str] = []
        for case in cases:
            assert isinstance(case, Case)
            head = f"case {literal(Const(dtype, case.number))}:"
            lines += ["", *_braced(head, [*self._body(case.body), "break;"])]
        return lines[1:]

    def _local(self, allocation: Allocate) -> str:
        buffer = allocation.buffer
        initial = "" if allocation.initial is None else f" = {self._expression(allocation.initial)}"
        declaration = self._types.declaration(buffer.element, self._name(buffer.data))
        self._arrays.add(buffer.data)
        if not buffer.shape and buffer.is_plain:
            self._expression.scalars.add(buffer.data)
            return f"{declaration}{initial};"

        count = max(known_value(buffer.elem_offset + buffer.footprint) or 0, 1)
        if allocation.alignment > size_of(buffer.element):
            macro = f"{self._unit.prefix.upper()}_ALIGNED({allocation.alignment})"
            return f"{macro} {declaration}[{count}];"
        return f"{declaration}[{count}];"

    def _store(self, store: Store) -> str:
        show, buffer, value = self._expression, store.buffer, store.value
        if form := native_form(store, self._unit.has_native):
            return f"{show.call(*form)};"
        if (spread := show.spread(buffer, store.indices)) is not None:
            return (
                f"{show.call(intrinsics.scatter(buffer.pointer, spread[0]), [*spread[1], value])};"
            )

        if buffer.data not in self._arrays:
            show.read.add(buffer.data)
        place = show.element(buffer, store.indices)
        adds_to_itself = (
            isinstance(value, Binary)
            and value.symbol in ("+", "-")
            and isinstance(value.left, Load)
            and value.left.buffer is buffer
            and show.element(buffer, value.left.indices) == place
            and value.dtype.bits >= 32
        )
        if not adds_to_itself:
            return f"{place} = {show.in_lines(value)};"

        # Compilers fuse an accumulator's multiply and add only under some flags: not -std=c99.
        assert isinstance(value, Binary)
        term, fused = value.right, intrinsics.multiply_add(FLOAT32)
        if (
            isinstance(term, Binary)
            and (value.symbol, term.symbol, term.type) == ("+", "*", FLOAT32)
            and self._unit.has_native(fused)
        ):
            return f"{place} = {show.call(fused, [value.left, term.left, term.right])};"
        return f"{place} {value.symbol}= {show(term)};"

    def _invoke(self, call: Invoke) -> list[str]:
        function = call.function
        name, arguments = self._unit.function_name(function), []
        for parameter, value in zip(function.parameters, call.arguments, strict=True):
            is_bare = isinstance(value, Const) and function.linkage == "private"
            label = f"/* {comment_text(parameter.name)} */ " if is_bare else ""
            arguments.append(label + self._expression(value))
        if function.can_fail:
            arguments.append(self._failure)

        text = f"{name}({', '.join(arguments)})"
        if len(text) >= LONGEST_LINE:
            text = f"{name}(\n" + ",\n".join(indented(arguments)) + ")"
        lines = (
            f"{text};" if call.result is None else self._constant(call.result, text)
        ).splitlines()
        return (
            lines + _braced(f"if (*{self._failure})", [self._leave()])
            if function.can_fail
            else lines
        )

    def _leave(self) -> str:
        result = self._function.result
        if result is None:
            return "return;"
        if isinstance(result, DType) and result.lanes > 1:
            return f"return ({self._types.value(result)}){{0}};"
        return f"return {int(self._gives_status)};"

    def _loop(self, loop: For) -> list[str]:
        show, pragma, stop = self._expression, self._loop_pragma(loop), loop.stop
        with self._block():
            # C would evaluate the bound each time, and a pragma wants a plain one.
            before = []
            if not isinstance(stop, Const | Var) and (pragma or reads_memory(stop)):
                stop = Var(stop.type, f"{loop.var.name}_stop")
                before.append(self._constant(stop, show(loop.stop)))

            first = show(loop.start)
            declaration, name = self._declaration(loop.var), show(loop.var)
            step = f"{name}++"
            if thread := self._unit.threads.get(loop.thread or ""):
                cast = f"({self._types.value(loop.var.type)})"
                origin = "" if known_value(loop.start) == 0 else f"({first}) + "
                first, step = f"{origin}{cast}{thread.index}", f"{name} += {cast}{thread.total}"

            head = f"for ({declaration} = {first}; {show(loop.var < stop)}; {step})"
            lines = [*pragma, *_braced(head, self._body(loop.body))]
        return _braced("", [*before, *lines]) if before else lines

    def _loop_pragma(self, loop: For) -> list[str]:
        return _pragma(loop)

    def _on_both_cores(self, share: Function) -> list[str]:
        with self._block():
            variable = self._namespace.claim("arguments")
        values = [self._expression(var) for var in share.parameters[1:]]
        return _braced("", self._unit.hand_over(share).lines(self._unit.prefix, variable, values))

    def _branch(self, branch: If) -> list[str]:
        head = f"if ({self._expression(branch.condition)}) {{"
        lines = [head, *indented(self._body(branch.body))]
        if branch.otherwise:
            lines += ["} else {", *indented(self._body(branch.otherwise))]
        return [*lines, "}"]

    def _name(self, var: Var) -> str:
        show = self._expression
        show.names[var] = self._namespace.claim(local_hint(var.name, self._unit.prefix))
        show.read.discard(var)
        return show.names[var]

    @contextmanager
    def _block(self) -> Iterator[None]:
        outer = self._namespace
        self._namespace = Namespace(outer)
        yield
        self._namespace = outer


def _pragma(loop: For) -> list[str]:
    # No thread may return from a parallel loop, so a loop that can fail runs in order.
    if loop.kind == "parallel" and not may_fail(loop.body):
        threads = loop.annotations.get("threads")
        team = f" num_threads({threads})" if isinstance(threads, int) and threads > 0 else ""
        return ["#ifdef _OPENMP", f"#pragma omp parallel for{team}", "#endif"]
    if loop.kind == "unrolled":
        count = min(max(known_value(loop.stop - loop.start) or 4, 1), _MOST_UNROLLED)
        return [
            "#if defined(__GNUC__) && __GNUC__ >= 8",
            f"#pragma GCC unroll {count}",
            "#elif defined(__clang__)",
            f"#pragma unroll {count}",
            "#endif",
        ]
    return []


def _note(value: object) -> str:
    """Any other object may print its address, which would differ from run to run."""
    return str(value) if isinstance(value, str | int | float | Expr) else type(value).__name__
