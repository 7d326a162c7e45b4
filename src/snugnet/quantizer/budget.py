"""Chooses the layers that get int4 weights, for the least loss that fits in a size of flash."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from snugnet.quantizer.fitting import fit_weights, rounded_alone, rounded_to_nearest
from snugnet.quantizer.network import QuantizationPlan, WeightedLayer
from snugnet.quantizer.simulation import Simulation

_STEPS = 4096
"""Of the weights to narrow, in the knapsack."""
_MOST_TRIES = 4

_Layers = tuple[WeightedLayer, ...]


@dataclass(frozen=True)
class Budgeted:
    plan: QuantizationPlan
    losses: Mapping[WeightedLayer, float]
    """What int4 alone does to each layer that has it."""
    build_limit: int | None = None
    """The `--flash` that compiling needs, if the default build cannot be made to fit."""
    could_keep_int8: bool = False
    """Whether a slower build would fit with no int4."""


class FlashSearch:
    """The plans have float weights, and ever less int16. `flash_of` asks the compiler.

    It searches with drafts whose weights are rounded to nearest, which needs no samples.
    """

    def __init__(
        self,
        simulation: Simulation,
        plans: Sequence[QuantizationPlan],
        flash_of: Callable[[QuantizationPlan], int],
    ) -> None:
        self._simulation, self._plans, self._flash_of = simulation, plans, flash_of
        self._size, self._loss = cache(self._size_of_draft), cache(self._loss_alone)

    @property
    def least_bytes(self) -> int:
        last = len(self._plans) - 1
        return self._size(last, self._narrowable(last))

    def fits_without_int4(self, limit: int) -> bool:
        """With the best plan. The weights alone often settle it, which spares a build."""
        return _weights(self._simulation.network.layers) < limit and self._size(0, ()) <= limit

    def fitted(self, limit: int) -> Budgeted | None:
        room = limit
        while choice := self._choice(room):
            number, layers = choice
            plan = fit_weights(self._simulation, self._plans[number], layers)
            if (excess := self._flash_of(plan) - limit) <= 0:
                return Budgeted(plan, {layer: self._loss(number, layer) for layer in layers})
            room = self._size(number, layers) - excess  # Kernels depend on the weights' values too.
        return None

    def _choice(self, room: int) -> tuple[int, _Layers] | None:
        """Int16 that was merely cheap goes before any layer gets int4."""
        for number in range(len(self._plans)):
            if self._size(number, ()) <= room:
                return number, ()
            is_needed = number > 0 or len(self._plans) == 1
            if is_needed and self._size(number, self._narrowable(number)) <= room:
                return number, self._best_layers(number, room)
        return None

    def _best_layers(self, number: int, room: int) -> _Layers:
        everything = self._narrowable(number)
        losses = {layer: self._loss(number, layer) for layer in everything}
        gain = (self._size(number, ()) - self._size(number, everything)) / _weights(everything)

        # Code and padding change too, so each measurement corrects the number of weights to narrow.
        tried: list[_Layers] = [everything, ()]
        for _ in range(_MOST_TRIES):
            excess = self._size(number, tried[-1]) - room
            tried.append(cheapest(losses, _weights(tried[-1]) + excess / gain))
        fitting = (layers for layers in tried if self._size(number, layers) <= room)
        return min(fitting, key=lambda layers: sum(map(losses.__getitem__, layers)))

    def _narrowable(self, number: int) -> _Layers:
        plan, layers = self._plans[number], self._simulation.network.layers
        return tuple(each for each in layers if each.has_int4 and plan.activation_bits(each) == 8)

    def _size_of_draft(self, number: int, int4: _Layers) -> int:
        self._simulation.progress(f"Measuring flash with int4 in {len(int4)} of the layers")
        plan, layers = self._plans[number], self._simulation.network.layers
        weights = {
            each: rounded_to_nearest(plan, each, 4 if each in int4 else 8) for each in layers
        }
        return self._flash_of(replace(plan, weights=weights))

    def _loss_alone(self, number: int, layer: WeightedLayer) -> float:
        plan, layers = self._plans[number], self._simulation.network.layers
        self._simulation.progress(
            f"Trying int4 on layer {layers.index(layer) + 1} of {len(layers)}"
        )
        narrow = rounded_alone(self._simulation, plan, layer, bits=4)
        return self._simulation.loss(QuantizationPlan(weights={**plan.weights, layer: narrow}))


def _weights(layers: Sequence[WeightedLayer]) -> int:
    return sum(layer.weights.size for layer in layers)


def cheapest(losses: Mapping[WeightedLayer, float], weights: float) -> _Layers:
    """The layers of least loss that have so many weights together, or else all. A knapsack."""
    least = np.full(_STEPS + 1, np.inf)
    least[0], trail = 0, []
    for layer, loss in losses.items():
        rest = np.maximum(
            np.arange(_STEPS + 1) - int(layer.weights.size * _STEPS / max(weights, 1)), 0
        )
        with_it = least[rest] + min(loss, 1e30)
        trail.append((layer, rest, with_it < least))
        least = np.minimum(least, with_it)
    if np.isinf(least[-1]):
        return tuple(losses)

    chosen, steps = [], _STEPS
    for layer, rest, is_taken in reversed(trail):
        if is_taken[steps]:
            chosen.append(layer)
            steps = rest[steps]
    return tuple(reversed(chosen))
