"""Each input times a vector of 16 channels' weights, into QACC.

A lane has 20 bits, which about 80 trained weights can fill. So the lanes are emptied after each
chunk of inputs, whose length the weights prove to be safe.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Expr
from snugnet.targets.xtensa.control import STACK
from snugnet.targets.xtensa.pie.assembler import VECTOR_BYTES, FusedLoad, PieRegister, Q
from snugnet.targets.xtensa.pie.gemm.sums import (
    BLOCK,
    SPARES,
    SUMS,
    WEIGHTS,
    BlockSums,
    SumRegisters,
    SumWriter,
    sums_after,
)
from snugnet.targets.xtensa.pie.gemm.vectors import InputLoader, unrolled_loop, vectors_for
from snugnet.targets.xtensa.pie.lanes import (
    IMAGE_BYTES,
    LANE_LIMIT,
    LANE_ORDER,
    UNPACKING_INSTRUCTIONS,
    unpack_lanes,
)
from snugnet.targets.xtensa.pie.requantize.requantizer import RawSums

_UNROLL = 2 * VECTOR_BYTES
_LONGEST_CHUNK = 512
_LARGEST_BYTE = 128
ANY_CHUNK = LANE_LIMIT // _LARGEST_BYTE**2 & ~1
"""Safe for any weights. It is even, so that the same one of `WEIGHTS` starts each chunk."""


def safe_chunk(weights: NDArray[np.int8]) -> int:
    """The most whole vectors of inputs in which no partial sum of [channel, input] fills a lane."""
    depth = weights.shape[1]
    starts = range(0, depth, VECTOR_BYTES)
    vectors = np.add.reduceat(np.abs(weights.astype(np.int64)), starts, axis=1)
    for length in range(min(len(starts), _LONGEST_CHUNK // VECTOR_BYTES), 1, -1):
        chunks = np.add.reduceat(vectors, range(0, len(starts), length), axis=1)
        if chunks.max() * _LARGEST_BYTE <= LANE_LIMIT:
            return length * VECTOR_BYTES
    return ANY_CHUNK


@dataclass(frozen=True)
class LaneSums(BlockSums):
    """The weights are [input, lane]."""

    @property
    def weight_bytes(self) -> int:
        return self.depth * BLOCK

    @property
    def instructions(self) -> float:
        emptying = UNPACKING_INSTRUCTIONS + self.early_chunks * (UNPACKING_INSTRUCTIONS + 17)
        return self.depth + vectors_for(self.depth) + emptying + 4

    def pack(self, matrix: NDArray[np.int8]) -> NDArray[np.int8]:
        filled = np.pad(matrix, ((0, BLOCK - self.channels), (0, 0)))
        return filled[LANE_ORDER].T.ravel()

    def place(self, channel: Expr, i: Expr) -> Expr:
        return i * BLOCK + lane_of(channel)

    def writer(self, inputs: InputLoader, registers: SumRegisters) -> SumWriter:
        return _LaneWriter(self, inputs, registers)


def lane_of(channel: Expr) -> Expr:
    """As `LANE_ORDER`."""
    return (channel & 3) * 4 + (channel >> 2)


class _LaneWriter(SumWriter):
    def __init__(self, shape: LaneSums, inputs: InputLoader, registers: SumRegisters) -> None:
        self._shape, self._inputs, self._registers = shape, inputs, registers
        self._asm = asm = inputs.asm
        (self._image,) = asm.take_each("a copy of QACC")
        asm.add(self._image, STACK, asm.slot("a copy of QACC", IMAGE_BYTES // 4, VECTOR_BYTES))

        if shape.early_chunks:
            (self._chunks,) = asm.take_each("chunks left")
            first = asm.slot("partial sums", BLOCK, VECTOR_BYTES)
            self._partial = {vector: first + n * VECTOR_BYTES for n, vector in enumerate(SUMS)}
            alignment = math.gcd(inputs.alignment, shape.chunk * inputs.plane.dtype.bytes)
            self._inputs = replace(inputs, alignment=alignment)

    def write(self, vectors: int, may_shift: bool) -> RawSums:
        asm, shape, cursor = self._asm, self._shape, self._registers.cursor
        asm.move(cursor, self._registers.weights)
        for vector in WEIGHTS:
            asm.load_vector(vector, cursor, VECTOR_BYTES)
        if shape.early_chunks:
            self._write_early_chunks(SUMS[:vectors])

        is_shifted = may_shift and not shape.early_chunks
        self._multiply(shape.last_chunk, is_shifted)
        if shape.early_chunks:
            self._add_partial(SUMS[:vectors])
        return sums_after(shape.last_chunk, vectors, is_shifted)

    def _write_early_chunks(self, sums: Sequence[PieRegister]) -> None:
        asm, shape = self._asm, self._shape
        if shape.early_chunks > 1:
            asm.clear(SPARES[0])
            for vector in sums:
                asm.store_vector_at(SPARES[0], STACK, self._partial[vector])

        with asm.times("chunk", shape.early_chunks, self._chunks):
            self._multiply(shape.chunk, to_top=False)
            asm.advance(self._inputs.address, -self._inputs.overshoot(shape.chunk))
            if shape.early_chunks > 1:
                self._add_partial(sums)
            for vector in sums:
                asm.store_vector_at(vector, STACK, self._partial[vector])

    def _multiply(self, length: int, to_top: bool) -> None:
        asm, registers = self._asm, self._registers
        asm.phase(f"Add {length} inputs times their weights to QACC", inputs=SUMS, weights=WEIGHTS)
        asm.clear_accumulator("qacc")
        for count, _ in unrolled_loop(asm, "inputs", length, _UNROLL, registers.counter):
            self._inputs.load(Q[: vectors_for(count)], count, SPARES)
            for i, weights in zip(range(count), cycle(WEIGHTS)):
                vector, lane = divmod(i, VECTOR_BYTES)
                asm.multiply_add_lane(
                    8, weights, Q[vector], lane, FusedLoad(weights, registers.cursor)
                )
        unpack_lanes(asm, self._image, SUMS, SPARES[0], to_top=to_top)

    def _add_partial(self, sums: Sequence[PieRegister]) -> None:
        self._asm.phase("Add the earlier chunks' sums")
        for first in range(0, len(sums), len(SPARES)):
            pairs = list(zip(sums[first:], SPARES, strict=False))
            for vector, partial in pairs:
                self._asm.load_vector_at(partial, STACK, self._partial[vector])
            for vector, partial in pairs:
                self._asm.lanewise("vadds", 32, vector, vector, partial)
