"""Finds the grids on which each activation has the least squared error."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from snugnet.quantizer.network import Activation, Array, IntegerGrid, QuantizationPlan
from snugnet.quantizer.simulation import Simulation

Grids = Mapping[Activation, Mapping[int, IntegerGrid]]
"""For each activation that can be an integer, its best grid by bits."""

_BINS = 2048
_MOST_VALUES = 1 << 14
"""Of one tensor in one run. A larger one is thinned out."""
_SHRINKINGS = np.linspace(1, 0.25, 31)
_INT16_HEADROOM = 2
"""Int16 can spare a bit for inputs that go further than the samples."""
_LEAST_RANGE = 1e-12


class Histogram:
    """A bin stands for the mean of its values, so values that lie on a grid already stay on it."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high
        self._counts, self._sums = np.zeros(_BINS + 1), np.zeros(_BINS + 1)

    def add(self, values: Array, random: np.random.Generator) -> None:
        values, weight = values.ravel(), max(values.size / _MOST_VALUES, 1)
        if weight > 1:
            values = values[random.integers(values.size, size=_MOST_VALUES)]
        values = values.astype(float).clip(self.low, self.high)
        bins = ((values - self.low) * (_BINS / (self.high - self.low))).astype(np.intp)
        self._counts += weight * np.bincount(bins, minlength=_BINS + 1)
        self._sums += weight * np.bincount(bins, values, minlength=_BINS + 1)

    def squared_error(self, grid: IntegerGrid) -> float:
        used = self._counts > 0
        means = self._sums[used] / self._counts[used]
        return float(self._counts[used] @ (grid.rounded(means) - means) ** 2)


def spanning_grid(low: float, high: float, bits: int) -> IntegerGrid:
    """The finest that holds the range, and zero exactly."""
    low, high = min(low, 0.0), max(high, 0.0)
    if high - low < _LEAST_RANGE:
        low, high = -1.0, 1.0
    if bits == 16:
        return IntegerGrid(float(np.float32(max(-low, high) / 32767)), 0, 16)
    scale = float(np.float32((high - low) / 255))
    return IntegerGrid(scale, round(-low / scale) - 128, 8)


def find_grids(simulation: Simulation, plan: QuantizationPlan) -> Grids:
    """An activation that no sample reaches, or that is not always finite, gets none."""
    simulation.progress("Finding ranges")
    ends: dict[Activation, tuple[float, float]] = {}
    for activation, values in _all_values(simulation, plan):
        low, high = ends.get(activation, activation.covers)
        least, most = np.clip([values.min(), values.max()], *activation.matters)
        ends[activation] = float(np.minimum(low, least)), float(np.maximum(high, most))

    histograms = {
        activation: Histogram(low, max(high, low + _LEAST_RANGE / 2))
        for activation, (low, high) in ends.items()
        if math.isfinite(high - low)
    }
    random = np.random.default_rng(0)
    for activation, values in _all_values(simulation, plan):
        if activation in histograms:
            histograms[activation].add(values, random)

    return {
        activation: {bits: _best(activation, histogram, bits) for bits in activation.widths}
        for activation, histogram in histograms.items()
    }


def _all_values(
    simulation: Simulation, plan: QuantizationPlan
) -> Iterator[tuple[Activation, Array]]:
    activations = simulation.network.activations
    for seen in simulation.observations(plan, [key for each in activations for key in each.keys]):
        for activation in activations:
            arrays = [array.ravel() for key in activation.keys for array in seen.get(key, ())]
            if sum(map(len, arrays)):
                yield activation, np.concatenate(arrays)


def _best(activation: Activation, histogram: Histogram, bits: int) -> IntegerGrid:
    if bits in activation.fixed:
        return activation.fixed[bits]
    low, high = histogram.low, histogram.high
    if bits == 16:
        low, high = np.clip([low * _INT16_HEADROOM, high * _INT16_HEADROOM], *activation.matters)
        return spanning_grid(low, high, 16)

    def error(low: float, high: float) -> float:
        return histogram.squared_error(spanning_grid(low, high, 8))

    # Each end in turn, with the other one held.
    lows = np.unique(np.minimum(low * _SHRINKINGS, activation.covers[0]))
    highs = np.unique(np.maximum(high * _SHRINKINGS, activation.covers[1]))[::-1]
    for _ in range(2):
        high = highs[np.argmin([error(low, each) for each in highs])]
        low = lows[np.argmin([error(each, high) for each in lows])]
    return spanning_grid(low, high, 8)
