"""Find where to cut a graph into stages, and each stage's rows per turn, for any budget of RAM."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from snugnet.graph.graph import Graph, Node
from snugnet.graph.structure import Receive
from snugnet.schedule.cost import choose_grain, grain_for, layer_cycles, window_bytes
from snugnet.schedule.dataflow import Dataflow
from snugnet.schedule.interleaving import eagerly, on_demand
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.timeline import Timeline
from snugnet.targets.kernel import Kernel
from snugnet.targets.target import Target

_SLOWDOWNS = (math.inf, 0.05, 0.01)
"""Each gives one set of rows per turn: the fewest that slow no layer by more than this."""
_FEWEST_TURNS = 8
_STAGE_EFFORT, _LONG_STAGE = 100_000_000, 48
"""Tabulating takes the turns times the square of the longest stage, which is at least this."""
_NEXT_BUDGET = 0.985
_UNREACHABLE = 2**62

_RECEIVE = Kernel("caller", lambda frame: None, lambda rows: 0)


@dataclass(frozen=True)
class _Stage:
    first: int
    stop: int
    timeline: Timeline


@dataclass(frozen=True, eq=False)
class Candidate:
    """A schedule, with estimates from its kernels' declarations."""

    live_bytes: int
    cycles: float
    is_lean: bool
    """Whether some layer gives up its fastest kernel to save scratch."""
    flow: Dataflow = field(repr=False)
    layers: Sequence[Layer] = field(repr=False)
    stages: Sequence[_Stage] = field(repr=False)

    def turns(self) -> list[Step]:
        turns: list[Step] = []
        done = [0] * len(self.layers)
        for stage in self.stages:
            order = stage.timeline.order
            for number in order[(order >= stage.first) & (order < stage.stop)].tolist():
                layer, first = self.layers[number], done[number]
                done[number] = min(first + stage.timeline.grains[number], layer.node.domain.rows)
                turns.append(Step(layer, first, done[number] - first, len(turns) + 1))
        return turns


class Search:
    def __init__(self, graph: Graph, target: Target, *, streams: bool) -> None:
        self._flow = flow = Dataflow(graph)
        self._kernels = [_kernels_for(node, target) for node in flow.nodes]
        self._known_options: dict[tuple[int, int], list[tuple[int, float, Kernel]]] = {}
        self._least_bytes = sum(tensor.bytes for tensor in set(graph.filled_before))

        # A way to run a stage is a timeline with each layer's fastest kernel or its leanest.
        timelines = self._timelines(streams)
        self._ways = [(timeline, False) for timeline in timelines]
        self._ways += [(timeline, True) for timeline in timelines[1:3]]

        turns = max(len(timeline.order) for timeline in timelines)
        affordable = max(math.isqrt(_STAGE_EFFORT // (turns + 1)), _LONG_STAGE) if streams else 1
        self._longest = max(min(affordable, len(flow.nodes)), 1)

        # These are by first layer, way, and number of layers less one.
        shape = (len(flow.nodes), len(self._ways), self._longest)
        self._peaks, self._cycles = np.full(shape, _UNREACHABLE), np.zeros(shape)
        for timeline in timelines:
            self._tabulate(timeline)
        if graph.streams_input:
            self._forbid_whole_input()

    def trade_offs(self) -> Iterator[Candidate]:
        """From the fastest schedule to the smallest, each smaller than the one before."""
        budget = _UNREACHABLE - 1
        while (candidate := self._fastest_within(budget)) is not None:
            yield candidate
            smaller = min(budget, candidate.live_bytes) - 1
            budget = int(smaller * _NEXT_BUDGET)
            if smaller < 0 or self._cheapest_stages(budget) is None:
                budget = smaller

    def _timelines(self, streams: bool) -> list[Timeline]:
        """Whole tensors first, then from the fewest rows per turn up."""
        flow, fastest = self._flow, [kernels[0] for kernels in self._kernels]
        rows = [node.domain.rows for node in flow.nodes]
        timelines = [Timeline(flow, rows, range(len(rows)))]
        if not streams or not rows:
            return timelines

        cycles = list(map(layer_cycles, flow.nodes, fastest, rows))
        average, seen = sum(cycles) / len(cycles), set()
        for slowdown in _SLOWDOWNS:
            grains = [
                choose_grain(
                    node, kernel, slowdown * (own + average / 4 + 1), count // _FEWEST_TURNS + 5
                )
                for node, kernel, own, count in zip(flow.nodes, fastest, cycles, rows, strict=True)
            ]
            _match_producers(flow, grains)
            for order in (on_demand(flow, grains), eagerly(flow, grains)):
                if (key := (tuple(grains), tuple(order))) not in seen:
                    seen.add(key)
                    timelines.append(Timeline(flow, grains, order))
        return timelines

    def _tabulate(self, timeline: Timeline) -> None:
        costs = {}
        for way, (used, is_lean) in enumerate(self._ways):
            if used is timeline:
                options = [self._options(layer, timeline) for layer in range(len(self._kernels))]
                chosen = [min(o, key=lambda x: x[:2]) if is_lean else o[0] for o in options]
                costs[way] = np.array([x[0] for x in chosen]), np.array([x[1] for x in chosen])

        for first in range(len(self._kernels)):
            peaks = timeline.layer_peaks(first, min(first + self._longest, len(self._kernels)))
            layers = slice(first, first + len(peaks))
            for way, (scratch, cycles) in costs.items():
                self._peaks[first, way, : len(peaks)] = np.tril(peaks + scratch[layers]).max(axis=1)
                self._cycles[first, way, : len(peaks)] = np.cumsum(cycles[layers])

    def _options(self, layer: int, timeline: Timeline) -> list[tuple[int, float, Kernel]]:
        """The scratch and cycles of each kernel for a layer."""
        node, grain = self._flow.nodes[layer], timeline.grains[layer]
        if (layer, grain) not in self._known_options:
            self._known_options[layer, grain] = [
                (kernel.scratch_bytes(grain), layer_cycles(node, kernel, grain), kernel)
                for kernel in self._kernels[layer]
            ]
        return self._known_options[layer, grain]

    def _forbid_whole_input(self) -> None:
        """The first stage must stream, and go on for as long as the input has readers."""
        readers = [layer for layer, needs in enumerate(self._flow.needs) if 0 in needs]
        self._peaks[0, 0] = _UNREACHABLE
        self._peaks[0, :, : min(max(readers, default=0), self._longest - 1)] = _UNREACHABLE

    def _cheapest_stages(self, budget: int) -> list[tuple[int, int, int]] | None:
        """The first layer, the end and the way of each stage, by dynamic programming."""
        count = len(self._kernels)
        cycles = np.where(self._peaks <= budget, self._cycles, math.inf)
        ways, cheapest = cycles.argmin(axis=1), cycles.min(axis=1)

        remaining = np.full(count + self._longest + 1, math.inf)
        remaining[count], lengths = 0, [0] * count
        for first in reversed(range(count)):
            totals = cheapest[first] + remaining[first + 1 : first + 1 + self._longest]
            lengths[first] = int(totals.argmin()) + 1
            remaining[first] = totals.min()
        if remaining[0] == math.inf or budget < self._least_bytes:
            return None

        stages, first = [], 0
        while first < count:
            stages.append((first, first + lengths[first], int(ways[first, lengths[first] - 1])))
            first += lengths[first]
        return stages

    def _fastest_within(self, budget: int) -> Candidate | None:
        found = self._cheapest_stages(budget)
        if found is None:
            return None
        peaks = [int(self._peaks[first, way, stop - first - 1]) for first, stop, way in found]
        live_bytes = max([self._least_bytes, *peaks])

        # Even in a lean stage, only the layers at the peak need give up speed.
        stages, layers, cycles, is_lean = [], [], 0.0, False
        for first, stop, way in found:
            timeline, has_lean_kernels = self._ways[way]
            stages.append(_Stage(first, stop, timeline))
            taken = timeline.layer_peaks(first, stop)[-1] if has_lean_kernels else None
            for layer in range(first, stop):
                room = math.inf if taken is None else live_bytes - taken[layer - first]
                _, own, kernel = next(o for o in self._options(layer, timeline) if o[0] <= room)
                layers.append(Layer(self._flow.nodes[layer], kernel))
                cycles += own
                is_lean |= kernel is not self._kernels[layer][0]
        return Candidate(live_bytes, cycles, is_lean, self._flow, layers, stages)


def _match_producers(flow: Dataflow, grains: list[int]) -> None:
    """A window can only slide over several rows in one call if they were written as one block."""
    for layer in reversed(range(len(grains))):
        block = window_bytes(flow.nodes[layer], grains[layer])
        for producer in flow.needs[layer]:
            grains[producer] = max(grains[producer], grain_for(flow.nodes[producer], block))


def _kernels_for(node: Node, target: Target) -> list[Kernel]:
    return [_RECEIVE] if isinstance(node.operator, Receive) else target.kernels_for(node)
