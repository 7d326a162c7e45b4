"""Integer layers on one pixel at a time, which skip its zeros.

A word holds four channels' weights for one input, each plus 128. It is multiplied as it is, and
shifted right by one, two and three bytes. Each accumulator is then one channel's sum plus 256 times
the next accumulator, so no weight is ever masked out. A word of int4 weights holds eight
channels, each plus 8, and is shifted by nibbles.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT16, INT32, UINT8, UINT32
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.matvec import (
    MatvecMicroKernel,
    MatvecProblem,
    in_blocks,
)
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import each_block
from snugnet.numerics.filter_arithmetic import per_channel, requantizer
from snugnet.targets.arm.assembler import SP
from snugnet.targets.arm.m0.assembler import LOW, Thumb1Routine

_QUAD, _BLOCK = 4, 8
_UNROLL = 8
_INSTRUCTIONS_PER_MULTIPLY, _INSTRUCTIONS_PER_INPUT, _INSTRUCTIONS_PER_RESULT = 3.5, 6, 70

_Assembler = Callable[[MatvecProblem, int], Native]


class ThumbDense(GemmMicroKernel):
    """It is requantized in C, so it takes whatever integer layer the tiles of pixels leave."""

    name = "thumb-dense"

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._constants = problem.require_bytes(INT8, INT16)
        self._bits = 4 if problem.filter.has_nibbles else 8

    @staticmethod
    def assemble(block: MatvecProblem, bits: int) -> Native:
        return _assemble(block, bits)

    def multiply_cycles(self, pixels: int) -> float:
        channels = self.problem.group_channels
        products = _instructions(channels, self.problem.patch, self.problem.density)
        return products + channels * _INSTRUCTIONS_PER_RESULT

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        matrix = self.weight_bytes[channels].reshape(self.problem.group_channels, -1)
        return {"weights": _pack(matrix, self._bits).view("<u4")}

    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        super().prepare(b, scratch_bytes)
        assert self._constants.weight_zero_points is not None
        excess = self._constants.weight_zero_points + _excess(self._bits)
        self._excess = per_channel(b, "excesses", excess)
        self._bias = b.constant("bias", self._constants.bias.astype(np.int32))
        self._finish = requantizer(b, self.problem.filter)

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        problem, (weights,) = self.problem, packed
        results = b.view("results", output, (problem.group_channels,))
        first = group * problem.group_channels

        def store(lane: Expr, products: Expr, inputs: Expr) -> None:
            channel = b.bind("channel", first + lane)
            excess = inputs * self._excess(channel).cast(UINT32)
            total = b.bind("total", products - excess + self._bias[channel].cast(UINT32))
            b.store(results, lane, self._finish(total, channel))

        sizes = (problem.group_channels, problem.patch)
        shape = MatvecProblem(problem.input_type, *sizes, problem.padding)
        _multiply(b, shape, self._bits, self.assemble, panel, weights, store)


class ThumbMatvec(MatvecMicroKernel):
    name = "thumb-dense"

    def __init__(self, problem: MatvecProblem) -> None:
        super().__init__(problem)
        require(problem.dtype.is_integer, "its inputs are not int8 or int16")
        self.input_offset = -problem.zero_point

    @staticmethod
    def assemble(block: MatvecProblem, bits: int) -> Native:
        return _assemble(block, bits)

    def pack(self, matrix: NDArray[Any]) -> NDArray[Any]:
        return _pack(matrix, 8)

    def cycles(self) -> float:
        return _instructions(self.problem.channels, self.problem.length)

    def accumulate(
        self, b: Builder, sums: Buffer, vector: Expr, packed: Expr, *, is_aligned: bool
    ) -> None:
        def add(channel: Expr, products: Expr, inputs: Expr) -> None:
            b.store(sums, channel, sums[channel].cast(UINT32) + products - inputs * _excess(8))

        _multiply(b, self.problem, 8, self.assemble, vector, packed, add)


def _instructions(channels: int, length: int, density: float = 1) -> float:
    padded = channels + -channels % _QUAD
    return length * (density * padded * _INSTRUCTIONS_PER_MULTIPLY + _INSTRUCTIONS_PER_INPUT)


def _excess(bits: int) -> int:
    """What makes weights of so many bits unsigned."""
    return 1 << (bits - 1)


def _pack(weights: NDArray[np.int8], bits: int) -> NDArray[np.uint8]:
    """From [channel, input] to blocks of [input, channel]. The last block may be a word wide."""
    padded = np.pad(weights.astype(np.int32), ((0, -len(weights) % (32 // bits)), (0, 0)))
    blocks = in_blocks(padded + _excess(bits), _BLOCK)
    return (blocks if bits == 8 else blocks[0::2] | blocks[1::2] << 4).astype(np.uint8)


def _multiply(
    b: Builder,
    shape: MatvecProblem,
    bits: int,
    assemble: _Assembler,
    inputs: Expr,
    weights: Expr,
    use: Callable[[Expr, Expr, Expr], None],
) -> None:
    """Pass each channel to `use`, with its sum of products and the sum of the inputs.

    Both are uint32. The inputs are less their zero point, and the weights include their excess.
    """
    length, zero_point = shape.length, shape.zero_point
    values = b.view("values", inputs, (length,))
    total = b.variable("sum_of_inputs", -zero_point * length % 2**32, UINT32)
    with b.serial("i", length) as i:
        b.assign(total, total.value + values[i].cast(INT32).cast(UINT32))

    padded = shape.channels + -shape.channels % (32 // bits)
    stored = b.view("packed", weights, (length * padded * bits // 8,), UINT8)
    sums = b.local("sums", UINT32, (_BLOCK,))
    for first, size in each_block(b, shape.channels, _BLOCK):
        block = MatvecProblem(shape.dtype, size + -size % (32 // bits), length, zero_point)
        start = stored.address((first if bits == 8 else first >> 1) * length)
        b.call(_summing(block, bits, assemble), sums.data, values.data, start)
        with b.serial("lane", size) as lane:
            use(first + lane, sums[lane], total.value)


@lru_cache(maxsize=64)
def _summing(block: MatvecProblem, bits: int, assemble: _Assembler) -> Function:
    """The function `(sums, inputs, weights)`."""
    b, length, channels = Builder(), block.length, block.channels
    summary = f"Matrix by vector: sum {length} products for each of {channels} channels."
    with b.function("sum_products", summary=summary, natives=[assemble(block, bits)]):
        sums = b.output("sums", UINT32, (channels,))
        inputs = b.input("inputs", block.dtype, (length,))
        weights = b.input("weights", UINT8, (length, channels * bits // 8))
        with b.serial("channel", channels) as channel:
            total = b.variable("total", 0, UINT32)
            with b.serial("i", length) as i:
                if bits == 8:
                    weight = weights[i, channel].cast(INT32)
                else:
                    weight = (weights[i, channel >> 1].cast(INT32) >> (channel & 1) * 4) & 15
                product = (inputs[i].cast(INT32) - block.zero_point) * weight
                b.assign(total, total.value + product.cast(UINT32))
            b.store(sums, channel, total.value)
    return b.result


def _assemble(block: MatvecProblem, bits: int) -> Native:
    asm, length, channels = Thumb1Routine(), block.length, block.channels
    per_word, pitch = 32 // bits, channels * bits // 8

    # An input lies at a distance from the weights, so one pointer serves for both.
    spare, distance, weights, value, word, *low = LOW
    totals = [*low, *asm.take("accumulators", channels - len(low))]
    asm.name(temporary=spare, distance_to_the_inputs=distance, weights=weights)
    asm.name(input=value, word_of_weights=word, accumulators=low)
    sums_slot = asm.save(spare, "sums")

    def add_products(count: int) -> None:
        for step in range(count):
            asm.load_signed(value, weights, distance, block.dtype.bytes)
            if block.zero_point:
                asm.advance(value, -block.zero_point, spare)
            else:
                asm.compare(value, 0)
            with asm.skip_if("eq"):
                for first in range(0, channels, per_word):
                    asm.load(word, weights, step * pitch + first)
                    for lane in reversed(range(per_word)):
                        shifted = spare if lane else word
                        if lane:
                            asm.shift_right(shifted, word, bits * lane, signed=False)
                        asm.multiply(shifted, value)
                        asm.add(totals[first + lane], shifted)
            advance = count * pitch if step == count - 1 else 0
            asm.add(weights, advance)
            asm.add(distance, block.dtype.bytes - advance)

    asm.set(spare, 0)
    for total in totals:
        asm.move(total, spare)
    asm.subtract(distance, weights)
    if length < 2 * _UNROLL:
        add_products(length)
    else:
        add_products(length % _UNROLL)
        asm.set(spare, length // _UNROLL * _UNROLL * pitch)
        asm.add(spare, weights)
        end_slot = asm.save(spare, "end of weights")
        with asm.repeat_until_equal(f"{_UNROLL} inputs"):
            add_products(_UNROLL)
            asm.load(spare, SP, end_slot)
            asm.compare(weights, spare)

    asm.phase("Take the next channel out of each accumulator, and store", sums=weights)
    asm.load(weights, SP, sums_slot)
    for channel, total in enumerate(totals):
        asm.move(value, total)
        if (channel + 1) % per_word:
            asm.move(spare, totals[channel + 1])
            asm.shift_left(spare, spare, bits)
            asm.subtract(value, spare)
        asm.store(value, weights, 4 * channel)
    return asm.finish()
