"""Find where to cut a graph into stages, and how each runs, for any budget of RAM."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from snugnet.graph.graph import Graph
from snugnet.kernels.copying import copy_cycles
from snugnet.schedule.dataflow import Dataflow
from snugnet.schedule.stages import UNREACHABLE, KernelCost, KernelsFor, StageTable, Way
from snugnet.schedule.steps import Layer, Step
from snugnet.targets.target import FlashCache

_NEXT_BUDGET = 0.985
_ROOMY_SHARE, _PRICE_OF_CROWDING = 0.6, 0.02
"""A stage over this share of the budget is taken to cost this share of the run's cycles more."""


@dataclass(frozen=True)
class _Stage:
    first: int
    stop: int
    way: Way
    peak: int
    refetched_bytes: float


@dataclass(frozen=True, eq=False)
class Candidate:
    """A schedule, with estimates from its kernels' declarations."""

    live_bytes: int
    cycles: float
    fetched_bytes: float
    """From slow flash. The cycles include the wait for them."""
    is_lean: bool
    """Whether some layer gives up its fastest kernel to save scratch."""
    flow: Dataflow = field(repr=False)
    layers: Sequence[Layer] = field(repr=False)
    stages: Sequence[_Stage] = field(repr=False)

    def turns(self) -> list[Step]:
        turns: list[Step] = []
        done = [0] * len(self.layers)
        for stage in self.stages:
            order, rows = stage.way.timeline.order, stage.way.timeline.rows_per_turn
            for number in order[(order >= stage.first) & (order < stage.stop)].tolist():
                layer, first = self.layers[number], done[number]
                done[number] = min(first + rows[number], layer.node.domain.rows)
                turns.append(Step(layer, first, done[number] - first, len(turns) + 1))
        return turns


class Search:
    def __init__(
        self, graph: Graph, kernels_for: KernelsFor, flash: FlashCache | None, *, streams: bool
    ) -> None:
        self.flow = Dataflow(graph)
        self._table = StageTable(self.flow, kernels_for, flash, streams=streams)
        self._least_bytes = sum(tensor.bytes for tensor in set(graph.filled_before))
        copied = (state for state in self.flow.graph.state if state.is_copied)
        self._update_cycles = sum(copy_cycles(state.value.bytes) for state in copied)

    def trade_offs(self, *, may_be_lean: bool = True) -> Iterator[Candidate]:
        """From the fastest schedule to the smallest, each smaller than the one before."""
        barred = [[math.inf if way.is_lean and not may_be_lean else 0] for way in self._table.ways]
        within = partial(self._fastest_within, surcharges=barred)
        stages = within(UNREACHABLE - 1)
        while stages is not None:
            candidate = self._candidate(stages)
            yield candidate

            # Take long strides for as long as possible, and then find the very end.
            smaller = candidate.live_bytes - 1
            stages = within(smaller * _NEXT_BUDGET) or within(smaller)

    def roomier(self, candidate: Candidate) -> Candidate:
        """A candidate of the same peak, with few stages near that peak.

        Consecutive whole tensors overlap like stairs, so many nearly full stages fragment a pool.
        """
        is_crowded = self._table.peaks > candidate.live_bytes * _ROOMY_SHARE
        surcharges = is_crowded * (candidate.cycles * _PRICE_OF_CROWDING)
        stages = self._fastest_within(candidate.live_bytes, surcharges)
        return candidate if stages is None else self._candidate(stages)

    def _fastest_within(self, budget: float, surcharges: ArrayLike = 0) -> list[_Stage] | None:
        """The fastest cuts for a budget, by dynamic programming over a stage's first layer."""
        table, count = self._table, len(self.flow.nodes)
        cycles = np.where(table.peaks <= budget, np.add(table.cycles, surcharges), math.inf)
        ways, fastest = cycles.argmin(axis=1), cycles.min(axis=1)

        remaining = np.full(count + table.longest + 1, math.inf)
        remaining[count], extra_layers = 0, [0] * count
        for first in reversed(range(count)):
            totals = fastest[first] + remaining[first + 1 : first + 1 + table.longest]
            extra_layers[first], remaining[first] = int(totals.argmin()), totals.min()
        if remaining[0] == math.inf or budget < self._least_bytes:
            return None

        stages, first = [], 0
        while first < count:
            extra = extra_layers[first]
            way = ways[first, extra]
            peak, again = (x[first, way, extra] for x in (table.peaks, table.refetched))
            stages.append(
                _Stage(first, first + extra + 1, table.ways[way], int(peak), float(again))
            )
            first += extra + 1
        return stages

    def _candidate(self, stages: list[_Stage]) -> Candidate:
        live_bytes = max([self._least_bytes, *(stage.peak for stage in stages)])
        choices = [choice for stage in stages for choice in self._kernels(stage, live_bytes)]
        layers = [
            Layer(n, cost.kernel) for n, (cost, _) in zip(self.flow.nodes, choices, strict=True)
        ]
        cycles = sum(cost.cycles for cost, _ in choices) + self._update_cycles
        refetched = sum(stage.refetched_bytes for stage in stages)
        cycles += refetched * self._table.cycles_per_fetched_byte
        fetched = refetched + sum(cost.fetched_bytes for cost, _ in choices)
        is_lean = not all(is_fastest for _, is_fastest in choices)
        return Candidate(live_bytes, cycles, fetched, is_lean, self.flow, layers, stages)

    def _kernels(self, stage: _Stage, live_bytes: int) -> Iterator[tuple[KernelCost, bool]]:
        """Each layer's kernel, and whether it is the fastest.

        Even in a lean stage, only the layers at the peak need give up speed.
        """
        timeline, rooms = stage.way.timeline, [math.inf] * (stage.stop - stage.first)
        if stage.way.is_lean:
            rooms = (live_bytes - timeline.layer_peaks(stage.first, stage.stop)[-1]).tolist()

        for layer, room in enumerate(rooms, start=stage.first):
            costs = self._table.kernel_costs(layer, timeline.rows_per_turn[layer])
            chosen = next(cost for cost in costs if cost.scratch_bytes <= room)
            yield chosen, chosen is costs[0]
