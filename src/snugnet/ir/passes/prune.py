"""Remove the names that nothing reads. C compilers warn about each of them."""

from dataclasses import replace

from snugnet.ir.expr import Var
from snugnet.ir.function import Function
from snugnet.ir.stmt import Bind, Body, Stmt
from snugnet.ir.visit import bodies, children, map_bodies, walk


def prune_unused(function: Function) -> Function:
    """Drop the bindings and the parameters that the function does not use."""
    used: set[Var] = set()

    def pruned(body: Body) -> Body:
        kept: list[Stmt] = []
        for statement in reversed(body):
            if isinstance(statement, Bind) and statement.var not in used:
                continue
            if bodies(statement):
                statement = map_bodies(statement, pruned)
            operands = (child for child in children(statement) if not isinstance(child, Stmt))
            used.update(node for node in walk(*operands) if isinstance(node, Var))
            kept.append(statement)
        return tuple(reversed(kept))

    body = pruned(function.body)
    parameters = tuple(parameter for parameter in function.parameters if parameter in used)
    return replace(function, parameters=parameters, body=body)
