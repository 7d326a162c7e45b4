"""A definition that is a sequence of loops with independent iterations, as a recurrent layer is.

One block runs it. All its threads go through the sequence, share each loop, and wait after it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

from snugnet.gpu.grid import MOST_THREADS, power_of_two
from snugnet.gpu.teams import WarpTeam, is_fold, longest_fold, with_shared_folds
from snugnet.graph.operator import INDEPENDENT
from snugnet.ir.expr import Var, const, known_value
from snugnet.ir.function import Function
from snugnet.ir.passes.hoist import is_pooled
from snugnet.ir.stmt import Allocate, Barrier, Bind, Body, For, If, Invoke, Stmt, Store
from snugnet.ir.threads import LAUNCHED
from snugnet.ir.types import INT32
from snugnet.ir.visit import bodies, map_bodies, statements

_SHORTEST_SHARE = 4
"""The terms of a fold that are worth one more thread."""


def suits_one_block(body: Body) -> bool:
    """Whether only such loops write anything, and all that they share lies in memory."""
    for step in body:
        if _is_independent(step):
            if any(isinstance(x, Allocate) and is_pooled(x) for x in statements(step.body)):
                return False
        elif (
            isinstance(step, Store | Invoke)
            or (isinstance(step, Allocate) and not is_pooled(step))
            or not all(map(suits_one_block, bodies(step)))
        ):
            return False
    return True


def in_one_block(function: Function, warp: int) -> tuple[Function, int]:
    """With the number of threads."""

    def shared(body: Body) -> Iterator[Stmt]:
        for step in body:
            if _is_independent(step):
                yield from (_among_threads(step, _lanes(step, warp)), Barrier())
            else:
                yield map_bodies(step, lambda inner: tuple(shared(inner)))

    loops = filter(_is_independent, statements(function.body))
    most = max((_count(loop) * _lanes(loop, warp) for loop in loops), default=1)
    return replace(function, body=tuple(shared(function.body))), power_of_two(most, MOST_THREADS)


def _is_independent(step: Stmt) -> TypeGuard[For]:
    return isinstance(step, For) and INDEPENDENT in step.annotations


def _count(loop: For) -> int:
    return int(known_value(loop.stop) or 0)


def _folding_part(loop: For) -> Body:
    """The start of an iteration, up to the last fold that comes before any other store."""
    end = 0
    for number, step in enumerate(loop.body):
        if is_fold(step):
            end = number + 1
        elif any(isinstance(inner, Store | Invoke) for inner in statements((step,))):
            break
    return loop.body[:end]


def _lanes(loop: For, warp: int) -> int:
    spare = MOST_THREADS // power_of_two(_count(loop), MOST_THREADS)
    return power_of_two(-(-longest_fold(_folding_part(loop)) // _SHORTEST_SHARE), min(warp, spare))


def _among_threads(loop: For, lanes: int) -> For:
    """A team folds, and its first thread does the rest."""
    thread, body = Var(INT32, "thread"), loop.body
    if lanes > 1:
        team, folding = WarpTeam(Var(INT32, "lane"), lanes), _folding_part(loop)
        assert isinstance(team.lane, Var)
        rest = If(team.lane.equals(0), body[len(folding) :])
        body = (Bind(team.lane, thread & (lanes - 1)), *with_shared_folds(folding, team), rest)

    body, count = (Bind(loop.var, thread / lanes), *body), const(_count(loop) * lanes)
    return For(thread, const(0), count, body, "thread_binding", "threadIdx.x", {LAUNCHED: True})
