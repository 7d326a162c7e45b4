"""What a layer's inputs are like: their means and products, in the float and quantized models."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import tee

import numpy as np

from snugnet.quantizer.network import Array, Observation, QuantizationPlan, WeightedLayer
from snugnet.quantizer.simulation import Simulation

_DEEPEST_BLOCK = 1152
_MOST_PRODUCTS = 1 << 23
_POSITIONS_OF_A_RUN = 512
_VALUES_OF_A_BATCH = 1 << 20


def in_blocks(array: Array) -> Array:
    """From [groups, rows, depth] to [groups, blocks, rows, a block's depth], padded with zeros.

    Products are kept only within a block, so that a deep layer's fit in memory.
    """
    groups, rows, depth = array.shape
    blocks = -(-depth // min(_DEEPEST_BLOCK, max(_MOST_PRODUCTS // (groups * depth), 16)))
    if extra := -depth % blocks:
        array = np.pad(array, [(0, 0), (0, 0), (0, extra)])
    return array.reshape(groups, rows, blocks, -1).swapaxes(1, 2)


def from_blocks(array: Array, depth: int) -> Array:
    groups, _, rows, _ = array.shape
    return array.swapaxes(1, 2).reshape(groups, rows, -1)[..., :depth]


@dataclass(frozen=True)
class Moments:
    """In blocks. With a bias to absorb the means, the products are taken about those."""

    count: int
    mean: Array
    """Of the inputs in the quantized model."""
    covariance: Array
    mean_miss: Array
    """Of what the float weights' sums lose, because the layers before are quantized."""
    miss_covariance: Array
    """Of that with the inputs."""


def measure_moments(
    simulation: Simulation, layer: WeightedLayer, exact: QuantizationPlan, plan: QuantizationPlan
) -> Moments | None:
    """None if no sample reaches the layer with finite values."""
    weights = in_blocks(exact.weights_of(layer).real).astype(float)
    count, sums = 0, [np.zeros(1)] * 4
    for wanted, found in _batches(simulation, layer, exact, plan):
        inputs = in_blocks(found).astype(float)
        misses = in_blocks(wanted - found) @ weights.swapaxes(2, 3)
        parts = (
            inputs.sum(axis=2, keepdims=True),
            inputs.swapaxes(2, 3) @ inputs,
            misses.sum(axis=2, keepdims=True),
            misses.swapaxes(2, 3) @ inputs,
        )
        count += found.shape[1]
        sums = [total + part for total, part in zip(sums, parts, strict=True)]
    if not count or not all(np.isfinite(total).all() for total in sums):
        return None

    mean, covariance, mean_miss, miss_covariance = (total / count for total in sums)
    if layer.bias is not None:
        covariance = covariance - mean.swapaxes(2, 3) * mean
        miss_covariance = miss_covariance - mean_miss.swapaxes(2, 3) * mean
    return Moments(count, mean, covariance, mean_miss, miss_covariance)


def _batches(
    simulation: Simulation, layer: WeightedLayer, exact: QuantizationPlan, plan: QuantizationPlan
) -> Iterator[Array]:
    """The same patches under both plans, as [2, groups, positions, depth]."""
    random, runs = np.random.default_rng(0), simulation.affordable_runs
    first = simulation.observations(exact, layer.sources, runs)
    both = (
        tee(first) if plan is exact else (first, simulation.observations(plan, layer.sources, runs))
    )
    batch: list[Array] = []
    for wanted, found in zip(*both, strict=True):
        for pair in _pairs(layer, wanted, found):
            patches = [layer.patches(values) for values in pair]
            if (positions := patches[0].shape[1]) > _POSITIONS_OF_A_RUN:
                picked = random.choice(positions, _POSITIONS_OF_A_RUN, replace=False)
                patches = [each.take(picked, axis=1) for each in patches]
            batch.append(np.stack(patches))
        if batch and len(batch) * batch[0].size >= _VALUES_OF_A_BATCH:
            yield np.concatenate(batch, axis=2)
            batch = []
    if batch:
        yield np.concatenate(batch, axis=2)


def _pairs(
    layer: WeightedLayer, wanted: Observation, found: Observation
) -> Iterator[tuple[Array, Array]]:
    """Rounding may change which branch runs, or how often a loop does."""
    for key in layer.sources:
        if len(wanted.get(key, ())) == len(found.get(key, ())):
            yield from zip(wanted.get(key, ()), found.get(key, ()), strict=True)
