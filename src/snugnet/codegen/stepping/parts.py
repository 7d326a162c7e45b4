"""Cut a body into the parts between which it may pause, and find what must outlast a pause.

Scratch and tensors stay where they are. Only the stack is lost, so each name that a later part
reads is either worked out again on the way back in, or kept.
"""

from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto
from typing import NamedTuple

from snugnet.ir.analysis.flow import declared_by
from snugnet.ir.expr import Call, Expr, Load, Var
from snugnet.ir.function import Function
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import Allocate, Bind, Body, Comment, For, If, Invoke, Scope, Stmt, Store
from snugnet.ir.types import Pointer
from snugnet.ir.visit import operands, statements, variables, walk


class IndivisibleError(Exception):
    """A body holds something on its stack that could not outlast a pause."""


class Kind(Enum):
    SHORT = auto()
    """Statements that run without a pause, and whose names no later one reads."""
    LONG = auto()
    """One statement that should pause within."""
    REPEATED = auto()
    """It runs again after every pause, and gives the same each time."""
    KEPT = auto()
    """It declares a value or a local that must be stored."""


class BodyPart(NamedTuple):
    kind: Kind
    body: Body
    comments: Body = ()


class Cutter:
    """Serves one function, whose bodies it must see from the outside in."""

    def __init__(
        self,
        is_short: Callable[[Body], bool],
        constants: Collection[Var],
        hooks: Collection[Function],
    ) -> None:
        """`constants` are the pointers to memory that nothing writes."""
        self._is_short, self._constants, self._hooks = is_short, set(constants), hooks

    def parts(self, body: Body) -> list[BodyPart]:
        parts: list[BodyPart] = []
        comments: Body = ()
        for kind, own in self._pieces(body):
            if isinstance(own[0], Comment):
                comments += own
                continue
            last = parts[-1] if parts else None
            if last and last.kind is kind is Kind.SHORT and self._is_short(last.body + own):
                parts[-1] = last._replace(body=last.body + comments + own)
            else:
                parts.append(BodyPart(kind, own, comments))
            comments = ()
        return parts

    def is_constant(self, pointer: Expr) -> bool:
        pointers = (var for var in variables(pointer) if isinstance(var.type, Pointer))
        return isinstance(pointer.type, Pointer) and self._constants.issuperset(pointers)

    def is_stable(self, *values: IRNode) -> bool:
        """Whether nothing can change them. Tables of pointers are filled again after a pause."""
        for node in walk(*values):
            if isinstance(node, Load) and not isinstance(node.type, Pointer):
                if node.buffer.data not in self._constants:
                    return False
            elif isinstance(node, Call):
                pointers = (x for x in node.arguments if isinstance(x.type, Pointer))
                if not all(map(self.is_constant, pointers)):
                    return False
        return True

    def _pieces(self, body: Body) -> Iterator[tuple[Kind, Body]]:
        start, ends = 0, _ends_of_names(body)
        while start < len(body):
            statement, closed = body[start], body[start : ends[start]]
            is_hook = isinstance(statement, Invoke) and statement.function in self._hooks
            if not is_hook and self._is_short(closed) and not _fills_outer_table(closed):
                yield Kind.SHORT, closed
                start += len(closed)
            else:
                yield Kind.REPEATED if is_hook else self._kind(statement), (statement,)
                start += 1

    def _kind(self, statement: Stmt) -> Kind:
        if isinstance(statement, Allocate):
            return Kind.REPEATED if isinstance(statement.buffer.element, Pointer) else Kind.KEPT
        if self._can_repeat(statement):
            return Kind.REPEATED
        if isinstance(statement, Bind):
            return Kind.KEPT
        if _names(statement) or _fills_outer_table((statement,)):
            raise IndivisibleError
        return Kind.LONG

    def _can_repeat(self, statement: Stmt) -> bool:
        """Whether it only names stable values, and fills tables of pointers with them."""
        for inner in statements((statement,)):
            fills_table = isinstance(inner, Store) and isinstance(inner.buffer.element, Pointer)
            is_harmless = fills_table or isinstance(inner, Bind | For | If | Scope | Comment)
            if not (is_harmless and self.is_stable(*operands(inner))):
                return False
            if isinstance(inner, Bind) and self.is_constant(inner.value):
                self._constants.add(inner.var)
        return True


def _names(statement: Stmt) -> list[Var]:
    """Those that it declares for the statements after it."""
    return [] if isinstance(statement, For) else declared_by(statement)


def _ends_of_names(body: Body) -> list[int]:
    """From each statement on, the shortest run that declares nothing for what follows it."""
    last_read = {var: at for at, statement in enumerate(body) for var in variables(statement)}
    ends = [0] * len(body)
    for at in reversed(range(len(body))):
        least, end = max((last_read[var] for var in _names(body[at])), default=at), at + 1
        while end <= least:
            end = ends[end]
        ends[at] = end
    return ends


def _fills_outer_table(body: Body) -> bool:
    inside = list(statements(body))
    own = {each.buffer.data for each in inside if isinstance(each, Allocate)}
    filled: list[Expr] = [each.buffer.data for each in inside if isinstance(each, Store)]
    for call in (each for each in inside if isinstance(each, Invoke)):
        pairs = zip(call.function.parameters, call.arguments, strict=True)
        filled += [given for parameter, given in pairs if _is_writable_table(parameter)]
    return any(_is_writable_table(x) and not own.intersection(variables(x)) for x in filled)


def _is_writable_table(pointer: Expr) -> bool:
    type = pointer.type
    return isinstance(type, Pointer) and isinstance(type.element, Pointer) and not type.readonly
