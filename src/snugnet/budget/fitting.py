"""The fastest schedule and kernels whose constants and code fit the flash."""

from collections.abc import Iterator

from snugnet.budget.offers import KernelOffer, Offers
from snugnet.budget.programs import ProgramWriter
from snugnet.budget.selection import Selection
from snugnet.schedule.fitting import Fitter
from snugnet.schedule.other_kernels import layer_calls, with_kernels
from snugnet.schedule.placed import PlacedSchedule

_MOST_TRIES = 4
"""A selection knows its size only to within padding and step tables, so it may need correcting."""
_OUT_OF_REACH = 2**40


class FlashFitter:
    def __init__(self, fitter: Fitter, writer: ProgramWriter) -> None:
        """`fitter` knows what fits the RAM."""
        self._fitter, self._limit, self._size_of = fitter, writer.limit, writer.size_of
        self._offers, self._ram = Offers(writer.target), writer.memories.limit

    def fit(self, wanted: PlacedSchedule, goal: str) -> PlacedSchedule:
        """The goal's build if it fits, or the fastest that does, or else the smallest of all.

        A build for the least RAM gives up its speed, and then its recomputing, before more RAM.
        """
        if self._excess(wanted) <= 0:
            return wanted
        for small in dict.fromkeys([wanted, self._fitter.plainest()]) if goal == "ram" else ():
            if self._excess(least := self._shrunk(small, 0)) <= 0:
                return least

        builds: list[PlacedSchedule] = []
        for schedule in self._schedules():
            if not any(self._excess(x) <= 0 and x.cycles <= schedule.cycles for x in builds):
                builds.append(self._shrunk(schedule, self._spare_ram(schedule)))
        return min(builds, key=lambda build: (max(self._excess(build), 0), build.cycles))

    def _schedules(self) -> Iterator[PlacedSchedule]:
        """From the fastest on. A slower one must be smaller, in all or apart from its kernels."""
        tried: list[tuple[float, int]] = []
        fitted = [*map(self._fitter.fit, ("speed", "balanced")), self._fitter.plainest()]
        schedules = {each.cycles: each for each in fitted}
        for _, schedule in sorted(schedules.items()):
            excess, rest = self._excess(schedule), self._besides_kernels(schedule)
            if all(excess < other[0] or rest < other[1] for other in tried):
                tried.append((excess, rest))
                yield schedule

    def _besides_kernels(self, schedule: PlacedSchedule) -> int:
        offers = map(self._offers.present, layer_calls(schedule))
        pieces = {piece: size for offer in offers for piece, size in offer.pieces.items()}
        return self._size_of(schedule).total - sum(pieces.values())

    def _spare_ram(self, schedule: PlacedSchedule) -> float:
        """Only half counts, since scratch may pack badly and a stack may share the pool."""
        return (self._ram - schedule.ram_bytes) / 2

    def _shrunk(self, schedule: PlacedSchedule, spare_ram: float) -> PlacedSchedule:
        """With kernels that fit, or else with the smallest."""
        if self._excess(schedule) <= 0:
            return schedule
        calls = list(layer_calls(schedule))
        offers = [self._offers.all_for(own, spare_ram) for own in calls]

        def placed(chosen: list[KernelOffer]) -> PlacedSchedule:
            kernels = {own.layer: offer.kernel for own, offer in zip(calls, chosen, strict=True)}
            return (
                self._fitter.in_pools(with_kernels(schedule, kernels, self._offers.writer))
                or schedule
            )

        selection = Selection(offers, self._size_of(schedule))
        for _ in range(_MOST_TRIES):
            selection.shrink(self._limit.excess)
            if self._limit.excess(selection.size) > 0:
                break
            if self._excess(build := placed(selection.chosen)) <= 0:
                return build
            selection.size = self._size_of(build)

        # This does not depend on the limit, so the need that a refusal names is sure to fit.
        selection = Selection(offers, self._size_of(schedule))
        selection.shrink(lambda size: self._limit.excess(size) + _OUT_OF_REACH)
        return min(schedule, placed(selection.chosen), key=self._excess)

    def _excess(self, schedule: PlacedSchedule) -> float:
        return self._limit.excess(self._size_of(schedule))
