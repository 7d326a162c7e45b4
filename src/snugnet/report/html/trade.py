"""RAM against speed, from the search's estimates. No further schedule is placed for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from snugnet.schedule.choice import Chooser
from snugnet.schedule.placed import ControlKernel, PlacedSchedule

_QUICK_SEARCH = 25_000
"""The layers times their rows for which the search takes a few tenths of a second."""
_MOST_TICKS = 7
_SAMPLE_RATIO = 1.6


class TradePoint(NamedTuple):
    ram_bytes: int
    time: float
    """As a multiple of the fastest schedule's."""
    remark: str = ""


@dataclass(frozen=True)
class LogAxis:
    """A logarithmic axis, with a margin at both ends."""

    least: float
    most: float

    def percent(self, value: float) -> float:
        return round(4 + 92 * math.log(value / self.least) / math.log(self.most / self.least), 2)

    def ticks(self, unit: int = 1) -> list[float]:
        """Round multiples of the unit, as those multiples."""
        least, most = self.least / unit, self.most / unit
        if most / least > 3:
            factors = (1, 1.5) if most / least < 12 else (1,)
            exponents = range(math.floor(math.log2(least)), math.ceil(math.log2(most)) + 1)
            ticks = [f * 2.0**n for n in exponents for f in factors if least <= f * 2.0**n <= most]
            return ticks[:: math.ceil(len(ticks) / (_MOST_TICKS + 1))]

        decade = 10.0 ** math.floor(math.log10((most - least) / _MOST_TICKS))
        step = next(n * decade for n in (1, 2, 5, 10) if (most - least) / n / decade <= _MOST_TICKS)
        return [n * step for n in range(math.ceil(least / step - 1e-9), int(most / step) + 1)]


@dataclass(frozen=True)
class Trade:
    curve: Sequence[TradePoint]
    """From the fastest to the smallest."""
    build: TradePoint

    @property
    def ram(self) -> LogAxis:
        sizes = [point.ram_bytes for point in (*self.curve, self.build)]
        return LogAxis(min(sizes), max(sizes))

    @property
    def time(self) -> LogAxis:
        times = [point.time for point in (*self.curve, self.build)]
        return LogAxis(min(times), max(*times, 1.05 * min(times)))

    @property
    def samples(self) -> list[TradePoint]:
        """A few points for the table. The build replaces its own estimate."""
        samples = [self.build]
        for point in sorted(self.curve, key=lambda point: not point.remark):
            ratios = (abs(math.log(point.ram_bytes / other.ram_bytes)) for other in samples)
            is_apart = min(ratios) > math.log(_SAMPLE_RATIO)
            if point.time != self.build.time and (point.remark or is_apart):
                samples.append(point)
        return sorted(samples, reverse=True)


def trade_of(schedule: PlacedSchedule, chooser: Chooser, goal: str) -> Trade | None:
    """None if the curve would take a long search that the build itself did not need."""
    if goal == "speed" and schedule.own_cycles == chooser.fastest.cycles and _is_large(schedule):
        return None

    curve = chooser.curve
    tuned = [candidate for candidate in curve if not candidate.is_lean]
    remarks = {
        tuned[-1]: "the smallest with the fastest kernels",
        curve[-1]: "the smallest that computes nothing twice",
        curve[0]: "the fastest",
    }
    unit = curve[0].cycles or 1
    return Trade(
        [TradePoint(c.live_bytes, c.cycles / unit, remarks.get(c, "")) for c in curve],
        TradePoint(schedule.ram_bytes, schedule.own_cycles / unit, "this build"),
    )


def _is_large(schedule: PlacedSchedule) -> bool:
    # The search places each subgraph, which takes as long as compiling it.
    layers = schedule.layers
    if any(isinstance(layer.kernel, ControlKernel) for layer in layers):
        return True

    # The streamed graph may have time as its rows, where this one has it as its width.
    domains = [layer.node.domain for layer in layers]
    rows = sum(max((domain.rows, *domain.shape[:-1])) for domain in domains)
    return len(layers) * rows > _QUICK_SEARCH
