"""How close two results must be."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FLOAT_NOISE = 2e-7
"""A framework's own sigmoid is no closer than this to the true one, however small it is."""


@dataclass(frozen=True)
class Agreement:
    share: float
    """Of a float output's largest magnitude."""
    steps: int = 0
    """By which an integer may differ."""
    strays: float = 0
    """The part of the values that may differ by more, as where an arg-max flips."""

    def allowed(self, expected: NDArray[Any]) -> float:
        if expected.dtype.kind != "f":
            return self.steps
        finite = np.abs(expected[np.isfinite(expected)])
        return self.share * float(finite.max(initial=0)) + _FLOAT_NOISE

    def compare(self, actual: NDArray[Any], expected: NDArray[Any]) -> dict[str, Any]:
        """Both have a leading axis of runs."""
        if actual.size != expected.size:
            return {"agrees": False, "largest_error": None, "allowed": 0, "first_run": 0}

        ours, theirs = (
            array.reshape(len(actual), -1).astype(float) for array in (actual, expected)
        )
        with np.errstate(invalid="ignore"):
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            errors = np.where(
                is_same, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.finfo(float).max)
            )

        allowed = self.allowed(expected)
        wrong = np.flatnonzero((errors > allowed).sum(axis=1) > self.strays * errors.shape[1])
        return {
            "agrees": not len(wrong),
            "largest_error": float(errors.max(initial=0)),
            "allowed": allowed,
            "first_run": int(wrong[0]) if len(wrong) else None,
        }
