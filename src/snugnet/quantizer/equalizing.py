"""Cross-layer equalization: widens the channels that use little of their tensor's one grid."""

from dataclasses import replace

import numpy as np

from snugnet.quantizer.network import Array, Key, Link, QuantizationPlan, WeightedLayer
from snugnet.quantizer.simulation import Simulation

_POWER = 0.7
"""Short of 1, which leaves room for a channel that the samples seldom excite."""
_MOST_GAIN = 16

_Ends = dict[Key, Array]
"""For a tensor, how far each channel goes below and above zero, as [2, channels]."""


def equalize(simulation: Simulation) -> QuantizationPlan:
    """Float weights with which the model computes the same outputs."""
    plan, links = QuantizationPlan(), simulation.network.links
    if not links:
        return plan

    simulation.progress("Equalizing channels")
    ends = _channel_ends(simulation)
    weights = {layer: plan.weights_of(layer) for layer in simulation.network.layers}
    for link in links:
        if not all(key in ends and np.isfinite(ends[key]).all() for key in link.channel_axes):
            continue
        gains = _gains(link, ends)
        for layer in link.writers:
            own, rows = weights[layer], gains.reshape(layer.weights.shape[:2])
            bias = None if own.bias is None else own.bias * rows
            weights[layer] = replace(own, values=own.values * rows[..., None], bias=bias)
        for layer in link.readers:
            own = weights[layer]
            weights[layer] = replace(own, values=own.values / _along_depth(gains, layer))
    return QuantizationPlan(weights=weights)


def _channel_ends(simulation: Simulation) -> _Ends:
    layouts = {
        key: (axis, link.writers[0].weights[..., 0].size)
        for link in simulation.network.links
        for key, axis in link.channel_axes.items()
    }
    ends: _Ends = {}
    for seen in simulation.observations(QuantizationPlan(), list(layouts)):
        for key, (axis, channels) in layouts.items():
            for values in seen.get(key, ()):
                lines = np.moveaxis(values, axis, -1).reshape(-1, channels)
                ends[key] = np.maximum(ends.get(key, 0), [-lines.min(axis=0), lines.max(axis=0)])
    return ends


def _gains(link: Link, ends: _Ends) -> Array:
    """No channel goes beyond its tensor's range, on either side."""
    reaches = np.concatenate([ends[key] for key in link.channel_axes]).astype(float)
    widest = reaches.max(axis=1, keepdims=True)
    room = np.divide(widest, reaches, out=np.full_like(reaches, np.inf), where=reaches > 0)
    room = np.nan_to_num(room.min(axis=0), posinf=1)
    return np.asarray(np.minimum(room**_POWER, _MOST_GAIN), np.float32)


def _along_depth(gains: Array, reader: WeightedLayer) -> Array:
    groups, _, depth = reader.weights.shape
    by_group = gains.reshape(groups, 1, -1)
    return np.tile(by_group, depth // by_group.shape[-1])
