"""Reading constant weights that stay in their small form: float16, bytes, or half bytes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, const, minimum
from snugnet.ir.types import FLOAT32, INT32

_HALF_FRACTION_BITS = 10


class StoredWeights(Protocol):
    def __getitem__(self, index: Sequence[Operand], /) -> Expr: ...


def store_weights(b: Builder, values: NDArray[Any], is_packed: bool) -> StoredWeights:
    """Float16 values are read as float32. Packed ones must lie between -8 and 7."""
    if is_packed:
        return _Nibbles(b, values)
    return _Halves(b, values) if values.dtype == np.float16 else b.constant("weights", values)


class _Nibbles:
    """Each is raised by 8, which spares extending its sign."""

    def __init__(self, b: Builder, values: NDArray[Any]) -> None:
        raised = np.pad(values.ravel() + 8, (0, values.size % 2)).astype(np.uint8)
        self._b, self._shape = b, values.shape
        self._bytes = b.constant("weights", raised[::2] | raised[1::2] << 4)

    def __getitem__(self, index: Sequence[Operand]) -> Expr:
        flat: Expr = const(0)
        for position, extent in zip(index, self._shape, strict=True):
            flat = flat * extent + position
        at = self._b.bind("nibble", flat)
        return ((self._bytes[at >> 1].cast(INT32) >> ((at & 1) << 2)) & 15) - 8


class _Halves:
    """C99 has no float16. A table gives the step for each sign and exponent."""

    def __init__(self, b: Builder, values: NDArray[Any]) -> None:
        exponents = np.maximum(np.arange(32), 1) - 15 - _HALF_FRACTION_BITS
        self._b, self._bits = b, b.constant("weights", values.view(np.uint16))
        self._steps = b.constant("steps", np.outer([1, -1], 2.0**exponents).astype("f4").ravel())

    def __getitem__(self, index: Sequence[Operand]) -> Expr:
        bits, one = self._b.bind("bits", self._bits[index].cast(INT32)), 1 << _HALF_FRACTION_BITS
        significand = (bits & (one - 1)) | minimum(bits & (31 * one), one)
        return significand.cast(FLOAT32) * self._steps[bits >> _HALF_FRACTION_BITS]


def halved(weights: Tensor) -> Tensor:
    """Constant float weights as float16, if that loses nothing: the file had them so."""
    assert weights.data is not None
    if weights.is_float:
        with np.errstate(over="ignore"):
            halves = weights.data.astype(np.float16)
        if np.array_equal(halves, weights.data) and np.isfinite(halves).all():
            return replace(weights, dtype=halves.dtype, data=halves)
    return weights
