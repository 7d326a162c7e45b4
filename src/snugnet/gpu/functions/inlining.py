"""Bring every loop that a launch is to run into the entry, whichever function it was written in."""

from dataclasses import replace

from snugnet.ir.call_graph import callees
from snugnet.ir.expr import Var
from snugnet.ir.function import Function
from snugnet.ir.passes.lower_frames import without_frames
from snugnet.ir.stmt import Bind, Body, Invoke, Return, Scope, Stmt
from snugnet.ir.threads import LAUNCHED, is_bound, is_over_threads
from snugnet.ir.visit import map_bodies, rewrite, statements


def with_launched_loops(entry: Function) -> Function:
    """In plain statements. A function that one thread calls stays the work of that thread."""
    return replace(entry, body=_launched(without_frames(entry.body), in_thread=False))


def _launched(body: Body, *, in_thread: bool) -> Body:
    def changed(step: Stmt) -> Stmt:
        if isinstance(step, Invoke) and not in_thread and _can_launch(step.function):
            step = _inlined(step)
        if is_bound(step):
            step = replace(step, annotations={LAUNCHED: True})
        is_inside = in_thread or is_over_threads(step)
        return map_bodies(step, lambda inner: _launched(inner, in_thread=is_inside))

    return tuple(map(changed, body))


def _can_launch(function: Function) -> bool:
    steps = list(statements(without_frames(function.body)))
    if function.linkage == "external" or any(isinstance(step, Return) for step in steps):
        return False
    return any(map(is_bound, steps)) or any(map(_can_launch, callees(function)))


def _inlined(call: Invoke) -> Stmt:
    """With new variables, since the caller and another call may have the same ones."""
    callee = call.function
    whole = Scope((Invoke(callee, callee.parameters), *without_frames(callee.body)))
    head, *body = rewrite(whole, lambda x: replace(x) if isinstance(x, Var) else x).body
    assert isinstance(head, Invoke)
    pairs = zip(head.arguments, call.arguments, strict=True)
    names = (Bind(var, value, span=call.span) for var, value in pairs if isinstance(var, Var))
    return Scope((*names, *body), span=call.span)
