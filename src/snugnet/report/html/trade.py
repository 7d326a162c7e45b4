"""RAM against speed, from the search's estimates. No further schedule is placed for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from snugnet.lowering.kernels import ControlKernel
from snugnet.pipeline import Compilation

_QUICK_SEARCH = 25_000
"""The layers times their rows for which the search takes a few tenths of a second."""
_MOST_TICKS = 7
_SAMPLE_RATIO = 1.6


class Point(NamedTuple):
    ram_bytes: int
    time: float
    """As a multiple of the fastest schedule's."""
    remark: str = ""


@dataclass(frozen=True)
class Axis:
    """A logarithmic one, with a margin at both ends."""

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
    curve: Sequence[Point]
    """From the fastest to the smallest."""
    build: Point

    @property
    def ram(self) -> Axis:
        sizes = [point.ram_bytes for point in (*self.curve, self.build)]
        return Axis(min(sizes), max(sizes))

    @property
    def time(self) -> Axis:
        times = [point.time for point in (*self.curve, self.build)]
        return Axis(min(times), max(*times, 1.05 * min(times)))

    @property
    def samples(self) -> list[Point]:
        """A few for a table. The build stands for its own estimate."""
        samples = [self.build]
        for point in sorted(self.curve, key=lambda point: not point.remark):
            ratios = (abs(math.log(point.ram_bytes / other.ram_bytes)) for other in samples)
            is_apart = min(ratios) > math.log(_SAMPLE_RATIO)
            if point.time != self.build.time and (point.remark or is_apart):
                samples.append(point)
        return sorted(samples, reverse=True)


def trade_of(compilation: Compilation) -> Trade | None:
    """None where it would take a long search that the build itself had no need of."""
    if _would_search_long(compilation):
        return None

    curve, schedule = compilation.chooser.curve, compilation.schedule
    tuned = [candidate for candidate in curve if not candidate.is_lean]
    remarks = {
        tuned[-1]: "the smallest with the fastest kernels",
        curve[-1]: "the smallest",
        curve[0]: "the fastest",
    }
    unit = curve[0].cycles or 1
    return Trade(
        [Point(c.live_bytes, c.cycles / unit, remarks.get(c, "")) for c in curve],
        Point(schedule.ram_bytes, schedule.own_cycles / unit, "this build"),
    )


def _would_search_long(compilation: Compilation) -> bool:
    schedule = compilation.schedule
    goal = compilation.options.optimize or compilation.code.target.goal
    if goal != "speed" or schedule.own_cycles != compilation.chooser.fastest.cycles:
        return False

    # The search places each subgraph, which takes as long as compiling it.
    layers = schedule.layers
    if any(isinstance(layer.kernel, ControlKernel) for layer in layers):
        return True

    # The streamed graph may have time as its rows, where this one has it as its width.
    domains = [layer.node.domain for layer in layers]
    rows = sum(max((domain.rows, *domain.shape[:-1])) for domain in domains)
    return len(layers) * rows > _QUICK_SEARCH
