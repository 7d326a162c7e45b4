"""Reading constant weights that stay in their small form: float16, int8, or codes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, as_expr, const, select
from snugnet.ir.float16 import storable
from snugnet.ir.float_intrinsics import bits_of, from_bits
from snugnet.ir.types import FLOAT32, INT32, UINT16, UINT32
from snugnet.numerics.inline import inline_function
from snugnet.numerics.weight_codes import BlockScales, Codes, encode, pack_bits

LEAST_HALF = 2.0**-24


class StoredWeights(Protocol):
    def __getitem__(self, index: Sequence[Operand], /) -> Expr: ...


def store_weights(
    b: Builder, values: NDArray[Any], is_packed: bool, blocks: BlockScales | None = None
) -> StoredWeights:
    """Float16 values are read as float32."""
    if is_packed and (codes := encode(values, blocks)):
        return _Coded(b, codes, values.shape)
    return _Halves(b, values) if values.dtype == np.float16 else b.constant("weights", values)


def pack_nibbles(lower: NDArray[Any], upper: NDArray[Any]) -> NDArray[np.int8]:
    """Bytes of two signed int4 values each."""
    return np.asarray(upper << 4 | lower & 15).astype(np.int8)


def nibble_of(byte: Expr, is_upper: bool) -> Expr:
    """One of the values of `pack_nibbles`, as an int32."""
    return byte.cast(INT32) >> 4 if is_upper else (byte.cast(INT32) << 28) >> 28


class _Coded:
    def __init__(self, b: Builder, codes: Codes, shape: Shape) -> None:
        self._b, self._codes, self._shape, self._bits = b, codes, shape, codes.bits
        self._straddles = 8 % self._bits > 0
        packed = pack_bits(codes.indices.ravel(), self._bits, np.uint8)
        self._bytes = b.constant("weights", np.pad(packed, (0, int(self._straddles))))

        self._table = None if codes.is_range else b.constant("table", storable(codes.table))
        self._starts = None if codes.starts is None else b.constant("starts", codes.starts)
        self._scales = (
            None if codes.scales is None else b.constant("scales", storable(codes.scales))
        )

    def __getitem__(self, index: Sequence[Operand]) -> Expr:
        codes, first = self._codes, int(len(self._shape) > 1)
        row, position = as_expr(index[0] if first else 0), const(0)
        for at, extent in zip(index[first:], self._shape[first:], strict=True):
            position = position * extent + at

        block = (row, position / codes.block_size if codes.block_size else 0)
        entry = self._index(self._b.bind("at", row * codes.indices.shape[1] + position))
        if self._starts is not None:
            entry += self._starts[block].cast(INT32)
        if self._table is None:
            value = entry + int(codes.table[0])
        else:
            value = widen(self._table[entry]) if codes.table.dtype == "f2" else self._table[entry]
        return value if self._scales is None else value.cast(FLOAT32) * widen(self._scales[block])

    def _index(self, at: Expr) -> Expr:
        bit = self._b.bind("bit", at.cast(UINT32) * self._bits)
        byte = (bit >> 3).cast(INT32)
        string = self._bytes[byte].cast(UINT32)
        if self._straddles:
            string |= self._bytes[byte + 1].cast(UINT32) << 8
        return ((string >> (bit & 7)) & ((1 << self._bits) - 1)).cast(INT32)


class _Halves:
    def __init__(self, b: Builder, values: NDArray[Any]) -> None:
        self._bits = b.constant("weights", storable(values))

    def __getitem__(self, index: Sequence[Operand]) -> Expr:
        return widen_half(self._bits[index])


def widen(stored: Expr) -> Expr:
    """From a `storable` float or a byte to a float32."""
    return widen_half(stored) if stored.dtype == UINT16 else stored.cast(FLOAT32)


@inline_function("From the bits of a finite float16 to a float32.", bits=UINT16)
def widen_half(b: Builder, bits: Expr) -> Expr:
    """A normal number needs no float arithmetic, which some cores do in software."""
    size = b.bind("size", bits.cast(UINT32) & 0x7FFF)
    normal, subnormal = (size << 13) + ((127 - 15) << 23), bits_of(size.cast(FLOAT32) * LEAST_HALF)
    unsigned = b.bind("magnitude", select(size >= 1 << 10, normal, subnormal))
    return from_bits(unsigned | (bits.cast(UINT32) >> 15) << 31)


def halved(weights: Tensor) -> Tensor:
    """Constant float weights as float16, if that loses nothing, as when the file had float16."""
    assert weights.data is not None
    if weights.is_float:
        with np.errstate(over="ignore"):
            halves = weights.data.astype(np.float16)
        if np.array_equal(halves, weights.data) and np.isfinite(halves).all():
            return replace(weights, dtype=halves.dtype, data=halves)
    return weights
