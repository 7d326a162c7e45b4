"""A loop over threads starts after the statement before it, and ends before the next starts.

On a GPU that takes barriers, which are added here wherever the function lacks them.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

from snugnet.ir.analysis.barriers import divergent_barriers
from snugnet.ir.stmt import Barrier, Body, Comment, For, Stmt, While
from snugnet.ir.threads import is_bound, is_over_threads
from snugnet.ir.types import IRError
from snugnet.ir.visit import map_bodies


def with_waits(launch: For, *, reads_early: bool) -> For:
    """With `reads_early`, a statement outside such a loop reads what the launch writes."""

    def waiting(body: Body, is_last: bool) -> Body:
        result: list[Stmt] = []
        steps = [step for step in body if not isinstance(step, Comment)]
        following = dict(pairwise(steps))
        for step in body:
            if is_over_threads(step) and reads_early and not _ends_in_barrier(result):
                result.append(Barrier(span=step.span))

            # The loop around an inner one that ends last does the waiting for both.
            ends = is_last and step not in following
            repeats = isinstance(step, For | While) and not is_bound(step)
            is_covered = is_over_threads(step) or (ends and not repeats)
            result.append(map_bodies(step, partial(waiting, is_last=is_covered)))
            if is_over_threads(step) and not ends and not isinstance(following.get(step), Barrier):
                result.append(Barrier(span=step.span))
        return tuple(result)

    launch = replace(launch, body=waiting(launch.body, is_last=True))
    for barrier, cause in divergent_barriers((launch,)):
        raise IRError(
            f"all threads of the block must wait for this loop over threads, but {cause}. "
            "Put the loops over threads directly inside each other",
            barrier.span,
        )
    return launch


def _ends_in_barrier(steps: list[Stmt]) -> bool:
    return bool(steps) and isinstance(steps[-1], Barrier)
