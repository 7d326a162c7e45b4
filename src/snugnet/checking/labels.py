"""Compare a model's first output with the classes that it should give."""

import logging
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.graph.tensor import Tensor
from snugnet.support.errors import InputError
from snugnet.support.text import brief, counted, suggestion


def checked_labels(labels: ArrayLike, runs: int, scores: Tensor) -> NDArray[np.int64]:
    """The labels are the numbers or names of classes, or one row of scores for each run."""
    remedy = "Give the number of a class for each."
    try:
        array = np.asarray(labels)
    except ValueError:
        raise InputError(f"the labels of the runs are ragged. {remedy}") from None

    found = f"the labels are {array.dtype}{list(array.shape)}"
    if array.dtype.kind in "OU" and scores.labels:  # pandas keeps text as objects.
        array = _numbered(array.astype(str), scores.labels)
    if array.dtype.kind not in "iufb":
        raise InputError(f"{found}, but the runs need numbers. {remedy}")
    if array.size == 0 or len(np.atleast_1d(array)) != runs:
        raise InputError(f"{found}, but the inputs hold {counted(runs, 'run')}. {remedy}")

    rows = array.reshape(runs, -1).astype(float)
    classes = rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0]
    if not np.all((classes == np.rint(classes)) & (np.abs(classes) < 2**31)):
        raise InputError(f"{found}, and not all are whole numbers. {remedy}")

    count = max(scores.count, 2)
    strays = int(np.sum((classes < 0) | (classes >= count)))
    if strays and not _is_a_class(scores):
        logging.getLogger("snugnet").warning(
            "note: the classes of output 0 are 0 to %d, so %s cannot be right.",
            *(count - 1, counted(strays, "label")),
        )
    return np.asarray(classes, np.int64)


def _numbered(texts: NDArray[np.str_], known: tuple[str, ...]) -> NDArray[np.int64]:
    if strays := set(texts.ravel().tolist()) - set(known):
        stray = min(strays)
        raise InputError(f"the model has no class {brief(stray)}. {suggestion(stray, known)}")
    return np.array([known.index(text) for text in texts.ravel()], np.int64).reshape(texts.shape)


def count_right(output: NDArray[Any], scores: Tensor, labels: NDArray[np.int64]) -> int:
    """The class is that of the highest score. A lone score is the probability of class 1."""
    rows = output.reshape(len(labels), -1)
    if scores.count > 1:
        classes = rows.argmax(axis=1)
    elif _is_a_class(scores):
        classes = rows[:, 0]
    elif scores.quantization is None:
        classes = rows[:, 0] >= 0.5
    else:
        classes = (rows[:, 0].astype(float) - scores.zero_point) * scores.scale >= 0.5
    return int(np.sum(classes == labels))


def _is_a_class(scores: Tensor) -> bool:
    """Whether the output is a class's number, as an arg-max gives it."""
    return scores.count == 1 and not scores.is_float and scores.quantization is None
