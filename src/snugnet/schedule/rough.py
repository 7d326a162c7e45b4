"""A quick estimate of the least RAM, for judging many rewrites of a graph.

It follows the search, but with only the finest turns, only the likely cuts, and no scratch.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from snugnet.graph.graph import Graph
from snugnet.schedule.dataflow import Dataflow
from snugnet.schedule.interleaving import eagerly, on_demand
from snugnet.schedule.rows_per_turn import finest_rows_per_turn
from snugnet.schedule.stages import longest_stage
from snugnet.schedule.timeline import Timeline

_EFFORT_PER_TURN, _EFFORT_PER_LAYER, _COMPARISONS_PER_EFFORT = 15, 400, 1000
"""A unit of effort is about a microsecond."""


class RoughStage(NamedTuple):
    first: int
    stop: int
    peak: int


class RoughStages:
    def __init__(self, graph: Graph) -> None:
        self.flow = flow = Dataflow(graph)
        self.live_before: list[int] = flow.live_before().tolist()
        self._rows_per_turn = finest_rows_per_turn(flow)
        pairs = zip(flow.nodes, self._rows_per_turn, strict=True)
        self.turns = sum(-(-node.domain.rows // rows) for node, rows in pairs)
        self._cuts = [0, *self._likely_cuts(), len(flow.nodes)]
        self._longest = longest_stage(self.turns or 1)

    @property
    def effort(self) -> int:
        """What the estimate takes, which is known before it is made."""
        layers, cuts = len(self.flow.nodes), len(self._cuts)
        comparisons = cuts * min(cuts, self._longest) * self.turns
        simulating = _EFFORT_PER_TURN * self.turns + _EFFORT_PER_LAYER * layers
        return simulating + comparisons // _COMPARISONS_PER_EFFORT

    @cached_property
    def peak(self) -> int:
        least = {0: 0}
        for first, stop, peak in self._stages:
            least[stop] = min(least.get(stop, 2**62), max(least[first], peak))
        return least[self._cuts[-1]]

    def cheapest(self, cost_of: Callable[[RoughStage], float]) -> list[RoughStage]:
        """The stages that cover the graph for the least cost in all."""
        totals, last = {0: 0.0}, {}
        for stage in self._stages:
            total = totals.get(stage.first, math.inf) + cost_of(stage)
            if total < totals.get(stage.stop, math.inf):
                totals[stage.stop], last[stage.stop] = total, stage

        stages = [last[self._cuts[-1]]]
        while stages[-1].first:
            stages.append(last[stages[-1].first])
        return stages[::-1]

    def _likely_cuts(self) -> Iterator[int]:
        """Not where more is alive than on either side, nor while the input is being pushed."""
        flow, live, start = self.flow, self.live_before, 1
        if flow.graph.streams_input:
            start += max((layer for layer, needs in enumerate(flow.needs) if 0 in needs), default=0)
        for cut in range(start, len(flow.nodes)):
            if live[cut] < live[cut - 1] or live[cut] <= live[cut + 1]:
                yield cut

    @cached_property
    def _stages(self) -> list[RoughStage]:
        """In the order of their first layers."""
        flow, rows, cuts = self.flow, self._rows_per_turn, self._cuts
        orders = {tuple(interleave(flow, rows)) for interleave in (on_demand, eagerly)}
        balances = np.stack([Timeline(flow, rows, order).balances(cuts) for order in orders])

        stages = []
        for at, first in enumerate(cuts[:-1]):
            stops = [cuts[at + 1], *(c for c in cuts[at + 2 :] if c - first <= self._longest)]
            own = balances[:, at + 1 : at + 1 + len(stops)] - balances[:, at, None]
            for stop, growth in zip(stops, own.max(axis=2).min(axis=0).tolist(), strict=True):
                stages.append(RoughStage(first, stop, self.live_before[first] + max(growth, 0)))
        return stages
