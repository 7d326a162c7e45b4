"""The peak and the cycles of every run of neighbouring layers, in every way that it can run."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import Receive
from snugnet.schedule.cost import layer_cycles
from snugnet.schedule.dataflow import Dataflow
from snugnet.schedule.grains import choose_grains
from snugnet.schedule.interleaving import eagerly, on_demand
from snugnet.schedule.timeline import Timeline
from snugnet.targets.kernel import Kernel

UNREACHABLE = 2**62

KernelsFor = Callable[[Node], list[Kernel]]
"""The ways to compute a node, the fastest first."""

_SLOWDOWNS = (math.inf, 0.05, 0.01)
_EFFORT, _LONG_STAGE = 100_000_000, 48
"""Tabulating takes the turns times the square of the longest stage, which is at least this."""

_RECEIVE = Kernel("caller", lambda frame: None, lambda rows: 0)


class KernelCost(NamedTuple):
    scratch_bytes: int
    cycles: float
    kernel: Kernel


@dataclass(frozen=True)
class Way:
    timeline: Timeline
    is_lean: bool = False
    """Each layer has the kernel with the least scratch, instead of the fastest."""


class StageTable:
    """`peaks` and `cycles` are by first layer, way, and number of layers less one."""

    def __init__(self, flow: Dataflow, kernels_for: KernelsFor, *, streams: bool) -> None:
        self._flow, layers = flow, len(flow.nodes)
        self._kernels = [
            [_RECEIVE] if isinstance(node.operator, Receive) else kernels_for(node)
            for node in flow.nodes
        ]
        self.kernel_costs = cache(self._kernel_costs)

        whole = Timeline(flow, [node.domain.rows for node in flow.nodes], range(layers))
        streamed = self._streamed_timelines() if streams and layers else []
        finest = [timeline for timeline in streamed if timeline.grains == streamed[0].grains]
        self.ways = [*map(Way, (whole, *streamed)), *(Way(t, is_lean=True) for t in finest)]

        self.longest = 1
        if streamed:
            affordable = math.isqrt(_EFFORT // len(streamed[0].order))
            self.longest = min(max(affordable, _LONG_STAGE), layers)

        shape = (layers, len(self.ways), self.longest)
        self.peaks, self.cycles = np.full(shape, UNREACHABLE), np.zeros(shape)
        for timeline in (whole, *streamed):
            self._tabulate(timeline)
        if flow.graph.streams_input:
            self._forbid_whole_input()

    def _kernel_costs(self, layer: int, grain: int) -> list[KernelCost]:
        """The fastest kernel first."""
        node = self._flow.nodes[layer]
        return [
            KernelCost(kernel.scratch_bytes(grain), layer_cycles(node, kernel, grain), kernel)
            for kernel in self._kernels[layer]
        ]

    def _streamed_timelines(self) -> list[Timeline]:
        """From the fewest rows per turn up."""
        flow, fastest = self._flow, [kernels[0] for kernels in self._kernels]
        distinct = dict.fromkeys(
            (tuple(grains), tuple(interleave(flow, grains)))
            for grains in (choose_grains(flow, fastest, slowdown) for slowdown in _SLOWDOWNS)
            for interleave in (on_demand, eagerly)
        )
        return [Timeline(flow, grains, order) for grains, order in distinct]

    def _tabulate(self, timeline: Timeline) -> None:
        """Its ways share the bytes of tensors, which take the time to find."""
        ways = {n: self._layer_costs(w) for n, w in enumerate(self.ways) if w.timeline is timeline}
        layers = len(self._kernels)

        for first in range(layers):
            stop = min(first + self.longest, layers)
            tensors = timeline.layer_peaks(first, stop)
            for way, (scratch, cycles) in ways.items():
                peaks = np.tril(tensors + scratch[first:stop]).max(axis=1)
                self.peaks[first, way, : stop - first] = peaks
                self.cycles[first, way, : stop - first] = np.cumsum(cycles[first:stop])

    def _layer_costs(self, way: Way) -> tuple[list[int], list[float]]:
        scratch, cycles = [], []
        for layer, grain in enumerate(way.timeline.grains):
            costs = self.kernel_costs(layer, grain)
            chosen = min(costs, key=lambda cost: cost.scratch_bytes) if way.is_lean else costs[0]
            scratch.append(chosen.scratch_bytes)
            cycles.append(max(chosen.cycles, costs[0].cycles))
        return scratch, cycles

    def _forbid_whole_input(self) -> None:
        """The first stage must stream, and go on for as long as the input has readers."""
        readers = [layer for layer, needs in enumerate(self._flow.needs) if 0 in needs]
        self.peaks[0, 0] = UNREACHABLE
        self.peaks[0, :, : min(max(readers, default=0), self.longest - 1)] = UNREACHABLE
