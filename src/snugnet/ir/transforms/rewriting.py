"""Walking and rewriting for users, whose rules are checked as the Builder's calls are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar, cast

from snugnet.ir import visit
from snugnet.ir.analysis.regions import block_regions
from snugnet.ir.analysis.verify import verify
from snugnet.ir.buffer import Buffer
from snugnet.ir.call_graph import redirect_calls
from snugnet.ir.expr import Binary, Call, Expr, Load, as_condition, as_expr, binary
from snugnet.ir.function import Function, Module, accepts
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import (
    Allocate,
    AllocateConst,
    Assert,
    Block,
    If,
    Invoke,
    Scope,
    Stmt,
    Store,
    While,
)
from snugnet.ir.types import IRError, expect

Rule = Callable[[IRNode], IRNode | Sequence[Stmt] | int | float | None]
Code = TypeVar("Code", bound=Function | Module | Expr)

_DECLARING = ("var", "result", "data")
"""The fields that hold a variable itself, and not a use of its value."""


def walk(code: Function | Module | IRNode) -> Iterator[IRNode]:
    """Every statement, expression and buffer, parents first. It does not follow calls."""
    if isinstance(code, Module):
        return visit.walk(*(step for function in code.values() for step in function.body))
    if isinstance(code, Function):
        return visit.walk(*code.body)
    return visit.walk(expect.instance("what is walked", code, IRNode, "a function or part of one"))


def rewrite(code: Code, rule: Rule) -> Code:
    """A copy in which each node, children first, is what the rule gives for it.

    None keeps a node. An expression is replaced by one of its type or by a number, a buffer by one
    of its type and rank, and a statement by a statement or a list of any number.
    """
    if not callable(rule):
        expect.refuse("a rule", rule, "a function of one node")
    if isinstance(code, Expr):
        return cast(Code, _Rewriter(rule).node(code))
    if isinstance(code, Module):
        return cast(Code, _rewritten_module(code, rule))
    expect.instance("what is rewritten", code, Function, "an expression, a function or a module")
    return cast(Code, _rewritten(code, rule))


def _rewritten_module(module: Module, rule: Rule) -> Module:
    """Each function is rewritten as it was, and then calls the new ones."""
    changed: dict[Function, Function] = {}
    for function in module.values():
        changed[function] = redirect_calls(_rewritten(function, rule), changed)
    return Module({name: changed[function] for name, function in module.items()})


def _rewritten(function: Function, rule: Rule) -> Function:
    rewriter = _Rewriter(rule)
    body = rewriter.items(function.body)
    if body is function.body:
        return function
    changed = _with_new_regions(replace(function, body=body), set(visit.statements(function.body)))
    verify(changed)
    return changed


class _Rewriter:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._done: dict[IRNode, Any] = {}
        """What was shared, such as a buffer, is offered once and stays shared."""

    def node(self, old: IRNode) -> Any:
        if old not in self._done:
            node = old if isinstance(old, Buffer) else self._with_new_children(old)
            self._done[old] = _checked(node, self._rule(node))
        return self._done[old]

    def items(self, old: tuple[Any, ...]) -> tuple[Any, ...]:
        new: list[Any] = []
        for item in old:
            result = self.node(item) if isinstance(item, IRNode) else item
            new += result if isinstance(item, Stmt) else [result]
        return old if list(map(id, new)) == list(map(id, old)) else tuple(new)

    def _with_new_children(self, node: IRNode) -> IRNode:
        changed = {}
        for name, old in vars(node).items():
            if name not in _DECLARING and (isinstance(old, IRNode) or type(old) is tuple):
                new = self.node(old) if isinstance(old, IRNode) else self.items(old)
                if new is not old:
                    changed[name] = new
        return replace(node, **changed) if changed else node


def _checked(old: IRNode, new: Any) -> Any:
    """What stands in a node's place. For a statement that is a list."""
    if isinstance(old, Stmt):
        if new is None or new is old:
            return [old]
        steps = new if isinstance(new, list | tuple) else [new]
        steps = expect.each("what replaces a statement", steps, Stmt, "a statement")
        known = set(visit.walk(old))
        for node in visit.walk(*steps):
            if node not in known:
                _check_types(node)
        return [step if step.span else replace(step, span=old.span) for step in steps]

    if new is None or new is old:
        return old
    if isinstance(old, Expr):
        new = as_expr(new, old.type)
        if not accepts(old.type, new.type):
            raise IRError(f"{old} is {old.type}, so {new}, which is {new.type}, cannot replace it")
        for node in visit.walk(new):
            _check_types(node)
        return new

    expect.instance(f"what replaces {old}", new, type(old), f"a {type(old).__name__}")
    if isinstance(old, Buffer) and (old.element, len(old.shape)) != (new.element, len(new.shape)):
        raise IRError(f"{new} cannot replace {old}: it needs the same type and number of axes")
    return new


def _check_types(node: IRNode) -> None:
    """A rule may make a node by itself, without the checks of operators and of the Builder."""
    match node:
        case Binary() if binary(node.symbol, node.left, node.right).type != node.type:
            raise IRError(f"{node} is not {node.type}")
        case Load() if node.buffer[node.indices].type != node.type:
            raise IRError(f"{node} is not {node.type}")
        case Store(buffer=buffer, value=value):
            wanted = buffer.type_at(buffer.check(node.indices))
            if buffer.pointer.readonly or not accepts(wanted, value.type):
                raise IRError(f"a {value.type} cannot be stored through a {buffer.pointer}")
        case If() | While() | Assert():
            as_condition(node.condition)
        case Call() | Invoke():
            node.function.check(node.arguments)


def _with_new_regions(function: Function, unchanged: set[Stmt]) -> Function:
    """A block that has changed may touch other regions, so they are inferred again."""
    steps = list(visit.statements(function.body))
    stored = {x.buffer.data: x.buffer for x in steps if isinstance(x, Allocate | AllocateConst)}
    views = {view.buffer for x in steps if isinstance(x, Block) for view in x.views}

    def inferred(node: IRNode) -> IRNode:
        if isinstance(node, Block) and node not in unchanged and node.name != "root":
            with suppress(IRError):  # Behind a raw pointer, only the declared regions can tell.
                reads, writes = block_regions(node, {**function.buffers, **stored}, views)
                return replace(node, reads=reads, writes=writes)
        return node

    return replace(function, body=visit.rewrite(Scope(function.body), inferred).body)
