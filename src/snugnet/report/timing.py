"""Modelled cycles as milliseconds, on a board that has a clock."""

from dataclasses import dataclass
from typing import Any

from snugnet.codegen.stepping.prices import CallPrices
from snugnet.pipeline import Compilation
from snugnet.schedule.placed import PlacedSchedule

_DIGITS = 4


@dataclass(frozen=True)
class Timing:
    hertz: float
    waiting_cycles: float
    """The core's, in one run: for slower pools and for slow flash."""
    cycles: float
    """Of a whole run, with the waiting."""

    @staticmethod
    def of(compilation: Compilation) -> "Timing | None":
        board, schedule = compilation.memories.board, compilation.schedule
        target = compilation.code.target
        if board is None or not isinstance(schedule, PlacedSchedule) or target.name == "host":
            return None
        pools = max(pool.clock_frequency_hz or 0 for pool in board.pools)
        if (hertz := board.clock_frequency_hz or pools) < 1:
            return None

        # The planner counts in cycles of the fastest pool.
        for_pools = schedule.workspace.waiting_cycles * hertz / (pools or hertz)
        flash = target.flash_cache
        for_flash = schedule.fetched_bytes * flash.cycles_per_byte if flash else 0
        cycles = schedule.own_cycles + CallPrices(schedule, target).soft_float_cycles
        return Timing(hertz, for_pools + for_flash, cycles + for_pools)

    def milliseconds(self, cycles: float) -> float:
        return float(f"{1000 * cycles / self.hertz:.{_DIGITS}g}")

    def described(self, cycles_without_waiting: float | None = None) -> dict[str, Any]:
        """A profile has counted the core's own cycles, which the schedule only estimates."""
        counted = cycles_without_waiting
        cycles = self.cycles if counted is None else counted + self.waiting_cycles
        return {
            "clock_frequency_hz": round(self.hertz),
            "milliseconds": self.milliseconds(cycles),
            "waiting_milliseconds": self.milliseconds(self.waiting_cycles),
        }


def in_milliseconds(value: float) -> str:
    """With the three digits that a model can claim."""
    return f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".")


def at_clock(time: dict[str, Any]) -> str:
    """What follows the number of milliseconds."""
    waiting = time["waiting_milliseconds"]
    share = f", of which {in_milliseconds(waiting)} wait for memory" if waiting else ""
    return f"ms at {time['clock_frequency_hz'] / 1e6:g} MHz, modelled{share}"
