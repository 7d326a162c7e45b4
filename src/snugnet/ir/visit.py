"""Walking and rebuilding the IR, for any kind of node."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from snugnet.ir.expr import Call, Expr, Load, Var
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import Body, Stmt

N = TypeVar("N", bound=IRNode)

_BODY_FIELDS = ("allocations", "init", "body", "otherwise")


def walk(*roots: IRNode) -> Iterator[IRNode]:
    """Every node under the roots, parents first. The functions called are not entered."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children())


def variables(*roots: IRNode) -> list[Var]:
    """The variables under the roots, in order of first appearance."""
    return list(dict.fromkeys(node for node in walk(*roots) if isinstance(node, Var)))


def reads_memory(value: IRNode) -> bool:
    """Whether a value may change while its variables do not."""
    return any(isinstance(node, Load | Call) for node in walk(value))


def operands(statement: Stmt) -> list[IRNode]:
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


def with_ancestors(body: Body, around: Body = ()) -> Iterator[tuple[Stmt, Body]]:
    """As `statements`, each with those that hold it, the outermost first."""
    for statement in body:
        yield statement, around
        for inner in bodies(statement):
            yield from with_ancestors(inner, (*around, statement))


def map_bodies(statement: Stmt, change: Callable[[Body], Body]) -> Stmt:
    """The statement with each body directly inside it changed."""
    if not hasattr(statement, "body"):
        return statement
    changed: dict[str, Any] = {name: change(body) for name, body in named_bodies(statement)}
    return replace(statement, **changed)


def map_children(node: N, change: Callable[[IRNode], IRNode]) -> N:
    """The node with each node directly inside it changed; itself if none was."""
    changed: dict[str, Any] = {}
    for name, value in vars(node).items():
        if isinstance(value, IRNode):
            if (new := change(value)) is not value:
                changed[name] = new
        elif type(value) is tuple:
            items = tuple(change(item) if isinstance(item, IRNode) else item for item in value)
            if any(item is not old for item, old in zip(items, value, strict=True)):
                changed[name] = items
    return replace(node, **changed) if changed else node


def rewrite(root: N, rule: Callable[[IRNode], IRNode]) -> N:
    """Apply a rule to every node, children first. What was shared, such as a buffer, stays so."""
    done: dict[IRNode, IRNode] = {}

    def visit(node: IRNode) -> IRNode:
        if node not in done:
            done[node] = rule(map_children(node, visit))
        return done[node]

    return cast(N, visit(root))


def substitute(root: N, values: Mapping[Var, Expr]) -> N:
    return rewrite(root, lambda node: values.get(node, node) if isinstance(node, Var) else node)
