"""Order the nodes of a graph with branches so that the fewest bytes are alive at once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from operator import attrgetter, or_

from snugnet.graph.graph import Graph, Node
from snugnet.graph.regions import Regions
from snugnet.graph.structure import is_layout
from snugnet.graph.tensor import Tensor
from snugnet.schedule.in_place import updates_of_inputs

_BEAM_WIDTH = 48
_EFFORT, _FEWEST_TRIALS = 500_000, 64
"""How many extensions the beam search tries in all, and at least for each place in the order."""


@dataclass(frozen=True)
class _Partial:
    """The start of an order. Sets of nodes are bit masks."""

    peak: int
    live: int
    done: int
    ready: int
    """The nodes that could run before `last` did. Only the beam's survivors update this."""
    last: int = -1
    before: "_Partial | None" = None
    area: int = 0
    """The bytes alive after each node, summed."""

    def order(self) -> list[int]:
        numbers, partial = [], self
        while partial.before is not None:
            numbers.append(partial.last)
            partial = partial.before
        return numbers[::-1]


def order_nodes(graph: Graph, regions: Regions, *, everywhere: bool = False) -> list[Node]:
    """The nodes that compute something. The model's own order stays unless another is better.

    With `everywhere`, an order is also better if it holds less away from the peak.
    """
    rank = attrgetter("peak", "area") if everywhere else attrgetter("peak")
    nodes = [node for node in graph.nodes if not is_layout(node)]
    if graph.is_ordered:
        return nodes
    costs = _Costs(graph, regions, nodes)

    given = costs.start
    for _ in nodes:
        given = next(costs.extensions(given))

    # Partial orders that have run the same nodes differ only in their peak so far.
    beam, trials = [costs.start], max(_EFFORT // max(len(nodes), 1), _FEWEST_TRIALS)
    for _ in nodes:
        best: dict[int, _Partial] = {}
        ways = (longer for partial in beam for longer in costs.extensions(partial))
        for longer in islice(ways, trials):
            if longer.done not in best or rank(longer) < rank(best[longer.done]):
                best[longer.done] = longer
        beam = sorted(best.values(), key=lambda p: (p.peak, p.live))[:_BEAM_WIDTH]

    return [nodes[number] for number in min(given, beam[0], key=rank).order()]


class _Costs:
    def __init__(self, graph: Graph, regions: Regions, nodes: list[Node]) -> None:
        def stored(tensors: tuple[Tensor, ...]) -> list[Tensor]:
            found = (regions.span(t).region for t in tensors if not regions.is_external(t))
            return list(dict.fromkeys(found))

        self._reads = [stored(node.inputs) for node in nodes]
        self._outputs = [sum(tensor.bytes for tensor in node.results) for node in nodes]
        self._kept = set(stored(graph.needed_after))
        self._readers: dict[Tensor, int] = defaultdict(int)
        self._before, self._after = [0] * len(nodes), [0] * len(nodes)

        writers: dict[Tensor, list[int]] = defaultdict(list)
        for number, node in enumerate(nodes):
            for region in self._reads[number]:
                self._readers[region] |= 1 << number
                for writer in writers[region]:
                    self._before[number] |= 1 << writer
                    self._after[writer] |= 1 << number
            for region in stored(node.results):
                writers[region].append(number)

        # An update of a cache takes no memory and frees none, nor does what is joined with it.
        numbers = {node: number for number, node in enumerate(nodes)}
        for update, readers in updates_of_inputs(graph, regions).items():
            number, earlier = numbers[update], sum(1 << numbers[reader] for reader in readers)
            if earlier & self._waiting_for(number):
                continue
            self._kept.update(stored(update.inputs[:1]))
            for writer in writers[regions.span(update.output).region]:
                self._outputs[writer] = 0
            self._before[number] |= earlier
            for reader in _members(earlier):
                self._after[reader] |= 1 << number

        if graph.streams_input:
            # Nothing can run before the first row arrives.
            self._before[1:] = [before | 1 for before in self._before[1:]]
            self._after[0] = (1 << len(nodes)) - 2

        live = sum(region.bytes for region in stored(graph.filled_before))
        ready = sum(1 << number for number, before in enumerate(self._before) if not before)
        self.start = _Partial(live, live, 0, ready)

    def _waiting_for(self, number: int) -> int:
        """The nodes that must come after one, however indirectly."""
        found, fresh = 0, self._after[number]
        while fresh:
            found |= fresh
            fresh = reduce(or_, (self._after[later] for later in _members(fresh))) & ~found
        return found

    def extensions(self, partial: _Partial) -> Iterator[_Partial]:
        ready = partial.ready & ~partial.done
        for follower in _members(self._after[partial.last] if partial.done else 0):
            if not self._before[follower] & ~partial.done:
                ready |= 1 << follower
        return (self.extended(partial, number, ready) for number in _members(ready))

    def extended(self, partial: _Partial, number: int, ready: int) -> _Partial:
        done = partial.done | 1 << number
        during = partial.live + self._outputs[number]
        dying = (
            r for r in self._reads[number] if not (self._readers[r] & ~done or r in self._kept)
        )
        live = during - sum(region.bytes for region in dying)
        peak = max(partial.peak, during)
        return _Partial(peak, live, done, ready, number, partial, partial.area + live)


def _members(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1
