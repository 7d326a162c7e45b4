"""Walking and rebuilding the IR, for any kind of node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakKeyDictionary

from snugnet.ir.expr import Call, Expr, Load, Var
from snugnet.ir.node import Node
from snugnet.ir.stmt import Body, Invoke, Scope, Stmt

if TYPE_CHECKING:
    from snugnet.ir.function import Function

N = TypeVar("N", bound=Node)

_BODY_FIELDS = ("allocations", "init", "body", "otherwise")
_CALLS = (Call, Invoke)
_CALLEES: WeakKeyDictionary[Function, list[Function]] = WeakKeyDictionary()
"""Every kernel calls the same few intrinsics, so each is searched once."""


def walk(*roots: Node) -> Iterator[Node]:
    """Every node under the roots, parents first. It does not enter the functions called."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children())


def variables(*roots: Node) -> list[Var]:
    """The variables under the roots, in order of first appearance."""
    return list(dict.fromkeys(node for node in walk(*roots) if isinstance(node, Var)))


def reads_memory(value: Expr) -> bool:
    """Whether a value may change while its variables do not."""
    return any(isinstance(node, Load | Call) for node in walk(value))


def operands(statement: Stmt) -> list[Node]:
    """What a statement holds besides other statements."""
    return [child for child in statement.children() if not isinstance(child, Stmt)]


def bodies(statement: Stmt) -> list[Body]:
    fields = vars(statement)
    return [fields[name] for name in _BODY_FIELDS if name in fields]


def named_bodies(statement: Stmt) -> list[tuple[str, Body]]:
    fields = vars(statement)
    return [(name, fields[name]) for name in _BODY_FIELDS if name in fields]


def statements(body: Body) -> Iterator[Stmt]:
    """Every statement of a body at any depth, parents first."""
    for statement in body:
        yield statement
        if hasattr(statement, "body"):
            for inner in bodies(statement):
                yield from statements(inner)


def map_bodies(statement: Stmt, change: Callable[[Body], Body]) -> Stmt:
    """The statement with each body directly inside it changed."""
    if not hasattr(statement, "body"):
        return statement
    changed: dict[str, Any] = {name: change(body) for name, body in named_bodies(statement)}
    return replace(statement, **changed)


def map_children(node: N, change: Callable[[Node], Node]) -> N:
    """The node with each node directly inside it changed; itself if none was."""
    changed: dict[str, Any] = {}
    for name, value in vars(node).items():
        if isinstance(value, Node):
            if (new := change(value)) is not value:
                changed[name] = new
        elif type(value) is tuple:
            items = tuple(change(item) if isinstance(item, Node) else item for item in value)
            if any(item is not old for item, old in zip(items, value, strict=True)):
                changed[name] = items
    return replace(node, **changed) if changed else node


def rewrite(root: N, rule: Callable[[Node], Node]) -> N:
    """Apply a rule to every node, children first. What was shared, such as a buffer, stays so."""
    done: dict[Node, Node] = {}

    def visit(node: Node) -> Node:
        if node not in done:
            done[node] = rule(map_children(node, visit))
        return done[node]

    return cast(N, visit(root))


def substitute(root: N, values: Mapping[Var, Expr]) -> N:
    return rewrite(root, lambda node: values.get(node, node) if isinstance(node, Var) else node)


def callees(function: Function) -> list[Function]:
    if function not in _CALLEES:
        calls = (node for node in walk(*function.body) if isinstance(node, _CALLS))
        _CALLEES[function] = list(dict.fromkeys(call.function for call in calls))
    return _CALLEES[function]


def call_order(*entries: Function) -> list[Function]:
    """The functions and all that they call, each after its callees."""
    ordered: dict[Function, None] = {}

    def visit(function: Function) -> None:
        if function not in ordered:
            for callee in callees(function):
                visit(callee)
            ordered[function] = None

    for entry in entries:
        visit(entry)
    return list(ordered)


def redirect_calls(function: Function, targets: Mapping[Function, Function]) -> Function:
    """The function, calling each of `targets` in place of its key."""

    def redirect(node: Node) -> Node:
        if isinstance(node, Call | Invoke) and node.function in targets:
            return replace(node, function=targets[node.function])
        return node

    return replace(function, body=rewrite(Scope(function.body), redirect).body)


def map_functions(entry: Function, change: Callable[[Function], Function]) -> Function:
    """Apply a pass to a function and to all that it calls. The C of external ones is given."""
    changed: dict[Function, Function] = {}
    for function in call_order(entry):
        if function.linkage != "external":
            new = change(redirect_calls(function, changed) if changed else function)
            if new is not function:
                changed[function] = new
    return changed.get(entry, entry)
