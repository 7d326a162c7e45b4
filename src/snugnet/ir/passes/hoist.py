"""Turn a function's scratch and constants into parameters, so that pools can hold them."""

from dataclasses import replace

from snugnet.ir.function import Function
from snugnet.ir.stmt import Allocate, AllocateConst, Body
from snugnet.ir.visit import map_bodies

Pooled = Allocate | AllocateConst


def hoist_allocations(function: Function) -> tuple[Function, list[Pooled]]:
    """Return the function, and the allocations that its new last parameters stand for."""
    hoisted: list[Pooled] = []

    def without_pooled(body: Body) -> Body:
        kept = []
        for statement in body:
            if isinstance(statement, AllocateConst) or (
                isinstance(statement, Allocate) and statement.scope == "global"
            ):
                hoisted.append(statement)
            else:
                kept.append(map_bodies(statement, without_pooled))
        return tuple(kept)

    body = without_pooled(function.body)
    parameters = (*function.parameters, *(allocation.buffer.data for allocation in hoisted))
    return replace(function, parameters=parameters, body=body), hoisted
