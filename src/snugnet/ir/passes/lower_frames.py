"""Rewrite blocks, launches and realizations as the loops, branches and storage that they mean."""

from dataclasses import replace

from snugnet.ir.buffer import Buffer
from snugnet.ir.expr import Address, Const, Expr, Load, Ramp, Var, converted
from snugnet.ir.function import Function
from snugnet.ir.node import IRNode
from snugnet.ir.passes.lower_barriers import lower_barriers
from snugnet.ir.stmt import (
    Allocate,
    Barrier,
    Bind,
    Block,
    Body,
    LaunchThread,
    Realize,
    Scope,
    Stmt,
    Store,
)
from snugnet.ir.visit import map_bodies, reads_memory, rewrite, statements


def lower_frames(function: Function) -> Function:
    """Also the barriers of threads that are only loops."""
    kinds = set(map(type, statements(function.body)))
    if not kinds.isdisjoint((Block, LaunchThread, Realize)):
        function = replace(function, body=without_frames(function.body))
    return replace(function, body=lower_barriers(function.body)) if Barrier in kinds else function


def without_frames(body: Body) -> Body:
    return tuple(map(_plain, body))


def _plain(statement: Stmt) -> Stmt:
    statement = map_bodies(statement, without_frames)
    match statement:
        case Block():
            return statement.as_plain()
        case LaunchThread():
            return statement.as_loop()
        case Realize():
            return _allocation(statement)
    return statement


def _allocation(realize: Realize) -> Stmt:
    """Storage for only the region, and a body whose indices count from the region's start."""
    whole, steps = realize.region.buffer, list[Stmt]()

    def settled(name: str, value: Expr) -> Expr:
        if isinstance(value, Const | Var) or not reads_memory(value):
            return value
        var = Var(value.type, f"{whole.name}_{name}")
        steps.append(Bind(var, value, span=realize.span))
        return var

    starts = [settled("start", start) for start in realize.region.starts]
    part = Buffer(
        [settled("extent", extent) for extent in realize.region.extents],
        whole.element,
        name=whole.name,
        scope=realize.scope,
        data_alignment=whole.data_alignment,
        span=realize.span,
    )

    def shifted(index: Expr, start: Expr) -> Expr:
        if isinstance(index, Ramp):
            first = shifted(index.start, start)
            return Ramp(first.dtype.with_lanes(index.dtype.lanes), first)
        return converted(index, start.dtype) - start

    def move(node: IRNode) -> IRNode:
        if isinstance(node, Load | Store | Address) and node.buffer.data is whole.data:
            return replace(node, buffer=part, indices=tuple(map(shifted, node.indices, starts)))
        return node

    steps.append(Allocate(part, condition=realize.condition, span=realize.span))
    return Scope((*steps, *rewrite(Scope(realize.body), move).body), span=realize.span)
