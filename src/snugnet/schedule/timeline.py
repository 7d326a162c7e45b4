"""The memory that any run of neighbouring layers takes if they stream together.

Such a stage keeps the order that its layers' turns have when the whole graph streams. So one
simulation serves every stage: a stage's live bytes are what was alive before it, plus what its
layers have written, less what they were the last to read.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from snugnet.schedule.dataflow import CALLER, Dataflow, Integers


class Timeline:
    def __init__(self, flow: Dataflow, rows_per_turn: Sequence[int], order: Sequence[int]) -> None:
        self.rows_per_turn = tuple(rows_per_turn)
        self.order = np.array(order, np.int64)
        self._flow = flow
        self._live_before = flow.live_before()

        # Turns sorted by layer, so that a stage's turns are one slice.
        self._times = np.argsort(self.order, kind="stable")
        self._starts = np.cumsum([0, *np.bincount(self.order, minlength=len(rows_per_turn))])
        self._changes = self._changes_by_layer()

    def layer_peaks(self, first: int, stop: int) -> Integers:
        """[last, layer], both counted from `first`: the most bytes alive in a layer's turns."""
        return next(self._layer_peaks_from(range(first, first + 1), stop - first))

    def all_layer_peaks(self, longest: int) -> Iterator[Integers]:
        """`layer_peaks` of the longest stage from each layer on."""
        layers = range(len(self._changes))
        for first in layers[::longest]:
            yield from self._layer_peaks_from(layers[first : first + longest], longest)

    def _layer_peaks_from(self, firsts: range, longest: int) -> Iterator[Integers]:
        """Stages that overlap share the look-up of their layers' balances, which takes longest."""
        layers = range(len(self._changes))[firsts.start : firsts[-1] + longest]
        starts = self._starts[layers.start : layers.stop + 1]
        times = self._times[starts[0] : starts[-1]]

        taken = np.zeros((len(layers) + 1, len(times)), np.int64)
        for row, layer in enumerate(layers):
            moments, totals = self._changes[layer]
            taken[row + 1] = taken[row] + totals[np.searchsorted(moments, times, "right")]

        for row, first in enumerate(firsts):
            edges = starts[row : row + longest + 1] - starts[0]
            own = taken[row : row + longest + 1, edges[0] : edges[-1]]
            growth = np.maximum.reduceat(own[1:] - own[0], edges[:-1] - edges[0], axis=1)
            yield np.tril(growth + self._live_before[first])

    def balances(self, cuts: Sequence[int]) -> NDArray[np.int32]:
        """[cut, moment]: the bytes that the layers before a cut have taken, less those freed."""
        changes = np.zeros((len(cuts), len(self.order) + 1), np.int32)
        for layer, (moments, totals) in enumerate(self._changes):
            np.add.at(changes[bisect_right(cuts, layer)], moments, np.diff(totals).astype(np.int32))
        return changes.cumsum(axis=1, dtype=np.int32).cumsum(axis=0, dtype=np.int32)

    def _changes_by_layer(self) -> list[tuple[Integers, Integers]]:
        """For each layer: the moments when it takes or frees bytes, and its balance after each."""
        flow, per_turn = self._flow, np.array(self.rows_per_turn, np.int64)

        def time_of(layers: Integers | int, rows: Integers) -> Integers:
            return np.asarray(self._times[self._starts[layers] + rows // per_turn[layers]])

        written = np.flatnonzero(flow.writer != CALLER)
        writers = flow.writer[written]
        last_use = np.zeros(len(flow.writer), np.int64)
        last_use[written] = time_of(writers, flow.last_write[written])
        for layer, reads in enumerate(flow.reads):
            np.maximum.at(last_use, reads.units, time_of(layer, reads.rows))

        layers = np.concatenate([writers, flow.last_reader])
        births = time_of(writers, flow.first_write[written])
        has_one_turn = np.isin(flow.last_reader, np.flatnonzero(np.diff(self._starts) == 1))
        deaths = last_use + ~(flow.is_overwritten | flow.is_overtaken & has_one_turn)
        moments = np.concatenate([births, deaths])
        amounts = np.concatenate([flow.unit_bytes[written], -flow.unit_bytes])

        ranked = np.lexsort((moments, layers))
        bounds = np.searchsorted(layers[ranked], np.arange(len(per_turn) + 1))
        parts = np.split(ranked, bounds)[1:-1]
        return [(moments[part], np.concatenate([[0], np.cumsum(amounts[part])])) for part in parts]
