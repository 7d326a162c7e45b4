"""Rounds the layers in order, each against the inputs that the quantized ones before give it."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from snugnet.quantizer.moments import Moments, measure_moments
from snugnet.quantizer.network import Array, PlannedWeights, QuantizationPlan, WeightedLayer
from snugnet.quantizer.rounding import round_weights
from snugnet.quantizer.simulation import Simulation

_ROOM_OF_A_SUM = 2.0**30
"""Half of what int32 holds, since rounding changes the weights and the bias a little."""
_LEAST_FACTOR = 2.0**-24
"""From a sum's steps to a result's. A channel of zeros would otherwise have no scale."""


def fit_weights(
    simulation: Simulation, plan: QuantizationPlan, int4: Collection[WeightedLayer] = ()
) -> QuantizationPlan:
    """The plan has its grids, and float weights."""
    exact, layers = replace(plan, grids={}), simulation.network.layers
    for number, layer in enumerate(layers):
        simulation.progress(f"Rounding the weights of layer {number + 1} of {len(layers)}")
        moments = measure_moments(simulation, layer, exact, plan)
        weights = _rounded(plan, layer, 4 if layer in int4 else 8, moments)
        plan = replace(plan, weights={**plan.weights, layer: weights})

    watch = partial(simulation.observations, plan)
    return replace(plan, float_cells=simulation.network.float_cells(plan, watch))


def rounded_alone(
    simulation: Simulation, plan: QuantizationPlan, layer: WeightedLayer, bits: int
) -> PlannedWeights:
    """As if every other layer stayed float."""
    exact = replace(plan, grids={})
    return _rounded(plan, layer, bits, measure_moments(simulation, layer, exact, exact))


def rounded_to_nearest(plan: QuantizationPlan, layer: WeightedLayer, bits: int) -> PlannedWeights:
    return _rounded(plan, layer, bits, None)


def _rounded(
    plan: QuantizationPlan, layer: WeightedLayer, bits: int, moments: Moments | None
) -> PlannedWeights:
    own = plan.weights_of(layer)
    if plan.activation_bits(layer) == 32:
        return own
    is_by_channel = layer.has_channel_scales and (bits == 8 or layer.has_channel_scales_in_int4)
    return round_weights(own, moments, bits, _least_scales(layer, plan), is_by_channel)


def _least_scales(layer: WeightedLayer, plan: QuantizationPlan) -> Array:
    """The finest scales with which the bias, and on int16 maybe each sum, fits 32 bits."""
    own, is_wide = plan.weights_of(layer), plan.activation_bits(layer) == 16
    sources, results = (
        [grid.widened() if is_wide else grid for grid in map(plan.grids_by_key.__getitem__, keys)]
        for keys in (layer.sources, layer.results)
    )
    step = min(grid.scale for grid in sources)

    reach = np.zeros(own.scales.shape) if own.bias is None else np.abs(own.bias) / step
    if is_wide and layer.sum_bits == 32:
        reach = reach + 32768 * np.abs(own.real).sum(axis=2, dtype=float)
    finest = _LEAST_FACTOR * max((grid.scale for grid in results), default=step) / step
    return np.asarray(np.maximum(reach / _ROOM_OF_A_SUM, finest))
