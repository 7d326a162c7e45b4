"""Chooses int8, int16 or float for each activation, by what rounding it does to the outputs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from snugnet.quantizer.network import (
    Activation,
    Array,
    IntegerGrid,
    Key,
    PlannedWeights,
    QuantizationPlan,
    WeightedLayer,
)
from snugnet.quantizer.ranges import Grids
from snugnet.quantizer.simulation import Simulation

_SUFFERING = 0.1**2
"""A loss at which an activation, or all together, get more bits whatever they cost."""
_LEFT_IN_SMALL = 0.05**2
"""Of that loss. Large activations may keep the rest, since their int16 takes more RAM."""
_SUFFERING_IN_INT16 = 0.03**2
_NEGLIGIBLE = 0.005**2
_LEAST_SHARE = 0.05
_SHARE_FOR_WORK = 10
"""Otherwise its share of the loss must be so many times its share of the work."""
_MOST_TRIALS = 96


@dataclass(frozen=True)
class Widths:
    choices: Sequence[Mapping[Activation, IntegerGrid]]
    """The best first. The others have less int16, whose kernels and weights take flash."""
    losses: Mapping[Activation, Mapping[int, float]]
    """By bits, where they were tried."""


def choose_widths(simulation: Simulation, exact: QuantizationPlan, grids: Grids) -> Widths:
    usual = {activation: each[activation.widths[0]] for activation, each in grids.items()}
    narrow = [activation for activation, grid in usual.items() if grid.bits == 8]
    losses = {
        activation: {8: loss}
        for activation, loss in _losses(simulation, exact, narrow, usual).items()
    }

    needed = dict(usual)
    for activation in (each for each in narrow if losses[each][8] >= _SUFFERING):
        del needed[activation]
        if wide := grids[activation].get(16):
            losses[activation][16] = simulation.loss(replace(exact, grids={activation: wide}))
            if losses[activation][16] < _SUFFERING_IN_INT16:
                needed[activation] = wide

    rest = {each: losses[each][8] for each in narrow if losses[each][8] < _SUFFERING}
    widened = _worth_widening(rest, list(grids))
    widened += _relieving({x: loss for x, loss in rest.items() if x not in widened}, list(grids))
    best = needed | {each: grids[each][16] for each in widened}
    plain = {activation: usual[activation] for activation in needed}
    choices = [best, needed, plain]
    return Widths([each for at, each in enumerate(choices) if each not in choices[:at]], losses)


def _losses(
    simulation: Simulation,
    exact: QuantizationPlan,
    activations: Sequence[Activation],
    grids: Mapping[Activation, IntegerGrid],
) -> dict[Activation, float]:
    """Of very many, neighbours are tried together and share their loss, unless it is large."""
    corrected = _with_corrected_biases(simulation, exact, grids)
    size = -(-len(activations) // _MOST_TRIALS) or 1
    pending = [activations[at : at + size] for at in range(0, len(activations), size)][::-1]
    losses: dict[Activation, float] = {}
    while pending:
        simulation.progress(f"Trying int8 on tensor {len(losses) + 1} of {len(activations)}")
        some = pending.pop()
        plan = QuantizationPlan({each: grids[each] for each in some})
        readers = {x: own for x, own in corrected.items() if x.sources[0] in plan.grids_by_key}
        loss = simulation.loss(replace(plan, weights={**exact.weights, **readers}))
        if len(some) > 1 and loss >= _SUFFERING:
            pending += [some[len(some) // 2 :], some[: len(some) // 2]]
        else:
            losses |= dict.fromkeys(some, loss / len(some))
    return losses


def _with_corrected_biases(
    simulation: Simulation, exact: QuantizationPlan, grids: Mapping[Activation, IntegerGrid]
) -> dict[WeightedLayer, PlannedWeights]:
    """A layer's bias will absorb the mean error of its input, so a trial must not count that."""
    by_key = QuantizationPlan(grids).grids_by_key
    layers = [x for x in simulation.network.layers if x.bias is not None and len(x.sources) == 1]
    keys = list(dict.fromkeys(x.sources[0] for x in layers if x.sources[0] in by_key))
    sums: dict[Key, Array] = {}
    counts: Counter[Key] = Counter()
    for seen in simulation.observations(exact, keys, simulation.affordable_runs):
        for key in keys:
            for values in seen.get(key, ()):
                if key not in sums or sums[key].shape == values.shape:
                    sums[key] = sums.get(key, 0) + (values - by_key[key].rounded(values))
                    counts[key] += 1

    corrected = {}
    for layer in (each for each in layers if each.sources[0] in sums):
        own, (key,) = exact.weights_of(layer), layer.sources
        lost = own.real * layer.patches(sums[key] / counts[key]).mean(axis=1, keepdims=True)
        corrected[layer] = replace(own, bias=own.bias + lost.sum(axis=2))
    return corrected


def _worth_widening(
    losses: Mapping[Activation, float], everything: Sequence[Activation]
) -> list[Activation]:
    """Those that cause much of the loss, and take little of the time and the RAM."""
    total, work = sum(losses.values()), sum(each.work for each in everything)
    small = _small(everything)
    return [
        activation
        for activation, loss in losses.items()
        if total > _NEGLIGIBLE
        and 16 in activation.widths
        and activation in small
        and loss / total >= max(_LEAST_SHARE, _SHARE_FOR_WORK * activation.work / max(work, 1))
    ]


def _relieving(
    losses: Mapping[Activation, float], everything: Sequence[Activation]
) -> list[Activation]:
    """In a deep model, losses that are each small add up. Those that save most for their work."""
    if sum(losses.values()) < _SUFFERING:
        return []

    small, chosen = _small(everything), []
    for is_small, allowed in ((True, _LEFT_IN_SMALL), (False, _SUFFERING - _LEFT_IN_SMALL)):
        own = [each for each in losses if (each in small) == is_small and 16 in each.widths]
        own.sort(key=lambda each: losses[each] / max(each.work, 1))
        while sum(map(losses.__getitem__, own)) > allowed:
            chosen.append(own.pop())
    return chosen


def _small(activations: Sequence[Activation]) -> set[Activation]:
    """Those whose int16 and int8 copies together take no more RAM than the largest."""
    largest = max((each.elements for each in activations), default=0)
    return {each for each in activations if 3 * each.elements <= largest}
