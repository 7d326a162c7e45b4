"""Runs plans on samples, and measures how far their outputs are from the float model's."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from snugnet.graph.graph import Graph
from snugnet.quantizer.network import Array, FloatNetwork, Key, Observation, QuantizationPlan
from snugnet.quantizer.samples import Samples

_MULTIPLIES_OF_A_STAGE = 4e11
"""A stage that runs the model once for each layer takes fewer samples of a large model."""
_FEWEST_RUNS = 16


@dataclass(frozen=True)
class Simulation:
    network: FloatNetwork
    graph: Graph
    """With all of the file's inputs and outputs."""
    fed_back: Mapping[int, int]
    """For each input that is state, the output that feeds it."""
    samples: Samples
    progress: Callable[[str], None]

    @cached_property
    def affordable_runs(self) -> int:
        passes = max(len(self.network.activations), len(self.network.layers))
        runs = _MULTIPLIES_OF_A_STAGE / max(passes * self.graph.multiplies, 1)
        return min(max(int(runs), _FEWEST_RUNS), len(self.samples))

    def observations(
        self, plan: QuantizationPlan, keys: Sequence[Key], runs: int | None = None
    ) -> Iterator[Observation]:
        inputs, outputs = self.graph.inputs, self.network.outputs
        fed = {into: outputs[out] for into, out in self.fed_back.items()}
        observe = self.network.observer(plan, list(dict.fromkeys([*keys, *fed.values()])))

        state = {into: np.zeros(inputs[into].shape, inputs[into].dtype) for into in fed}
        for run in range(runs or len(self.samples)):
            given = (array[run] for array in self.samples.arrays)
            seen = observe([state[at] if at in fed else next(given) for at in range(len(inputs))])
            state = {into: seen[key][-1].reshape(inputs[into].shape) for into, key in fed.items()}
            yield seen

    def outputs(self, plan: QuantizationPlan, runs: int | None = None) -> list[Array]:
        """Those that are not state, each with a leading axis of runs."""
        state = self.fed_back.values()
        keys = [key for at, key in enumerate(self.network.outputs) if at not in state]
        seen = list(self.observations(plan, keys, runs))
        return [np.stack([each[key][-1] for each in seen]) for key in keys]

    def loss(self, plan: QuantizationPlan) -> float:
        """The square of the worst output's relative error, so that independent causes add up."""
        pairs = zip(self.outputs(plan, self.affordable_runs), self._expected, strict=True)
        return max((relative_error(*pair) ** 2 for pair in pairs), default=0.0)

    @cached_property
    def _expected(self) -> list[Array]:
        return self.outputs(QuantizationPlan(), self.affordable_runs)


def rms_error(found: Array, expected: Array) -> float:
    """Where the float model has no finite answer, any will do."""
    is_finite = np.isfinite(expected)
    difference = found.reshape(expected.shape)[is_finite].astype(float) - expected[is_finite]
    error = math.sqrt(np.mean(difference**2)) if difference.size else 0.0
    return math.inf if math.isnan(error) else error


def relative_error(found: Array, expected: Array) -> float:
    """Beside the output's standard deviation. For integers, the root of the share that differ."""
    if expected.dtype.kind != "f":
        return math.sqrt(np.mean(found.reshape(expected.shape) != expected))
    finite = expected[np.isfinite(expected)].astype(float)
    spread = float(finite.std()) if finite.size else 0.0
    return rms_error(found, expected) / (spread or float(np.abs(finite).max(initial=0)) or 1.0)
