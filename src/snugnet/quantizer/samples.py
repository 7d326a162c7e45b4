"""The user's samples: checking them, and holding some aside."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from snugnet.checking.labels import checked_labels
from snugnet.graph.graph import Graph
from snugnet.graph.tensor import Tensor
from snugnet.quantizer.network import Array
from snugnet.runners.arrays import checked_runs
from snugnet.support.errors import InputError
from snugnet.support.text import brief, counted

FEWEST_SAMPLES = 20
_MOST_CALIBRATED, _MOST_HELD = 1000, 1000
_HELD_SHARE = 0.2


@dataclass(frozen=True)
class Samples:
    arrays: Sequence[Array]
    """One for each input, with a leading axis of runs."""
    labels: Array | None

    def __len__(self) -> int:
        return len(self.arrays[0])

    def picked(self, runs: Array) -> "Samples":
        labels = None if self.labels is None else self.labels[runs]
        return Samples([array[runs] for array in self.arrays], labels)


@dataclass(frozen=True)
class _Inputs:
    inputs: Sequence[Tensor]
    signal: None = None


def checked_samples(graph: Graph, arrays: Sequence[ArrayLike], labels: ArrayLike | None) -> Samples:
    if not graph.inputs:
        raise InputError("the model has no input, so there is nothing to calibrate it on.")
    with np.errstate(over="ignore"):
        runs = checked_runs(_Inputs(graph.inputs), arrays)
    if (count := len(runs[0])) < FEWEST_SAMPLES:
        raise InputError(
            f"the inputs hold {counted(count, 'sample')}, which is too few to find ranges and to "
            f"hold some aside. Give at least {FEWEST_SAMPLES}, and better 200."
        )

    for number, (array, tensor) in enumerate(zip(runs, graph.inputs, strict=True)):
        if len(faulty := np.flatnonzero(~np.isfinite(array.reshape(count, -1)).all(axis=1))):
            what = "NaN" if np.isnan(array[faulty[0]]).any() else "an infinity"
            raise InputError(
                f"sample {faulty[0]} of input {number} {brief(tensor.name)} holds {what}. "
                "Give finite numbers."
            )
    is_constant = [bool((array == array[0]).all()) for array in runs]
    if all(is_constant):
        raise InputError(
            f"the data is constant: all {count:,} samples are the same, so they show no ranges. "
            "Give real inputs, as varied as those that the model will see."
        )
    for tensor in compress(graph.inputs, is_constant):
        if tensor.is_float:
            logging.getLogger("snugnet").warning(
                "note: the input %s never changes, so other values of it will be clipped. "
                "If it is state, give --state.",
                brief(tensor.name),
            )

    classes = None if labels is None else checked_labels(labels, count, graph.outputs[0])
    return Samples(runs, classes)


def split_samples(samples: Samples, *, is_sequence: bool) -> tuple[Samples, Samples]:
    """Those to calibrate on, and those held aside. Shuffling keeps a sorted set from misleading."""
    count = len(samples)
    order = np.arange(count) if is_sequence else np.random.default_rng(0).permutation(count)
    held = min(round(count * _HELD_SHARE), _MOST_HELD)
    return samples.picked(order[:-held][:_MOST_CALIBRATED]), samples.picked(order[-held:])
