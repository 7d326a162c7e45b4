"""Chooses the layers that get int4 weights, for the least loss that fits in a size of flash."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from snugnet.quantizer.fitting import fit_weights, rounded_alone
from snugnet.quantizer.network import QuantizationPlan, WeightedLayer
from snugnet.quantizer.simulation import Simulation
from snugnet.support.errors import DoesNotFitError

_STEPS = 4096
"""Of the bytes to save, in the knapsack."""
_MOST_TRIES = 4


@dataclass(frozen=True)
class Budgeted:
    plan: QuantizationPlan
    losses: Mapping[WeightedLayer, float]
    """What int4 alone does to each layer that has it."""


def fit_in_flash(
    simulation: Simulation,
    plans: Sequence[QuantizationPlan],
    limit: int,
    flash_of: Callable[[QuantizationPlan], int],
) -> Budgeted:
    """The plans have float weights, and ever less int16. `flash_of` asks the compiler."""

    def size(plan: QuantizationPlan) -> int:
        simulation.progress("Measuring flash")
        return flash_of(plan)

    least = 0
    for number, plan in enumerate(plans):
        whole = fit_weights(simulation, plan)
        if (whole_size := size(whole)) <= limit:
            return Budgeted(whole, {})
        if number == 0 and len(plans) > 1:
            continue  # Int16 that was merely cheap goes first.

        layers = [x for x in whole.weights if x.has_int4 and plan.activation_bits(x) == 8]
        search = _Search(simulation, plan, whole, layers, size)
        if (least := search.size(layers) if layers else whole_size) <= limit and (
            found := search.fitted(whole_size, least, limit)
        ):
            return found
    raise DoesNotFitError(
        f"with int4 weights in every layer that can take them, the model needs {least:,} bytes of "
        f"flash, and --flash is {limit:,}.\nGive more, or train a smaller model."
    )


class _Search:
    """It measures sizes with layers that were each rounded alone, which is quick."""

    def __init__(
        self,
        simulation: Simulation,
        plan: QuantizationPlan,
        whole: QuantizationPlan,
        layers: Sequence[WeightedLayer],
        flash_of: Callable[[QuantizationPlan], int],
    ) -> None:
        self._simulation, self._plan, self._whole, self._flash_of = (
            simulation,
            plan,
            whole,
            flash_of,
        )
        self._narrow, self._losses = {}, {}
        for number, layer in enumerate(layers):
            simulation.progress(f"Trying int4 on layer {number + 1} of {len(layers)}")
            self._narrow[layer] = rounded_alone(simulation, plan, layer, bits=4)
            alone = QuantizationPlan(weights={**plan.weights, layer: self._narrow[layer]})
            self._losses[layer] = simulation.loss(alone)

    def size(self, layers: Sequence[WeightedLayer]) -> int:
        weights = {**self._whole.weights, **{layer: self._narrow[layer] for layer in layers}}
        return self._flash_of(replace(self._whole, weights=weights))

    def fitted(self, most: int, least: int, limit: int) -> Budgeted | None:
        """`most` and `least` are the sizes with no layer in int4, and with all."""
        everything = list(self._losses)
        sizes = {(): most, tuple(everything): least}

        # Code and padding change too, so each measurement corrects the number of weights to narrow.
        gain = (most - least) / _weights(everything)
        wanted = (most - limit) / gain
        for _ in range(_MOST_TRIES):
            if (layers := cheapest(self._losses, wanted)) in sizes:
                break
            sizes[layers] = self.size(layers)
            wanted = _weights(layers) + (sizes[layers] - limit) / gain

        fitting = [layers for layers, size in sizes.items() if size <= limit]
        for layers in sorted(fitting, key=lambda some: sum(map(self._losses.__getitem__, some))):
            plan = fit_weights(self._simulation, self._plan, layers)
            if self._flash_of(plan) <= limit:
                return Budgeted(plan, {layer: self._losses[layer] for layer in layers})
        return None


def _weights(layers: Sequence[WeightedLayer]) -> int:
    return sum(layer.weights.size for layer in layers)


def cheapest(losses: Mapping[WeightedLayer, float], weights: float) -> tuple[WeightedLayer, ...]:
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
