"""An operator's definition is the work of one thread, whatever loops and storage it asks for."""

from dataclasses import replace

from snugnet.ir.call_graph import call_order, map_functions, rewrite_body
from snugnet.ir.expr import Expr
from snugnet.ir.function import Function
from snugnet.ir.node import IRNode
from snugnet.ir.passes.hoist import is_pooled
from snugnet.ir.passes.lower_frames import lower_frames
from snugnet.ir.stmt import Allocate, For, Invoke, Scope
from snugnet.ir.threads import LAUNCHED
from snugnet.ir.types import Pointer
from snugnet.ir.visit import rewrite, statements, variables


def with_serial_loops(entry: Function) -> Function:
    """The kernel's own loops have taken the hardware's indices, so no other may bind one."""

    def serial(node: IRNode) -> IRNode:
        if isinstance(node, For) and node.is_concurrent and LAUNCHED not in node.annotations:
            return replace(node, kind="serial", thread=None)
        return node

    return map_functions(entry, lambda function: rewrite_body(lower_frames(function), serial))


def with_own_scratch(entry: Function) -> Function:
    """Each thread needs its own scratch, which hoisting gives each iteration of a parallel loop."""

    def as_parallel(node: IRNode) -> IRNode:
        if isinstance(node, For) and LAUNCHED in node.annotations:
            return replace(node, kind="parallel")
        return node

    return rewrite_body(_in_global_memory(map_functions(entry, lower_frames)), as_parallel)


def pooled_storage(entry: Function) -> list[Allocate]:
    steps = (step for function in call_order(entry) for step in statements(function.body))
    return [step for step in steps if isinstance(step, Allocate) and is_pooled(step)]


def _in_global_memory(entry: Function) -> Function:
    """The copies lie in the arena, and OpenCL's pointers must name that address space."""
    scopes = {allocation.buffer.scope for allocation in pooled_storage(entry)} - {"global"}

    def moved(node: IRNode) -> IRNode:
        if isinstance(node, Expr) and isinstance(node.type, Pointer) and node.type.scope in scopes:
            return replace(node, type=replace(node.type, scope="global"))
        return node

    def changed(function: Function) -> Function:
        # As a call, the parameters pass through the same rewrite as the body that uses them.
        whole = Scope((Invoke(function, function.parameters), *function.body))
        head, *body = rewrite(whole, moved).body
        assert isinstance(head, Invoke)
        return replace(function, parameters=tuple(variables(*head.arguments)), body=tuple(body))

    return map_functions(entry, changed) if scopes else entry
