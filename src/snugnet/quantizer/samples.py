"""The user's samples: checking them, and holding some aside."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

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
_MOST_RUNS = (200, 1000)
"""With large inputs or outputs, and with small ones."""
_MOST_VALUES = 1 << 25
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


def split_samples(
    graph: Graph, arrays: Sequence[ArrayLike], labels: ArrayLike | None
) -> tuple[Samples, Samples]:
    """Those to calibrate on, and those held aside. Shuffling keeps a sorted set from misleading."""
    samples = _checked(graph, arrays, labels)
    shuffled = np.random.default_rng(0).permutation(_distinct_runs(samples))
    order = np.arange(len(samples)) if graph.state else shuffled
    _note_raw_integers(graph.inputs, arrays)

    held = min(round(len(order) * _HELD_SHARE), _most_runs(graph))
    calibration = samples.picked(order[:-held][: _most_runs(graph)])
    for tensor, array in zip(graph.inputs, calibration.arrays, strict=True):
        if tensor.is_float and (array == array[0]).all():
            _note(
                f"the input {brief(tensor.name)} never changes, so other values of it will be "
                "clipped. If it is state, give --state."
            )
    return calibration, samples.picked(order[-held:])


def _checked(graph: Graph, arrays: Sequence[ArrayLike], labels: ArrayLike | None) -> Samples:
    if not graph.inputs:
        raise InputError("the model has no input, so there is nothing to calibrate it on.")
    with np.errstate(over="ignore"):
        runs = checked_runs(_Inputs(graph.inputs), arrays)
    if (count := len(runs[0])) < FEWEST_SAMPLES:
        raise _too_few(counted(count, "sample"))

    for number, (array, tensor) in enumerate(zip(runs, graph.inputs, strict=True)):
        for run, values in enumerate(array):
            if not np.isfinite(values).all():
                what = "NaN" if np.isnan(values).any() else "an infinity"
                raise InputError(
                    f"sample {run} of input {number} {brief(tensor.name)} holds {what}. "
                    "Give finite numbers."
                )

    classes = None if labels is None else checked_labels(labels, count, graph.outputs[0])
    return Samples(runs, classes)


def _distinct_runs(samples: Samples) -> Array:
    """A repeated sample could be both calibrated on and held aside, and flatter the report."""
    firsts: dict[tuple[bytes, ...], int] = {}
    for run in range(len(samples)):
        firsts.setdefault(tuple(sha256(x[run].tobytes()).digest() for x in samples.arrays), run)

    if len(firsts) == 1:
        raise InputError(
            f"the data is constant: all {len(samples):,} samples are the same, so they show no "
            "ranges. Give real inputs, as varied as those that the model will see."
        )
    if len(firsts) < FEWEST_SAMPLES:
        raise _too_few(f"only {len(firsts)} different samples")
    return np.array(list(firsts.values()))


def _most_runs(graph: Graph) -> int:
    """For each purpose. The inputs and outputs of all its runs are in memory at once."""
    values = sum(tensor.count for tensor in (*graph.inputs, *graph.outputs))
    return int(np.clip(_MOST_VALUES // max(values, 1), *_MOST_RUNS))


def _too_few(found: str) -> InputError:
    return InputError(
        f"the inputs hold {found}, which is too few to find ranges and to hold some aside. "
        f"Give at least {FEWEST_SAMPLES}, and better 200."
    )


def _note_raw_integers(tensors: Sequence[Tensor], arrays: Sequence[ArrayLike]) -> None:
    """Most networks expect their pixels or sound scaled, and the file does not say how."""
    for tensor, array in zip(tensors, map(np.asarray, arrays), strict=True):
        if tensor.is_float and array.dtype.kind in "iu" and array.size:
            _note(
                f"the samples of {brief(tensor.name)} are {array.dtype}, and are taken as they "
                f"are: {array.min()} to {array.max()}. If the model expects them scaled, scale "
                "them first."
            )


def _note(text: str) -> None:
    logging.getLogger("snugnet").warning("note: %s", text)
