"""The peak and the cycles of every possible stage, in every way that it can run.

A stage is a run of consecutive layers that take turns.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import Receive
from snugnet.kernels.kernel import Port, Role, RowKernel
from snugnet.schedule.cost import layer_cycles
from snugnet.schedule.dataflow import Dataflow
from snugnet.schedule.flash import FlashTraffic
from snugnet.schedule.interleaving import eagerly, on_demand
from snugnet.schedule.layer_functions import DriverKernel
from snugnet.schedule.rows_per_turn import choose_rows_per_turn
from snugnet.schedule.steps import Layer
from snugnet.schedule.timeline import Timeline
from snugnet.targets.target import FlashCache

UNREACHABLE = 2**62

KernelsFor = Callable[[Node], list[RowKernel]]
"""The ways to compute a node, the fastest first."""

_SLOWDOWNS = (math.inf, 0.05, 0.01)
_SLOWDOWNS_BY_FLASH = (0.5, 0.1)
_EFFORT, _LONG_STAGE = 100_000_000, 48
"""Tabulating takes the turns times the square of the longest stage, which is at least this."""

_RECEIVE = DriverKernel(
    "caller",
    write=lambda frame: None,
    cycles=lambda rows: 0,
    arguments=(Port(Role.OUTPUT), Port(Role.COUNT), Port(Role.STEPS_AFTER)),
)


class KernelCost(NamedTuple):
    scratch_bytes: int
    cycles: float
    kernel: RowKernel
    fetched_bytes: float
    """From slow flash, whatever its neighbours. The cycles include the wait for them."""


@dataclass(frozen=True)
class Way:
    """One way to run a stage: an order of turns, and a rule for choosing kernels."""

    timeline: Timeline
    is_lean: bool = False
    """Each layer has the kernel with the least scratch, instead of the fastest."""


def longest_stage(turns: int) -> int:
    return max(math.isqrt(_EFFORT // turns), _LONG_STAGE)


class StageTable:
    """The tables are by first layer, way, and number of layers less one.

    `refetched` has the bytes of slow flash that a stage's layers evict between each other's turns.
    """

    def __init__(
        self, flow: Dataflow, kernels_for: KernelsFor, flash: FlashCache | None, *, streams: bool
    ) -> None:
        self._flow, layers = flow, len(flow.nodes)
        self._kernels = [
            [_RECEIVE] if isinstance(node.operator, Receive) else kernels_for(node)
            for node in flow.nodes
        ]
        self.kernel_costs = cache(self._kernel_costs)
        fastest = [Layer(node, own[0]) for node, own in zip(flow.nodes, self._kernels, strict=True)]
        self._traffic = FlashTraffic(flash, fastest) if flash and layers else None
        self.cycles_per_fetched_byte = flash.cycles_per_byte if flash else 0

        whole = Timeline(flow, [node.domain.rows for node in flow.nodes], range(layers))
        streamed = self._streamed_timelines() if streams and layers else []
        finest = [t for t in streamed if t.rows_per_turn == streamed[0].rows_per_turn]
        self.ways = [*map(Way, (whole, *streamed)), *(Way(t, is_lean=True) for t in finest)]

        self.longest = min(longest_stage(len(streamed[0].order)), layers) if streamed else 1

        shape = (layers, len(self.ways), self.longest)
        self.peaks, self.cycles = np.full(shape, UNREACHABLE), np.zeros(shape)
        self.refetched = np.zeros(shape)
        for timeline in (whole, *streamed):
            self._tabulate(timeline)
        self.cycles += self.refetched * self.cycles_per_fetched_byte
        if flow.graph.streams_input:
            self._forbid_whole_input()

    def _kernel_costs(self, layer: int, rows: int) -> list[KernelCost]:
        """The cost of each of a layer's kernels, the fastest first."""

        def cost_of(kernel: RowKernel) -> KernelCost:
            fetched = self._traffic.of_layer(layer, kernel, rows) if self._traffic else 0
            cycles = layer_cycles(self._flow.nodes[layer], kernel, rows)
            cycles += fetched * self.cycles_per_fetched_byte
            return KernelCost(kernel.scratch_bytes(rows), cycles, kernel, fetched)

        first, *others = map(cost_of, self._kernels[layer])
        if others and others[0].kernel.may_overtake and others[0].cycles < first.cycles:
            return others
        return [first, *others]

    def _streamed_timelines(self) -> list[Timeline]:
        """The distinct timelines, with those of the fewest rows per turn first."""
        flow, fastest = self._flow, [kernels[0] for kernels in self._kernels]
        choices = [choose_rows_per_turn(flow, fastest, slowdown) for slowdown in _SLOWDOWNS]
        if self._traffic:
            waits = self._traffic.turn_cycles()
            choices += [choose_rows_per_turn(flow, fastest, s, waits) for s in _SLOWDOWNS_BY_FLASH]
        distinct = dict.fromkeys(
            (tuple(rows), tuple(interleave(flow, rows)))
            for rows in choices
            for interleave in (on_demand, eagerly)
        )
        return [Timeline(flow, rows, order) for rows, order in distinct]

    def _tabulate(self, timeline: Timeline) -> None:
        """Fill in all the ways of a timeline together, since they share the tensors' peaks."""
        ways = {n: self._layer_costs(w) for n, w in enumerate(self.ways) if w.timeline is timeline}
        if self._traffic:
            later = self._traffic.of_later_rounds(timeline.rows_per_turn, self.longest)
            self.refetched[:, list(ways)] = later[:, None]

        for first, tensors in enumerate(timeline.all_layer_peaks(self.longest)):
            stop = first + len(tensors)
            for way, (scratch, cycles) in ways.items():
                peaks = np.tril(tensors + scratch[first:stop]).max(axis=1)
                self.peaks[first, way, : stop - first] = peaks
                self.cycles[first, way, : stop - first] = np.cumsum(cycles[first:stop])

    def _layer_costs(self, way: Way) -> tuple[list[int], list[float]]:
        scratch, cycles = [], []
        for layer, rows_per_turn in enumerate(way.timeline.rows_per_turn):
            costs = self.kernel_costs(layer, rows_per_turn)
            chosen = min(costs, key=lambda cost: cost.scratch_bytes) if way.is_lean else costs[0]
            scratch.append(chosen.scratch_bytes)
            cycles.append(max(chosen.cycles, costs[0].cycles))
        return scratch, cycles

    def _forbid_whole_input(self) -> None:
        """The first stage must stream, and go on for as long as the input has readers."""
        readers = [layer for layer, needs in enumerate(self._flow.needs) if 0 in needs]
        self.peaks[0, 0] = UNREACHABLE
        self.peaks[0, :, : min(max(readers, default=0), self.longest - 1)] = UNREACHABLE
