"""Fit a schedule to the pools. Where they differ in speed, that may call for another schedule."""

from dataclasses import replace
from functools import cache
from itertools import accumulate

from snugnet.errors import DoesNotFitError
from snugnet.lowering.choice import Chooser
from snugnet.lowering.memories import Memories
from snugnet.lowering.placed import PlacedSchedule
from snugnet.memory import ShortfallError, WorkspacePool
from snugnet.schedule.search import Candidate
from snugnet.text import brief, quoted

_ESTIMATE_MARGIN = 1.05
"""An estimate can be a little high, so candidates just over a limit are tried too."""


class ShortOfRamError(DoesNotFitError):
    def __init__(self, message: str, need: int = 0) -> None:
        super().__init__(message)
        self.need = need


class Fitter:
    def __init__(self, chooser: Chooser, memories: Memories) -> None:
        self._chooser, self._memories = chooser, memories
        self._fitted = cache(self._in_pools)

    def fit(self, goal: str) -> PlacedSchedule:
        """The goal's schedule if it fits, and otherwise the fastest that does."""
        chosen = self._wanted(goal) or self._fastest_within(self._memories.limit)
        if chosen is None:
            raise self._shortfall()
        if goal == "ram" or not chosen.workspace.placed.waiting_cycles:
            return chosen

        # A smaller schedule may gain more from the fast pools than it loses.
        rooms = [room for room in accumulate(self._memories.capacities) if room < chosen.ram_bytes]
        smaller = (self._chooser.choose("balanced"), self._chooser.choose("ram"))
        rivals = [*map(self._fastest_within, rooms), *map(self._fitted, smaller)]
        return min((chosen, *filter(None, rivals)), key=lambda schedule: schedule.cycles)

    def _wanted(self, goal: str) -> PlacedSchedule | None:
        if goal == "speed" and self._estimate(self._chooser.fastest) > self._memories.limit:
            return None
        return self._fitted(self._chooser.choose(goal))

    def _estimate(self, candidate: Candidate) -> int:
        """Without the state, if that has a pool of its own."""
        state = sum(each.current.bytes for each in candidate.flow.graph.state)
        return candidate.live_bytes - (state if self._memories.state else 0)

    def _fastest_within(self, limit: float) -> PlacedSchedule | None:
        def within(schedule: PlacedSchedule) -> PlacedSchedule | None:
            fitted = self._fitted(schedule)
            return fitted if fitted and _scratch_bytes(fitted, self._memories) <= limit else None

        # The smallest decides whether anything fits, so that its size is the one true minimum.
        chooser = self._chooser
        if (smallest := within(chooser.choose("ram"))) is None:
            return None
        best = min(smallest, within(chooser.choose("balanced")) or smallest, key=lambda s: s.cycles)

        hopeful = (c for c in chooser.curve if self._estimate(c) <= limit * _ESTIMATE_MARGIN)
        for candidate in sorted(hopeful, key=lambda c: c.cycles):
            if candidate.cycles < best.cycles and (fitted := within(chooser.place(candidate))):
                return min(fitted, best, key=lambda schedule: schedule.cycles)
        return best

    def _in_pools(self, schedule: PlacedSchedule) -> PlacedSchedule | None:
        memories = self._memories
        if not memories.is_from_board:
            return schedule if schedule.ram_bytes <= memories.limit else None
        try:
            workspace = schedule.workspace.in_pools(memories.workspace, memories.state)
        except ShortfallError:
            return None
        return replace(schedule, workspace=workspace)

    def _shortfall(self) -> ShortOfRamError:
        smallest, memories = self._chooser.choose("ram"), self._memories
        need, limit, peak = smallest.ram_bytes, int(memories.limit), smallest.peak
        remedy = f"Allow at least --ram {need}."
        verdict = (
            f"the model needs {need:,} bytes of RAM, which is {need - limit:,} more than {limit:,}."
        )

        if memories.is_from_board:
            largest = max(memories.workspace, key=lambda pool: pool.size_bytes or 0)
            size = self._size_that_fits(smallest, largest)
            need = limit + size - (largest.size_bytes or 0)
            pools = " and ".join(
                f"{quoted(p.name)} of {p.size_bytes:,}" for p in memories.workspace
            )
            verdict = (
                f"the model needs {need - limit:,} more bytes of RAM than the board's {pools}."
            )
            remedy = f"Give {quoted(largest.name)} a size of {size}."
            if len(memories.workspace) > 1:
                remedy += " No buffer can lie across two pools."

        lines = [
            verdict,
            f"The peak is {f'in {peak.origin}' if peak.origin else 'between runs'}, mostly from:",
            *(f"  {h.bytes:>9,}  {brief(h.name)}: {h.reason}" for h in peak.holders[:3]),
            remedy,
        ]
        return ShortOfRamError("\n".join(lines), need)

    def _size_that_fits(self, schedule: PlacedSchedule, pool: WorkspacePool) -> int:
        """A shortfall may be spread over the pools, so only a plan shows that one can take it."""
        size, least_step = pool.size_bytes or 0, 1
        while True:
            grown = replace(pool, size_bytes=size)
            pools = [grown if each is pool else each for each in self._memories.workspace]
            try:
                schedule.workspace.in_pools(pools, self._memories.state)
            except ShortfallError as error:
                size += max(error.shortfall_bytes, least_step)
                least_step *= 4
            else:
                return size


def _scratch_bytes(schedule: PlacedSchedule, memories: Memories) -> int:
    banks = schedule.workspace.placed.banks
    return sum(bank.used_bytes for bank in banks if bank.pool is not memories.state)
