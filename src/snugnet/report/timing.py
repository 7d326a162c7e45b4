"""Modelled cycles as milliseconds, on a board that has a clock."""

from typing import Any

from snugnet.pipeline import Compilation
from snugnet.schedule.placed import PlacedSchedule

_DIGITS = 4


def modelled_time(compilation: Compilation, schedule: PlacedSchedule) -> dict[str, Any] | None:
    board, code = compilation.memories.board, compilation.code
    if board is None or code.target.name == "host":
        return None
    pools = max(pool.clock_frequency_hz or 0 for pool in board.pools)
    if (hertz := board.clock_frequency_hz or pools) < 1:
        return None

    # The planner counts in cycles of the fastest pool.
    for_pools = schedule.workspace.waiting_cycles * hertz / (pools or hertz)
    flash = code.target.flash_cache
    for_flash = schedule.fetched_bytes * flash.cycles_per_byte if flash else 0
    cycles = schedule.own_cycles + code.program.cycles.added + for_pools
    return {
        "clock_frequency_hz": round(hertz),
        "milliseconds": milliseconds(cycles, hertz),
        "waiting_milliseconds": milliseconds(for_pools + for_flash, hertz),
    }


def with_counted(time: dict[str, Any], cycles: float) -> dict[str, Any]:
    """A profile has counted the core's own cycles, and only the waiting is still an estimate."""
    hertz = time["clock_frequency_hz"]
    waiting = time["waiting_milliseconds"] * hertz / 1000
    return {**time, "milliseconds": milliseconds(cycles + waiting, hertz)}


def milliseconds(cycles: float, hertz: float) -> float:
    return float(f"{1000 * cycles / hertz:.{_DIGITS}g}")


def in_milliseconds(value: float) -> str:
    """With the three digits that a model can claim."""
    return f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".")


def at_clock(time: dict[str, Any]) -> str:
    """What follows the number of milliseconds."""
    waiting = time["waiting_milliseconds"]
    share = f", of which {in_milliseconds(waiting)} wait for memory" if waiting else ""
    return f"ms at {time['clock_frequency_hz'] / 1e6:g} MHz, modelled{share}"
