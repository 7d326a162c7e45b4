"""`plan_trace`: what `snugnet plan` does."""

import gzip
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from snugnet.memory.algorithms import Algorithm, find_solver
from snugnet.memory.planning import MOST_STEPS, search_budget, solve, with_default_pools
from snugnet.memory.pools import Pool, WorkspacePool
from snugnet.memory.problem import Problem, Solution
from snugnet.memory.request import targets_in
from snugnet.memory.result import Plan
from snugnet.memory.table import RequestTable
from snugnet.memory.trace.plot import draw_plan
from snugnet.memory.trace.reading import read_requests
from snugnet.memory.trace.sheet import Sheet, read_sheet
from snugnet.support.arguments import expect
from snugnet.support.errors import InputError
from snugnet.support.files import refuse_to_overwrite, write_files


def plan_trace(
    trace: str | os.PathLike[str],
    output: str | os.PathLike[str],
    pools: Sequence[Pool] | None = None,
    *,
    algorithm: str | Algorithm | None = None,
    time_limit: float | None = None,
    plot: str | os.PathLike[str] | None = None,
    target: str | Sequence[str] | None = None,
) -> Plan:
    """Plan the buffers of a CSV file, and write its rows to `output` with their offsets.

    Either file may be gzipped. `plot` names an SVG file to draw the plan in. `target` is the
    processor that uses the buffers. The other arguments are those of `plan`, but `time_limit`
    covers reading and writing as well.
    """
    started = time.monotonic()
    trace, output = expect.path("the trace", trace), expect.path("the output", output)
    picture = None if plot is None else expect.path("the plot", plot)
    _check_paths(trace, output, picture)
    solver = find_solver(algorithm)  # A misspelt name should not wait for a long file.
    workspaces = [pool for pool in with_default_pools(pools) if isinstance(pool, WorkspacePool)]

    sheet = read_sheet(trace)
    try:
        table = _with_pools_respelled(read_requests(sheet), workspaces)
        problem = Problem(_used_by(target, table, workspaces), workspaces)
    except InputError as error:
        raise InputError(f"{trace}: {error}") from None

    budget = search_budget(MOST_STEPS, time_limit)
    # Checking and writing will take up to twice as long as reading has.
    budget.deadline -= 3 * (time.monotonic() - started)
    solution = solve(problem, solver, budget)

    files = {output: _planned_csv(sheet, solution, compress=output.suffix.lower() == ".gz")}
    if picture is not None:
        files[picture] = draw_plan(solution)
    write_files(files)
    return Plan(workspaces, [solution])


def _check_paths(trace: Path, output: Path, picture: Path | None) -> None:
    refuse_to_overwrite(output, [trace])
    if picture is None:
        return

    refuse_to_overwrite(picture, [trace])
    if picture.resolve() == output.resolve():
        raise InputError(f"{picture}: this is also the output. Choose another path for the plot.")
    if picture.suffix.lower() != ".svg":
        raise InputError(f"{picture}: the plot is an SVG file. Give it a name that ends in .svg.")


def _with_pools_respelled(table: RequestTable, pools: Sequence[Pool]) -> RequestTable:
    """A trace may name a pool in any letter case."""
    names = {pool.name.casefold(): pool.name for pool in pools}
    exact = {pool.name for pool in pools}
    respelled = {
        buffer: replace(
            request, pools=[n if n in exact else names.get(n.casefold(), n) for n in request.pools]
        )
        for buffer, request in table.details.items()
        if not exact.issuperset(request.pools)
    }
    return replace(table, details=table.details | respelled)


def _used_by(
    target: str | Sequence[str] | None, table: RequestTable, pools: Sequence[Pool]
) -> RequestTable:
    """A request for each row is costly, so they are made only where the target matters."""
    targets = targets_in("the target", target)
    if not targets or all(
        all(map(pool.serves, targets)) and not isinstance(pool.burst_bytes, Mapping)
        for pool in pools
    ):
        return table
    requests = (replace(table.request(buffer), target=target) for buffer in range(len(table)))
    return replace(table, details=dict(enumerate(requests)))


def _planned_csv(sheet: Sheet, solution: Solution, compress: bool) -> bytes:
    problem = solution.problem
    results: dict[str, Sequence[object]] = {"offset": solution.offsets}
    if len(problem.pools) > 1 or "pool" in sheet.known:
        results["pool"] = [problem.pools[pool].name for pool in solution.pool_of]

    content = sheet.to_csv(results)
    return gzip.compress(content, compresslevel=3, mtime=0) if compress else content
