"""Simplify every expression with what is known where it stands, and drop what cannot run."""

from dataclasses import replace
from typing import overload

from snugnet.ir.analysis.flow import entry_facts, map_inner_bodies, move_past
from snugnet.ir.arithmetic.simplifier import simplify_expr
from snugnet.ir.expr import Const, Expr, Var
from snugnet.ir.function import Function
from snugnet.ir.node import Node
from snugnet.ir.stmt import Assert, Axis, Bind, Block, Body, Evaluate, For, If, Scope, Stmt, While
from snugnet.ir.visit import map_children, map_functions


@overload
def simplify(code: Expr) -> Expr: ...


@overload
def simplify(code: Function) -> Function: ...


def simplify(code: Expr | Function) -> Expr | Function:
    """The same results, wherever the original's were defined, from less arithmetic.

    Floats are only folded, never reordered.
    """
    if isinstance(code, Expr):
        return simplify_expr(code)
    return map_functions(code, lambda f: replace(f, body=_Simplifier(f).body(f.body)))


class _Simplifier:
    def __init__(self, function: Function) -> None:
        self._facts = entry_facts(function)

    def body(self, body: Body) -> Body:
        kept = []
        for statement in body:
            self._facts.next_statement()
            simpler = self._statement(statement)
            if simpler is not None:
                kept.append(simpler)
                move_past(simpler, self._facts)
        return tuple(kept)

    def _statement(self, statement: Stmt) -> Stmt | None:
        if isinstance(statement, Bind):
            statement = replace(statement, value=simplify_expr(statement.value, self._facts))
        elif isinstance(statement, Block):
            axes = tuple(map(self._axis, statement.axes))
            predicate = statement.predicate
            if predicate is not None:
                predicate = simplify_expr(predicate, self._facts)
                if isinstance(predicate, Const) and not predicate.value:
                    return None
            predicate = None if isinstance(predicate, Const) else predicate
            statement = replace(statement, axes=axes, predicate=predicate)
        else:
            statement = map_children(statement, self._operand)

        match statement:
            case If(condition=Const(value=holds)):
                taken = statement.body if holds else statement.otherwise
                statement = Scope(taken, span=statement.span)
            case Assert(condition=Const(value=1)) | While(condition=Const(value=0)) | Evaluate():
                return None
            case For() if self._facts.decide(statement.stop <= statement.start):
                return None

        statement = map_inner_bodies(statement, self._facts, self.body)
        match statement:
            case For(body=()) | Scope(body=()) | If(body=(), otherwise=()):
                return None
        return statement

    def _operand(self, node: Node) -> Node:
        # A variable that stands alone may be a declaration, and is as simple as can be anyway.
        if isinstance(node, Expr) and not isinstance(node, Var):
            return simplify_expr(node, self._facts)
        return node

    def _axis(self, axis: Axis) -> Axis:
        return map_children(axis, self._operand)
