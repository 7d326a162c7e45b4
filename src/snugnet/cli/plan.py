"""`snugnet plan`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from snugnet.cli.display import progress
from snugnet.cli.options import PATH, plugin_files, plugin_option
from snugnet.support.errors import InputError
from snugnet.support.text import counted, printable

if TYPE_CHECKING:
    from snugnet.memory import Plan, Pool


@click.command("plan")
@click.argument("trace", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    metavar="OUT.csv",
    help="Where the trace goes, with an offset for each buffer.",
)
@click.option("--capacity", metavar="SIZE", help="The bytes to fit in, such as 65536 or 64K.")
@click.option(
    "--algorithm",
    default="best",
    show_default=True,
    metavar="NAME",
    help="best, greedy_by_size, greedy_by_conflicts or hill_climb.",
)
@click.option(
    "--time-limit",
    type=float,
    metavar="SECONDS",
    help="Search this long. Without it the search is short, and the same on every run.",
)
@click.option("--board", metavar="BOARD", help="A board file, or a name from `snugnet boards`.")
@click.option("--plot", type=PATH, metavar="FILE.svg", help="Draw the plan.")
@plugin_option
def plan_command(
    trace: Path,
    output: Path,
    capacity: str | None,
    algorithm: str,
    time_limit: float | None,
    board: str | None,
    plot: Path | None,
) -> None:
    """Pack a list of buffers into the least memory.

    TRACE is a CSV file with the columns id, lower, upper and size. A buffer is alive from time
    lower until just before upper.
    """
    with progress("Planning"):
        from snugnet.memory import plan_trace
        from snugnet.support.files import refuse_to_overwrite

        for written in filter(None, (output, plot)):
            refuse_to_overwrite(written, [*([Path(board)] if board else []), *plugin_files()])
        pools, target = _pools_and_target(capacity, board)
        result = plan_trace(
            trace,
            output,
            pools,
            algorithm=algorithm,
            time_limit=time_limit,
            plot=plot,
            target=target,
        )

    click.echo(f"Placed {counted(len(result.placements), 'buffer')} in {printable(str(output))}")
    for label, value in _one_pool(result) if len(result.pools) == 1 else _several_pools(result):
        click.echo(f"  {printable(label):<12} {value}")


def _pools_and_target(
    capacity: str | None, board: str | None
) -> "tuple[tuple[Pool, ...], str | None]":
    from snugnet.memory import WorkspacePool
    from snugnet.support.sizes import parse_size

    if board is not None:
        from snugnet.boards import find_board

        if capacity is not None:
            raise InputError("--capacity and --board both give sizes. Use one of them.")
        described = find_board(board)
        return described.workspace, described.target

    try:
        size = None if capacity is None else parse_size(capacity)
        return (WorkspacePool("workspace", size_bytes=size),), None
    except InputError as error:
        raise InputError(f"--capacity: {error}") from None


def _one_pool(result: "Plan") -> list[tuple[str, str]]:
    share = result.gap / max(result.lower_bound, 1)
    return [
        ("peak", _usage(result, result.pools[0])),
        ("lower bound", counted(result.lower_bound, "byte")),
        ("gap", f"{counted(result.gap, 'byte')} ({share:.2%}), {_verdict(result)}"),
    ]


def _several_pools(result: "Plan") -> list[tuple[str, str]]:
    return [
        *(
            (pool.name, f"{_usage(result, pool)}; {result.moved_bytes(pool.name):,} moved")
            for pool in result.pools
        ),
        ("lower bound", f"{counted(result.lower_bound, 'byte')} in all"),
        ("access", f"{result.access_cycles:,.0f} modelled cycles, {_verdict(result)}"),
    ]


def _usage(result: "Plan", pool: "Pool") -> str:
    limit = "" if pool.size_bytes is None else f" of {pool.size_bytes:,}"
    return counted(result.used_bytes(pool.name), "byte") + limit


def _verdict(result: "Plan") -> str:
    return "proven optimal" if result.optimal else "not proven optimal"
