"""Walking and rebuilding the IR, for any kind of node."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import Call, Expr
from snugnet.ir.function import Function
from snugnet.ir.stmt import Body, Invoke, Stmt

Node = Expr | Stmt

_BODY_FIELDS = ("body", "otherwise")


def children(node: Node) -> Iterator[Node]:
    """The nodes directly inside one. A buffer stands for its pointer and inner extents."""
    for value in vars(node).values():
        if isinstance(value, Expr):
            yield value
        elif isinstance(value, Buffer):
            yield value.data
            yield from value.shape[1:]
        elif isinstance(value, tuple):
            yield from value


def walk(*roots: Node) -> Iterator[Node]:
    """Every node under the roots, parents first. It does not enter the functions called."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(list(children(node))))


def bodies(statement: Stmt) -> list[Body]:
    return [getattr(statement, name) for name in _BODY_FIELDS if hasattr(statement, name)]


def map_bodies(statement: Stmt, change: Callable[[Body], Body]) -> Stmt:
    """The statement with each body directly inside it changed."""
    names = [name for name in _BODY_FIELDS if hasattr(statement, name)]
    return replace(statement, **{name: change(getattr(statement, name)) for name in names})


def callees(function: Function) -> list[Function]:
    calls = (node for node in walk(*function.body) if isinstance(node, Call | Invoke))
    return list(dict.fromkeys(call.function for call in calls))
