"""Loops that are bound to a GPU's blocks and threads."""

from typing import TypeGuard

from snugnet.ir.arithmetic.simplifier import simplify_expr
from snugnet.ir.expr import known_value
from snugnet.ir.stmt import Barrier, Body, For, Stmt
from snugnet.ir.types import IRError, expect
from snugnet.ir.visit import reads_memory, statements
from snugnet.support.text import quoted

BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
_VIRTUAL_AXES = ("vthread", "vthread.x", "vthread.y", "vthread.z")

LAUNCHED = "launched"
"""Annotates a bound loop that a launch really runs. Any other runs in one thread, as on a CPU."""


def checked_thread(thread: str) -> str:
    if expect.text("a thread", thread) not in (*BLOCK_AXES, *THREAD_AXES, *_VIRTUAL_AXES):
        raise IRError(
            f"{quoted(thread)} is not a thread. Use blockIdx or threadIdx with .x, .y or .z, "
            "or vthread"
        )
    return thread


def is_over_blocks(statement: Stmt) -> TypeGuard[For]:
    return isinstance(statement, For) and statement.thread in BLOCK_AXES


def is_over_threads(statement: Stmt) -> TypeGuard[For]:
    return isinstance(statement, For) and statement.thread in THREAD_AXES


def is_bound(statement: Stmt) -> TypeGuard[For]:
    """To the hardware. A virtual thread is a plain loop everywhere."""
    return is_over_blocks(statement) or is_over_threads(statement)


def has_barrier(body: Body) -> bool:
    return any(isinstance(step, Barrier) for step in statements(body))


def thread_count(loop: For) -> int:
    """The iterations of a loop over threads, where their number must be fixed."""
    count = known_value(simplify_expr(loop.stop - loop.start))
    if count is None or reads_memory(loop.start):
        raise IRError(
            f"the loop {quoted(loop.var.name)} over {loop.thread} needs a fixed length, but "
            f"runs from {loop.start} to {loop.stop}. Split it, and bind the inner loop",
            loop.span,
        )
    return max(int(count), 0)
