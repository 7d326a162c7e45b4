"""The forms that a float filter's weights take in flash, and how plain C reads each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import select
from snugnet.ir.types import FLOAT32, INT8, INT32, UINT16
from snugnet.kernels.filters.matvec import MatvecProblem
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.numerics.stored_weights import nibble_of, pack_nibbles, widen_half


class FpuWeights(ABC):
    bits: int
    unit: int
    """The weights that are unpacked together."""
    step: float = 1.0
    """What a weight of one is unpacked as."""
    alignment: int = 4
    """Of a block's constants, in bytes."""

    def for_channels(self, channels: int) -> "FpuWeights":
        """The form for a block of so many channels. Zeros fill its last unit."""
        return self

    @abstractmethod
    def pack(self, weights: NDArray[Any]) -> bytes:
        """The weights are whole units."""

    @abstractmethod
    def read(self, b: Builder, first: Expr, count: int, at: Expr) -> Expr:
        """One of the `count` weights that start at `first`, as the loader unpacks it."""


@dataclass(frozen=True)
class Singles(FpuWeights):
    bits, unit = 32, 1

    def pack(self, weights: NDArray[Any]) -> bytes:
        return weights.astype("<f4").tobytes()

    def read(self, b: Builder, first: Expr, count: int, at: Expr) -> Expr:
        return b.view("weights", first, (count,), FLOAT32)[at]


@dataclass(frozen=True)
class Halves(FpuWeights):
    bits, unit = 16, 2

    def pack(self, weights: NDArray[Any]) -> bytes:
        return weights.astype("<f2").tobytes()

    def read(self, b: Builder, first: Expr, count: int, at: Expr) -> Expr:
        return widen_half(b.view("weights", first, (count,), UINT16)[at])


@dataclass(frozen=True)
class Fields(FpuWeights):
    """Any integers, as signed bytes or nibbles to which an offset is added."""

    bits: int
    offset: int
    unit: int

    def pack(self, weights: NDArray[Any]) -> bytes:
        fields = (weights.ravel().astype(np.int32) - self.offset).astype(np.int8)
        return bytes(fields if self.bits == 8 else pack_nibbles(fields[::2], fields[1::2]))

    def read(self, b: Builder, first: Expr, count: int, at: Expr) -> Expr:
        byte = b.view("weights", first, (count // self.unit,), INT8)[at / self.unit]
        field = byte.cast(INT32)
        if self.bits == 4:
            field = select((at & 1) > 0, nibble_of(byte, True), nibble_of(byte, False))
        return (field + self.offset).cast(FLOAT32)


BYTES = Fields(bits=8, offset=0, unit=1)


def weight_form(problem: FilterProblem) -> FpuWeights:
    problem.require_float_or_byte_weights()
    numbers, scales = problem.filter, problem.filter.weight_scales
    if scales is None:
        return Singles() if numbers.weights.dtype == np.float32 else Halves()

    least, greatest = int(numbers.unscaled_weights.min()), int(numbers.unscaled_weights.max())
    bits = 4 if numbers.has_nibbles else 8
    half = 1 << (bits - 1)
    return Fields(bits, min(least + half, 0) + max(greatest - half + 1, 0), 8 // bits)


def matvec_form(problem: MatvecProblem) -> FpuWeights:
    require(problem.dtype == FLOAT32, "its inputs are not float32")
    return {None: Singles(), "float16": Halves(), "int8": BYTES}[problem.compressed]
