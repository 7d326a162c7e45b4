"""`plan`: from requests and pools to a verified plan."""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from functools import cache

from snugnet.memory.algorithms import Algorithm, Solver, find_solver
from snugnet.memory.checker import find_fault
from snugnet.memory.packing.budget import Budget
from snugnet.memory.packing.sweeps import IS_COMPILED
from snugnet.memory.pools import ConstantPool, Pool, WorkspacePool
from snugnet.memory.problem import Problem, Solution
from snugnet.memory.request import Request
from snugnet.memory.result import Plan
from snugnet.memory.shortfall import explain_shortfall
from snugnet.memory.table import RequestTable
from snugnet.support.arguments import expect
from snugnet.support.errors import InputError, InternalError
from snugnet.support.text import quoted

# About a twentieth of a second for a network's tensors, and at most a few seconds.
_STEPS_PER_BUFFER = 80_000
_LEAST_STEPS = 10_000_000
MOST_STEPS = 1_000_000_000

# Constants can only differ in their padding and their pools.
_SHARE_FOR_CONSTANTS = 0.1


def plan(
    requests: Iterable[Request],
    pools: Sequence[Pool] | None = None,
    *,
    algorithm: str | Algorithm | None = None,
    time_limit: float | None = None,
    effort: float | None = None,
) -> Plan:
    """Give every buffer a pool and an offset, and verify the result.

    Args:
        pools: Most preferred first. With no workspace pool, an unlimited `global_workspace` is
            made; with no pool at all, `global_const_workspace` too.
        algorithm: `best` (the default), `greedy_by_size`, `greedy_by_conflicts`, `hill_climb`,
            a registered name or a function.
        time_limit: Seconds to search for. Without it the search stops by a count of steps, and
            the same requests give the same plan everywhere.
        effort: Multiplies that count of steps.

    Raises:
        InputError: The requests or pools contradict themselves.
        ShortfallError: No plan was found that fits.
    """
    requests = expect.each("the requests", requests, Request, "a Request")
    effort = 1 if effort is None else effort
    if not 0 <= expect.number("the effort", effort) < math.inf:
        raise InputError(f"the effort is {effort}. Give a number from 0 up.")
    steps = min(_LEAST_STEPS + len(requests) * _STEPS_PER_BUFFER, MOST_STEPS)
    budget = search_budget(steps * effort, time_limit)
    solver = find_solver(algorithm)
    pools = with_default_pools(pools)
    _refuse_repeats("buffer", [request.name for request in requests])

    parts = []
    constants = RequestTable.of(request for request in requests if request.data is not None)
    constant_pools = [pool for pool in pools if isinstance(pool, ConstantPool)]
    if constants and constant_pools:
        problem = Problem(constants, constant_pools)
        parts.append(solve(problem, solver, budget.share(_SHARE_FOR_CONSTANTS)))
    else:
        _refuse_placed(constants.details.values())

    variables = RequestTable.of(request for request in requests if request.data is None)
    if variables:
        problem = Problem(variables, [pool for pool in pools if isinstance(pool, WorkspacePool)])
        parts.insert(0, solve(problem, solver, budget))
    return Plan(pools, parts)


def solve(problem: Problem, solver: Solver, budget: Budget) -> Solution:
    """Run an algorithm, and let nothing out that the checker has not passed."""
    _warn_if_slow()
    solution = solver(problem, budget)
    if solution.overflow():
        raise explain_shortfall(solution)
    if fault := find_fault(problem.table, problem.pools, solution.pool_of, solution.offsets):
        raise InternalError(f"the planner made a wrong plan: {fault}.")
    return solution


def search_budget(steps: float, time_limit: float | None) -> Budget:
    if time_limit is None:
        return Budget(steps=steps)
    if not 0 <= expect.number("the time limit", time_limit) < math.inf:
        raise InputError(f"the time limit is {time_limit}. Give seconds, from 0 up.")
    return Budget(deadline=time.monotonic() + time_limit)


@cache
def _warn_if_slow() -> None:
    if not IS_COMPILED:
        logging.getLogger(__package__).warning(
            "note: snugnet was installed without a C compiler, so memory planning is tens of "
            "times slower. The plans are the same. Install a C compiler, then snugnet again."
        )


def with_default_pools(pools: Sequence[Pool] | None) -> list[Pool]:
    given = () if pools is None else expect.items("the pools", pools)
    complete = list(given) or [ConstantPool("global_const_workspace")]
    for pool in complete:
        if not isinstance(pool, WorkspacePool | ConstantPool):
            raise InputError(f"{pool!r} is not a pool. Give a WorkspacePool or a ConstantPool.")
        if isinstance(pool, ConstantPool) and pool.entries:
            raise InputError(
                f"pool {quoted(pool.name)} already has entries. Give an empty pool, and request "
                "them as pinned constants."
            )

    if not any(isinstance(pool, WorkspacePool) for pool in complete):
        complete.insert(0, WorkspacePool("global_workspace"))
    _refuse_repeats("pool", [pool.name for pool in complete])
    return complete


def _refuse_placed(constants: Iterable[Request]) -> None:
    """Without a constant pool they get no place, which is wrong for one that asks for a place."""
    for constant in constants:
        if constant.pools or constant.offset is not None:
            wish = f"names the pool {quoted(constant.pools[0])}" if constant.pools else "is pinned"
            raise InputError(
                f"constant {quoted(constant.name)} {wish}, but there is no ConstantPool. Add one."
            )


def _refuse_repeats(noun: str, names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"two {noun}s are named {quoted(name)}. Rename one.")
        seen.add(name)
