"""Choose a schedule for what the user asked. The search estimates; only placing tells for sure."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from snugnet.graph.control import Control
from snugnet.graph.graph import Graph, Node
from snugnet.kernels.kernel import RowKernel
from snugnet.schedule.layer_functions import KernelWriter
from snugnet.schedule.piece_kernels import alike_for_pieces
from snugnet.schedule.placed import PlacedSchedule, control_kernel, place
from snugnet.schedule.search import Candidate
from snugnet.schedule.variant import BALANCED_BYTES, Variant, balanced_score
from snugnet.targets.target import Target

_MOST_TRIALS = 4
_BADLY_PACKED = 1.03
_SAMPLE_RATIO = 1.6
_MOST_TRIALS_OF_RECOMPUTING = 2
"""Such graphs have many more steps, so they take longer to place."""
_MOST_RIVAL_LAYERS = 1600
"""For all rivals together. Placing is most of a very deep model's compile time."""
_WORTH_RECOMPUTING = 0.98
"""The share of the RAM that a schedule must go under, to make up for computing anything twice."""

Leaner = tuple[Graph, int]
"""A graph that does more work than another, and an estimate of its least RAM."""


class Rewrites(NamedTuple):
    """Further graphs for the same results. They are made only when a choice depends on them."""

    streamable: Callable[[Graph], Graph]
    """A variant as it runs by rows."""
    thinner: Callable[[], Iterable[Graph]] = tuple
    """Variants with less in flight, which is of use only if they stream."""
    recomputing: Callable[[Graph], Iterable[Leaner]] = lambda graph: ()
    """From a streamable graph, ever smaller ones."""


class Chooser:
    """Searches and places the schedules of some graphs that all give the same results.

    `balanced` may grow to `spare_bytes` of RAM to wait less for the target's flash.
    """

    def __init__(
        self,
        variants: Sequence[Graph],
        rewrites: Rewrites,
        target: Target,
        progress: Callable[[str], None],
        spare_bytes: int = 0,
    ) -> None:
        self._rewrites, self._target = rewrites, target
        self._progress, self._spare_bytes = progress, spare_bytes
        self._given = [self._variant(graph, rewrites.streamable) for graph in variants]
        self._writer = KernelWriter()
        self._placed: dict[Candidate, PlacedSchedule] = {}
        self._inner: dict[Graph, Chooser] = {}

    def choose(self, goal: str) -> PlacedSchedule:
        """The schedule for a goal, in one workspace of any size. Only `ram` may recompute."""
        if goal == "speed":
            return self.place(self.fastest)
        return self._smallest if goal == "ram" else self._balanced

    def recomputing(self, limit: float) -> Iterator[PlacedSchedule]:
        """Schedules that may fit where `smallest_plain` does not, from the fewest multiplies on."""
        if self._smallest.ram_bytes > limit:
            return
        most = self._smallest.graph.multiplies
        for variant, estimate in sorted(self._recomputing, key=lambda x: x[0].whole.multiplies):
            if variant.whole.multiplies > most:
                return
            if estimate > limit or variant.streamed[-1].live_bytes > limit:
                continue
            if (smallest := self._smallest_of(variant)).ram_bytes > limit:
                continue

            # A faster candidate would probably pack as loosely.
            room = variant.streamed[-1].live_bytes * limit / smallest.ram_bytes
            faster = (c for c in variant.streamed if c.live_bytes <= room)
            for candidate in islice(faster, _MOST_TRIALS_OF_RECOMPUTING):
                if candidate.cycles < smallest.cycles:
                    yield self.place(candidate)
            yield smallest

    def samples(self) -> list[tuple[str, PlacedSchedule]]:
        """A few schedules from the fastest to the smallest, with the goals that choose them."""
        fastest, balanced, plain = self.place(self.fastest), self._balanced, self.smallest_plain
        is_listed = plain is balanced or plain is self._smallest
        return [
            ("speed", fastest),
            *self._between(fastest, balanced),
            ("balanced", balanced),
            *self._between(balanced, plain),
            *([] if is_listed else [("", plain)]),
            ("ram", self._smallest),
        ]

    def _between(
        self, larger: PlacedSchedule, smaller: PlacedSchedule
    ) -> Iterator[tuple[str, PlacedSchedule]]:
        size = larger.ram_bytes / _SAMPLE_RATIO
        for candidate in self.curve:
            if smaller.ram_bytes * _SAMPLE_RATIO**0.5 < candidate.live_bytes <= size:
                yield "", self.place(candidate)
                size = candidate.live_bytes / _SAMPLE_RATIO

    @cached_property
    def fastest(self) -> Candidate:
        return min((variant.fastest for variant in self._given), key=lambda c: c.cycles)

    @cached_property
    def _variants(self) -> list[Variant]:
        thinner = (self._variant(g, self._rewrites.streamable) for g in self._rewrites.thinner())
        return [*self._given, *thinner]

    @cached_property
    def _recomputing(self) -> list[tuple[Variant, int]]:
        leanest = min(self._variants, key=lambda variant: variant.curve[-1].live_bytes)
        self._progress("Searching for what to compute twice")
        graphs = self._rewrites.recomputing(leanest.search.flow.graph)
        return [(self._variant(graph, lambda same: same), size) for graph, size in graphs]

    def _variant(self, graph: Graph, streamable: Callable[[Graph], Graph]) -> Variant:
        flash = self._target.flash_cache
        kernels_for = alike_for_pieces(graph, self._kernels_for)
        return Variant(graph, streamable, kernels_for, flash, self._progress)

    @cached_property
    def curve(self) -> list[Candidate]:
        """The Pareto front of RAM and cycles, among the candidates that compute nothing twice."""

        def is_beaten(candidate: Candidate, own: Variant) -> bool:
            rivals = (c for variant in self._variants if variant is not own for c in variant.curve)
            return any(
                c.live_bytes <= candidate.live_bytes and c.cycles < candidate.cycles for c in rivals
            )

        best = (c for each in self._variants for c in each.curve if not is_beaten(c, each))
        smaller = (c for c in best if c.live_bytes < self.fastest.live_bytes)
        return [self.fastest, *sorted(smaller, key=lambda c: -c.live_bytes)]

    def _kernels_for(self, node: Node, goals: list[str]) -> list[RowKernel]:
        """A node that runs subgraphs has a kernel for each goal that they are scheduled for."""
        if not isinstance(node.operator, Control):
            return self._target.kernels_for(node)

        choosers = [self._chooser_of(graph) for graph in node.operator.subgraphs]
        return [
            control_kernel(node, node.operator.runs, [chooser.choose(goal) for chooser in choosers])
            for goal in goals
        ]

    def _chooser_of(self, subgraph: Graph) -> "Chooser":
        if subgraph not in self._inner:
            rewrites = Rewrites(self._rewrites.streamable)
            self._inner[subgraph] = Chooser([subgraph], rewrites, self._target, self._progress)
        return self._inner[subgraph]

    @cached_property
    def _balanced(self) -> PlacedSchedule:
        """Each variant makes its own offer, however much RAM that takes beside the others."""
        offers = [variant.balanced(self._spare_bytes) for variant in self._variants]
        # The wait that none avoids would make every gain in speed look small.
        least = min(offer.least_waiting for offer in offers)
        candidates = (candidate for offer in offers for candidate in offer.candidates)
        return self._best(
            candidates, self._variants, lambda size, cycles: balanced_score(size, cycles - least)
        )

    @cached_property
    def smallest_plain(self) -> PlacedSchedule:
        """The smallest that computes nothing twice."""
        best = self._best(self.curve, self._variants, lambda size, cycles: size)
        return min(best, self._balanced, key=lambda placed: (placed.ram_bytes, placed.cycles))

    @cached_property
    def _smallest(self) -> PlacedSchedule:
        """Estimates leave out scratch and packing, so the last graph may not be the smallest."""
        best = self.smallest_plain
        to_beat = best.ram_bytes * _WORTH_RECOMPUTING
        for variant, estimate in self._recomputing[::-1][:_MOST_TRIALS_OF_RECOMPUTING]:
            if estimate < to_beat and variant.streamed[-1].live_bytes < to_beat:
                placed = self._smallest_of(variant)
                if placed.ram_bytes < to_beat:
                    best, to_beat = placed, placed.ram_bytes
        return best

    def _smallest_of(self, variant: Variant) -> PlacedSchedule:
        return self._best(variant.streamed[-1:], [variant], lambda size, cycles: size)

    def _best(
        self,
        candidates: Iterable[Candidate],
        variants: Sequence[Variant],
        score: Callable[[int, float], float],
    ) -> PlacedSchedule:
        """Long windows pack too unevenly for their estimates to choose between their two forms."""
        forms: dict[bool, list[Candidate]] = {}
        for candidate in candidates:
            forms.setdefault(candidate.flow.graph.streams_long_windows, []).append(candidate)
        placed = (self._best_of_form(form, variants, score) for form in forms.values())
        return min(placed, key=lambda each: score(each.ram_bytes, each.cycles))

    def _best_of_form(
        self,
        candidates: Iterable[Candidate],
        variants: Sequence[Variant],
        score: Callable[[int, float], float],
    ) -> PlacedSchedule:
        """Place the most promising candidates, while one might still beat the best so far."""
        ranked = sorted(candidates, key=lambda c: score(c.live_bytes, c.cycles))
        best = self.place(ranked[0])
        rivals = ranked[1:_MOST_TRIALS]
        if best.ram_bytes > ranked[0].live_bytes * _BADLY_PACKED + BALANCED_BYTES:
            own = next(variant for variant in variants if variant.has(ranked[0]))
            rivals.insert(0, own.search.roomier(ranked[0]))
        for candidate in rivals[: max(_MOST_RIVAL_LAYERS // max(len(best.kernels), 1), 1)]:
            if score(candidate.live_bytes, candidate.cycles) < score(best.ram_bytes, best.cycles):
                best = min(best, self.place(candidate), key=lambda p: score(p.ram_bytes, p.cycles))
        return best

    def place(self, candidate: Candidate) -> PlacedSchedule:
        if candidate not in self._placed:
            self._progress(f"Planning memory for about {candidate.live_bytes:,} bytes")
            self._placed[candidate] = place(candidate, self._writer, self._target.alignment)
        return self._placed[candidate]
