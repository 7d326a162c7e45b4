"""Where TensorFlow Lite Micro's scaling steps, for proving cheaper formulas.

A scaling is a staircase. A formula that never falls, and that steps at the same sums, equals it.
"""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

LARGEST_SHIFT = 22
"""Up to this, the steps of an int8 result can be found in 64 bits."""


def least_sums(multipliers: Integers, shifts: Integers, results: Integers) -> Integers:
    """For each scaling and each result, the least sum that scales to it or to more."""
    right, left = np.maximum(shifts, 0)[:, None], np.maximum(-shifts, 0)[:, None]
    results = results.astype(np.int64)
    products = (results << right) - ((1 << right) >> 1) + ((results <= 0) & (right > 0))
    sums: Integers = -((2**30 - (products << 31)) // (multipliers[:, None] << left))
    return sums
