"""Fit a schedule to the pools. Where they differ in speed, that may call for another schedule."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from snugnet.graph.graph import Graph
from snugnet.memory import ShortfallError
from snugnet.schedule.choice import Chooser
from snugnet.schedule.memories import Memories, smaller_by
from snugnet.schedule.placed import PlacedSchedule
from snugnet.schedule.search import Candidate
from snugnet.support.errors import DoesNotFitError
from snugnet.support.text import brief, quoted

_ESTIMATE_MARGIN = 1.05
"""An estimate can be a little high, so candidates just over a limit are tried too."""


class ShortOfRamError(DoesNotFitError):
    def __init__(self, message: str, need: int = 0) -> None:
        super().__init__(message)
        self.need = need


class _Shortfall(NamedTuple):
    bytes: int
    is_of_stack: bool = False
    """The stack alone is too large for its pool."""


class Fitter:
    def __init__(
        self, chooser: Chooser, memories: Memories, stack_of: Callable[[PlacedSchedule], int]
    ) -> None:
        self._chooser, self._memories, self._stack_of = chooser, memories, stack_of
        self.in_pools = cache(self._in_pools)
        """A schedule planned into the pools, or None if it does not fit them."""

    def check_stack(self, schedule: PlacedSchedule) -> None:
        """Where the stack has a place of its own."""
        board = self._memories.board
        if (
            board
            and isinstance(board.stack, int)
            and (need := self._stack_of(schedule)) > board.stack
        ):
            raise DoesNotFitError(
                f"the model may take {need:,} bytes of stack, and the board has {board.stack:,}.\n"
                "Give the firmware a larger stack, and say so in the board file's `stack`."
            )

    def fit(self, goal: str) -> PlacedSchedule:
        """The goal's schedule if it fits, and otherwise the fastest that does."""
        limit = self._memories.limit
        chosen = self._wanted(goal) or self._fastest_within(limit) or self._least_recomputing()
        if chosen is None:
            raise self._shortfall()
        if goal == "ram" or not chosen.workspace.waiting_cycles:
            return chosen

        # A smaller schedule may gain more from the fast pools than it loses.
        rooms = [room for room in accumulate(self._memories.capacities) if room < chosen.ram_bytes]
        smaller = (self._chooser.choose("balanced"), self._chooser.smallest_plain)
        rivals = [*map(self._fastest_within, rooms), *map(self.in_pools, smaller)]
        return min((chosen, *filter(None, rivals)), key=lambda schedule: schedule.cycles)

    def plainest(self) -> PlacedSchedule:
        """The smallest that computes nothing twice, or else what recomputes least and fits."""
        return self.in_pools(self._chooser.smallest_plain) or self.fit("speed")

    def _wanted(self, goal: str) -> PlacedSchedule | None:
        if goal == "speed" and self._estimate(self._chooser.fastest) > self._memories.limit:
            return None
        return self.in_pools(self._chooser.choose(goal))

    def _estimate(self, candidate: Candidate) -> int:
        """A candidate's bytes, less the state if that has a pool of its own."""
        return candidate.live_bytes - self._bytes_apart(candidate.flow.graph)

    def _bytes_apart(self, graph: Graph) -> int:
        return sum(each.current.bytes for each in graph.state) if self._memories.state else 0

    def _least_recomputing(self) -> PlacedSchedule | None:
        smallest = self._chooser.choose("ram")
        limit = self._memories.limit + self._bytes_apart(smallest.graph)
        schedules = self._chooser.recomputing(limit)
        return next(filter(None, map(self.in_pools, schedules)), None) or self.in_pools(smallest)

    def _fastest_within(self, limit: float) -> PlacedSchedule | None:
        def within(schedule: PlacedSchedule) -> PlacedSchedule | None:
            fitted = self.in_pools(schedule)
            return fitted if fitted and _scratch_bytes(fitted, self._memories) <= limit else None

        # The smallest decides whether anything fits, so that its size is the one true minimum.
        chooser = self._chooser
        if (smallest := within(chooser.smallest_plain)) is None:
            return None
        best = min(smallest, within(chooser.choose("balanced")) or smallest, key=lambda s: s.cycles)

        hopeful = (c for c in chooser.curve if self._estimate(c) <= limit * _ESTIMATE_MARGIN)
        for candidate in sorted(hopeful, key=lambda c: c.cycles):
            if candidate.cycles < best.cycles and (fitted := within(chooser.place(candidate))):
                return min(fitted, best, key=lambda schedule: schedule.cycles)
        return best

    def _in_pools(self, schedule: PlacedSchedule) -> PlacedSchedule | None:
        memories = self._memories
        if memories.board is None:
            return schedule if schedule.ram_bytes <= memories.limit else None
        placed = self._placed(schedule, memories)
        return placed if isinstance(placed, PlacedSchedule) else None

    def _placed(self, schedule: PlacedSchedule, memories: Memories) -> PlacedSchedule | _Shortfall:
        """The stack depends a little on the offsets, so its room may have to grow after a plan."""
        assert memories.board is not None
        shared, stack = memories.stack_pool, 0
        edge_pools = [pool.name for pool in memories.with_dma]
        cache_line = memories.board.cache_line
        while True:
            pools = [smaller_by(pool, stack * (pool is shared)) for pool in memories.workspace]
            try:
                workspace = schedule.workspace.in_pools(
                    pools, memories.state, edge_pools, cache_line
                )
            except ShortfallError as error:
                return _Shortfall(error.shortfall_bytes)

            placed = replace(schedule, workspace=workspace)
            if shared is None or shared.size_bytes is None:
                return placed
            stack = self._stack_of(placed)
            used = workspace.banks[memories.workspace.index(shared)].used_bytes
            if used + stack <= shared.size_bytes:
                return placed
            if stack > shared.size_bytes:
                return _Shortfall(stack - shared.size_bytes, is_of_stack=True)

    def _shortfall(self) -> ShortOfRamError:
        smallest, memories = self._chooser.choose("ram"), self._memories
        if memories.board is None:
            need, limit = smallest.ram_bytes, int(memories.limit)
            verdict = f"needs {need:,} bytes of RAM, which is {need - limit:,} more than {limit:,}."
            remedy = f"Allow at least --ram {need}."
        else:
            need, verdict, remedy = self._shortfall_of_board(smallest)

        peak = smallest.peak
        lines = [
            f"the model {verdict}",
            f"The peak is {f'in {peak.origin}' if peak.origin else 'between runs'}, mostly from:",
            *(f"  {h.bytes:>9,}  {brief(h.name)}: {h.reason}" for h in peak.holders[:3]),
            remedy,
        ]
        return ShortOfRamError("\n".join(lines), need)

    def _shortfall_of_board(self, schedule: PlacedSchedule) -> tuple[int, str, str]:
        """The bytes needed in all, the verdict and the remedy."""
        memories = self._memories
        grown, placed = self._grown_to_fit(schedule)
        pairs = list(zip(memories.workspace, grown.workspace, strict=True))
        need = sum(pool.size_bytes or 0 for pool in grown.workspace)
        more = need - sum(pool.size_bytes or 0 for pool in memories.workspace)

        limited = (pool for pool in memories.workspace if pool.size_bytes is not None)
        pools = " and ".join(f"{quoted(p.name)} of {p.size_bytes:,}" for p in limited)
        verdict = f"needs {more:,} more bytes of RAM than the board's {pools}."
        if shared := memories.stack_pool:
            stack = self._stack_of(placed)
            verdict += f" That counts {stack:,} of stack in {quoted(shared.name)}."

        sizes = (
            f"{quoted(new.name)} a size of {new.size_bytes}" for old, new in pairs if new != old
        )
        remedy = f"Give {' and '.join(sizes)}."
        if len(memories.workspace) > 1:
            remedy += " No buffer can lie across two pools."
        if len(memories.with_dma) < len(memories.workspace):
            remedy += " Inputs and outputs lie only where DMA reaches."
        return need, verdict, remedy

    def _grown_to_fit(self, schedule: PlacedSchedule) -> tuple[Memories, PlacedSchedule]:
        """A shortfall may be spread over the pools, so only a plan shows that one can take it."""
        memories, least_step = self._memories, 1
        while isinstance(placed := self._placed(schedule, memories), _Shortfall):
            # Any buffer may lie where DMA reaches.
            largest = max(memories.with_dma, key=lambda pool: pool.size_bytes or 0)
            pool = memories.stack_pool if placed.is_of_stack else largest
            assert pool is not None and pool.size_bytes is not None

            grown = replace(pool, size_bytes=pool.size_bytes + max(placed.bytes, least_step))
            pools = [grown if each is pool else each for each in memories.workspace]
            memories, least_step = replace(memories, workspace=pools), least_step * 4
        return memories, placed


def _scratch_bytes(schedule: PlacedSchedule, memories: Memories) -> int:
    return sum(bank.used_bytes for bank in schedule.workspace.banks if bank.pool != memories.state)
