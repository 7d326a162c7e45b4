"""Prove that all the threads of a block reach each barrier together."""

from collections.abc import Iterator
from itertools import dropwhile

from snugnet.ir.analysis.flow import declared_by
from snugnet.ir.expr import Expr, Var
from snugnet.ir.function import Function
from snugnet.ir.passes.lower_frames import without_frames
from snugnet.ir.stmt import Allocate, Barrier, Body, For, If, Stmt, Store, While
from snugnet.ir.threads import has_barrier, is_bound, is_over_threads, thread_count
from snugnet.ir.types import IRError, Pointer
from snugnet.ir.visit import operands, variables, with_ancestors
from snugnet.support.text import quoted


def check_barriers(function: Function) -> None:
    if not has_barrier(function.body):
        return
    body = without_frames(function.body)
    for barrier, around in with_ancestors(body):
        if isinstance(barrier, Barrier) and not any(map(is_bound, around)):
            raise IRError(
                "a barrier belongs inside a loop of its own function that is bound to threads or "
                "blocks. After such a loop none is needed",
                barrier.span,
            )
    for barrier, cause in divergent_barriers(body):
        raise IRError(f"the threads may not reach this barrier together: {cause}", barrier.span)


def divergent_barriers(body: Body) -> Iterator[tuple[Barrier, str]]:
    """Each barrier that some threads may miss, with the reason. The statements are plain."""
    varying = _varying(body)
    for barrier, around in with_ancestors(body):
        if isinstance(barrier, Barrier):
            for step in dropwhile(lambda outer: not is_over_threads(outer), around):
                if is_over_threads(step):
                    thread_count(step)
                elif isinstance(step, For) and step.is_concurrent:
                    name, kind = quoted(step.var.name), step.thread or step.kind
                    yield barrier, f"the {kind} loop {name} lies inside their own loop"
                elif culprits := [var for var in _inputs(step) if var in varying]:
                    name = quoted(culprits[0].name)
                    yield barrier, f"{_control(step)} depends on {name}, which differs among them"


def _control(step: Stmt) -> str:
    if isinstance(step, If | While):
        return f"the condition {step.condition}"
    return (
        f"the length of the loop {quoted(step.var.name)}" if isinstance(step, For) else "a switch"
    )


def _inputs(step: Stmt) -> list[Var]:
    own = set(declared_by(step))
    return [var for var in variables(*operands(step)) if var not in own]


def _varying(body: Body) -> set[Var]:
    """The values, and the threads' own storage, that may differ from thread to thread.

    Common memory is the same for all who read it at one address, unless there is a race.
    """
    inside = [pair for pair in with_ancestors(body) if any(map(is_over_threads, pair[1]))]
    own = {step.buffer.data for step, _ in inside if isinstance(step, Allocate)}
    varying = {step.var for step, _ in with_ancestors(body) if is_over_threads(step)}
    varying |= own.intersection(var for step, _ in inside for var in escaping_pointers(step))

    count = -1
    while count < len(varying):
        count = len(varying)
        for step, around in inside:
            if varying.intersection(_inputs(step)):
                varying.update(declared_by(step))
            is_apart = any(varying.intersection(_inputs(each)) for each in (*around, step))
            if is_apart and isinstance(step, Store) and step.buffer.data in own:
                varying.add(step.buffer.data)
    return varying


def escaping_pointers(step: Stmt) -> list[Var]:
    """Those that a statement hands on, so that their storage may be written by another name."""
    values = (part for part in operands(step) if isinstance(part, Expr))
    return variables(*(value for value in values if isinstance(value.type, Pointer)))
