"""Make a function of each piece of the driver that the other core runs too."""

from collections.abc import Collection
from dataclasses import replace

from snugnet.codegen.names import NamedNumber
from snugnet.ir.analysis.flow import declared_by
from snugnet.ir.call_graph import callees, rewrite_body
from snugnet.ir.expr import Var
from snugnet.ir.function import Function
from snugnet.ir.node import IRNode
from snugnet.ir.stmt import Body, For, Invoke
from snugnet.ir.visit import statements, variables

SHARE = "share"
"""On a parallel loop of two trips, this annotation names the function that its body becomes."""


def outline_shares(run: Function, static: Collection[Var]) -> Function:
    """A share's parameters are its core's number, and all that it reads but the `static` pools."""

    def outline(node: IRNode) -> IRNode:
        if not (isinstance(node, For) and SHARE in node.annotations):
            return node
        parameters = (node.var, *free_variables(node.body, {node.var, *static}))

        summary = "One core's share of the work. Thread 1 is the other core."
        share = Function(str(node.annotations[SHARE]), parameters, node.body, summary=summary)
        return replace(node, body=(Invoke(share, parameters),))

    return rewrite_body(run, outline)


def free_variables(body: Body, known: Collection[Var]) -> list[Var]:
    """What a body reads and does not declare, besides the `known`."""
    declared = {*known, *(x for statement in statements(body) for x in declared_by(statement))}
    return [x for x in variables(*body) if not isinstance(x, NamedNumber) and x not in declared]


def share_of(loop: For) -> Function | None:
    """The function that an outlined loop calls once on each core."""
    call = loop.body[0] if SHARE in loop.annotations else None
    return call.function if isinstance(call, Invoke) else None


def shares_in(run: Function) -> list[Function]:
    inlined = (function for function in callees(run) if function.linkage == "inline")
    bodies = (function.body for function in (run, *inlined))
    loops = (each for body in bodies for each in statements(body) if isinstance(each, For))
    return list(filter(None, map(share_of, loops)))
