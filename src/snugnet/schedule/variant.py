"""The candidate schedules of one graph, and those that it offers for `balanced`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from snugnet.graph.graph import Graph
from snugnet.kernels.kernel import RowKernel
from snugnet.schedule.search import Candidate, Search
from snugnet.support.limits import LimitError
from snugnet.targets.target import FlashCache

_BALANCED_SHARE, BALANCED_BYTES = 1.05, 1024
"""How far above the least RAM with the fastest kernels `balanced` may go."""
_MOST_GROWTH = 1.5
"""Bounds that for the smallest models, which those bytes would double."""
_WORTH_OF_SPEED = 3
"""Within that, one percent of speed is worth this many of RAM."""
_GROWTH_FOR_FLASH = 1.05
"""How far `balanced` may grow to wait less for flash, if no board has RAM to spare."""
_MOST_WAITING = 0.05
"""The share of a run that `balanced` may spend on fetches that RAM within reach would avoid."""


class BalancedOffer(NamedTuple):
    candidates: list[Candidate]
    least_waiting: float = 0
    """The cycles that each of them waits for flash, at least."""


@dataclass(eq=False)
class Variant:
    """One graph's candidates."""

    whole: Graph
    streamable: Callable[[Graph], Graph]
    kernels_for: Callable[..., list[RowKernel]]
    flash: FlashCache | None
    progress: Callable[[str], None]

    @cached_property
    def fastest(self) -> Candidate:
        if self.whole.streams_input:
            return self.streamed[0]
        kernels_for = partial(self.kernels_for, goals=["speed"])
        return next(Search(self.whole, kernels_for, self.flash, streams=False).trade_offs())

    @cached_property
    def search(self) -> Search:
        self.progress("Searching for a schedule")
        kernels_for = partial(self.kernels_for, goals=["balanced", "ram"])
        try:
            return Search(self.streamable(self.whole), kernels_for, self.flash, streams=True)
        except LimitError:
            # Treating the time axis as rows made more rows than the limits allow.
            return Search(self.whole, kernels_for, self.flash, streams=True)

    @cached_property
    def streamed(self) -> list[Candidate]:
        return list(self.search.trade_offs())

    @cached_property
    def curve(self) -> list[Candidate]:
        smaller = (c for c in self.streamed if c.live_bytes < self.fastest.live_bytes)
        return [self.fastest, *smaller]

    def has(self, candidate: Candidate) -> bool:
        return candidate.flow is self.search.flow or candidate is self.fastest

    def balanced(self, spare_bytes: int) -> BalancedOffer:
        if self.flash:
            return self._balanced_behind(self.flash, spare_bytes)
        return BalancedOffer(_near_least([c for c in self.curve if not c.is_lean]))

    def _balanced_behind(self, flash: FlashCache, spare_bytes: int) -> BalancedOffer:
        """For a chip that waits for its flash.

        That wait may outweigh all else, so it gets RAM of its own to spend, and no more. A lean
        candidate that waits less may hide a tuned one on the curve, so those are searched apart.
        """

        def waiting(candidate: Candidate) -> float:
            return candidate.fetched_bytes * flash.cycles_per_byte

        streamed = self.search.trade_offs(may_be_lean=False)
        tuned = [self.fastest, *(c for c in streamed if c.live_bytes < self.fastest.live_bytes)]
        usual = min(
            _near_least(tuned), key=lambda c: balanced_score(c.live_bytes, c.cycles - waiting(c))
        )

        room = max(usual.live_bytes * _GROWTH_FOR_FLASH, spare_bytes)
        affordable = [c for c in tuned if c.live_bytes <= room]
        least = min(map(waiting, affordable))
        prompt = [c for c in affordable if waiting(c) - least <= _MOST_WAITING * c.cycles]
        return BalancedOffer(_near_least(prompt), least)


def balanced_score(size: int, cycles: float) -> float:
    return float(size * cycles**_WORTH_OF_SPEED)


def _near_least(candidates: Sequence[Candidate]) -> list[Candidate]:
    least = min(candidate.live_bytes for candidate in candidates)
    limit = min(least * _BALANCED_SHARE + BALANCED_BYTES, least * _MOST_GROWTH)
    return [candidate for candidate in candidates if candidate.live_bytes <= limit]
