"""Choose a schedule for what the user asked. The search estimates; only placing tells for sure."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial

from snugnet.errors import DoesNotFitError
from snugnet.graph.control import Control
from snugnet.graph.graph import Graph, Node
from snugnet.lowering.kernels import KernelWriter
from snugnet.lowering.placed import PlacedSchedule, control_kernel, place
from snugnet.options import Options
from snugnet.schedule.search import Candidate, Search
from snugnet.targets.kernel import Kernel
from snugnet.targets.target import Target
from snugnet.text import brief

_BALANCED_SHARE, _BALANCED_BYTES = 1.05, 1024
"""How far above the least RAM with the fastest kernels `balanced` may go."""
_WORTH_OF_SPEED = 3
"""Within that, one percent of speed is worth this many of RAM."""
_MOST_TRIALS = 4
_ESTIMATE_MARGIN = 1.05
_SAMPLE_RATIO = 1.6


class Chooser:
    """`streamable` rewrites a graph to be taken row by row."""

    def __init__(
        self,
        whole: Graph,
        streamable: Callable[[Graph], Graph],
        target: Target,
        progress: Callable[[str], None],
    ) -> None:
        self._whole, self._streamable, self._target = whole, streamable, target
        self._progress = progress
        self._writer = KernelWriter()
        self._placed: dict[Candidate, PlacedSchedule] = {}
        self._inner: dict[Graph, Chooser] = {}

    def choose(self, options: Options) -> PlacedSchedule:
        goal = options.optimize or ("speed" if options.ram is not None else self._target.goal)
        wanted: PlacedSchedule | None
        if goal == "ram":
            wanted = self._smallest
        elif goal == "balanced":
            wanted = self._balanced
        else:
            wanted = None if options.ram is not None else self._place(self._fastest)

        if wanted is not None and (options.ram is None or wanted.ram_bytes <= options.ram):
            return wanted
        assert options.ram is not None
        return self._fastest_within(options.ram)

    def samples(self) -> list[tuple[str, PlacedSchedule]]:
        """A few schedules from the fastest to the smallest, with the goals that choose them."""
        fastest, between = self._place(self._fastest), []
        size = fastest.ram_bytes / _SAMPLE_RATIO
        for candidate in self._curve:
            if self._balanced.ram_bytes * _SAMPLE_RATIO**0.5 < candidate.live_bytes <= size:
                between.append(("", self._place(candidate)))
                size = candidate.live_bytes / _SAMPLE_RATIO
        return [("speed", fastest), *between, ("balanced", self._balanced), ("ram", self._smallest)]

    @cached_property
    def _fastest(self) -> Candidate:
        if self._whole.streams_input:
            return self._streamed[0]
        kernels_for = partial(self._kernels_for, goals=["speed"])
        return next(Search(self._whole, kernels_for, streams=False).trade_offs())

    @cached_property
    def _streamed(self) -> list[Candidate]:
        self._progress("Searching for a schedule")
        kernels_for = partial(self._kernels_for, goals=["balanced", "ram"])
        return list(Search(self._streamable(self._whole), kernels_for, streams=True).trade_offs())

    def _kernels_for(self, node: Node, goals: list[str]) -> list[Kernel]:
        """A node that runs subgraphs has a kernel for each goal that they are scheduled for."""
        if not isinstance(node.operator, Control):
            return self._target.kernels_for(node)

        choosers = [self._chooser_of(graph) for graph in node.operator.subgraphs]
        return [
            control_kernel(node.operator, [chooser.choose(Options(goal)) for chooser in choosers])
            for goal in goals
        ]

    def _chooser_of(self, subgraph: Graph) -> "Chooser":
        if subgraph not in self._inner:
            self._inner[subgraph] = Chooser(
                subgraph, self._streamable, self._target, self._progress
            )
        return self._inner[subgraph]

    @cached_property
    def _curve(self) -> list[Candidate]:
        """From the fastest to the smallest."""
        smaller = (c for c in self._streamed if c.live_bytes < self._fastest.live_bytes)
        return [self._fastest, *smaller]

    @cached_property
    def _balanced(self) -> PlacedSchedule:
        def score(size: int, cycles: float) -> float:
            return float(size * cycles**_WORTH_OF_SPEED)

        tuned = [candidate for candidate in self._curve if not candidate.is_lean]
        limit = tuned[-1].live_bytes * _BALANCED_SHARE + _BALANCED_BYTES
        return self._best((c for c in tuned if c.live_bytes <= limit), score)

    @cached_property
    def _smallest(self) -> PlacedSchedule:
        best = self._best(self._curve, lambda size, cycles: size)
        return min(best, self._balanced, key=lambda placed: (placed.ram_bytes, placed.cycles))

    def _best(
        self, candidates: Iterable[Candidate], score: Callable[[int, float], float]
    ) -> PlacedSchedule:
        """Place the most promising ones, for as long as one might still beat the best so far."""
        ranked = sorted(candidates, key=lambda c: score(c.live_bytes, c.cycles))
        best = self._place(ranked[0])
        for candidate in ranked[1:_MOST_TRIALS]:
            if score(candidate.live_bytes, candidate.cycles) < score(best.ram_bytes, best.cycles):
                best = min(best, self._place(candidate), key=lambda p: score(p.ram_bytes, p.cycles))
        return best

    def _fastest_within(self, limit: int) -> PlacedSchedule:
        if self._fastest.live_bytes <= limit and self._place(self._fastest).ram_bytes <= limit:
            return self._place(self._fastest)

        # The smallest decides whether anything fits, so that its size is the one true minimum.
        smallest = self._smallest
        if smallest.ram_bytes > limit:
            raise DoesNotFitError(_shortfall(smallest, limit))

        # An estimate can be a little high, so those just over the limit are tried too.
        fitting = [placed for placed in (smallest, self._balanced) if placed.ram_bytes <= limit]
        best = min(fitting, key=lambda placed: placed.cycles)
        hopeful = (c for c in self._curve if c.live_bytes <= limit * _ESTIMATE_MARGIN)
        for candidate in sorted(hopeful, key=lambda c: c.cycles):
            if candidate.cycles < best.cycles and self._place(candidate).ram_bytes <= limit:
                return self._place(candidate)
        return best

    def _place(self, candidate: Candidate) -> PlacedSchedule:
        if candidate not in self._placed:
            self._progress(f"Planning memory for about {candidate.live_bytes:,} bytes")
            self._placed[candidate] = place(candidate, self._writer, self._target.alignment)
        return self._placed[candidate]


def _shortfall(smallest: PlacedSchedule, limit: int) -> str:
    need, peak = smallest.ram_bytes, smallest.peak
    holders = [f"  {h.bytes:>9,}  {brief(h.name)}: {h.reason}" for h in peak.holders[:3]]
    lines = [
        f"the model needs {need:,} bytes of RAM, which is {need - limit:,} more than {limit:,}.",
        f"The peak is {f'in {peak.origin}' if peak.origin else 'between runs'}, mostly from:",
        *holders,
        f"Allow at least --ram {need}.",
    ]
    return "\n".join(lines)
