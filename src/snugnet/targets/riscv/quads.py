"""One pixel times a block of channels, whose inputs of zero cost a load and a branch.

A word holds four channels' weights for one input, each plus 128: a quad. Three accumulators take
its product as it is, that of its upper half, and that of its two odd bytes. They hold

    S0 + 2^8 S1 + 2^16 S2 + 2^24 S3,    S2 + 2^8 S3,    S1 + 2^16 S3,

modulo 2^32, from which four sums of 24 bits follow. Int16 inputs take an accumulator for each byte.

After a ReLU, an input less its zero point is an unsigned byte. Raised to the top of a word, it
takes the odd bytes where they lie: the upper word of that product is the third one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT8, INT32, UINT32, DType
from snugnet.targets.riscv.assembler import RiscvRegister, RiscvRoutine

QUAD, EXCESS = 4, 128
HEADROOM = 8
"""The top bits that a sum of int8 inputs must leave unused."""

_ACCUMULATORS = 12
_ODD_BYTES = 0x00FF00FF
_FACTORS = np.array([[1, 2**8, 2**16, 2**24], [0, 0, 1, 2**8], [0, 1, 0, 2**16]], np.int64)
"""What each of a quad's sums counts in each of its accumulators."""


@dataclass(frozen=True)
class QuadBlock:
    element: DType
    channels: int
    unroll: int = 1
    has_rest: bool = False
    """Whether a run of inputs may be empty, or no multiple of the unrolling."""
    is_unsigned: bool = False
    """Whether the inputs are int8 with a zero point of -128."""

    @staticmethod
    def most_channels(element: DType) -> int:
        return _ACCUMULATORS // QuadBlock(element, QUAD).accumulators * QUAD

    @property
    def quads(self) -> int:
        return -(-self.channels // QUAD)

    @property
    def accumulators(self) -> int:
        return self.quads * (len(_FACTORS) if self.element == INT8 else QUAD)

    def instructions(self, length: int, density: float) -> float:
        """About how many a run takes, if this share of its inputs is not zero."""
        products = 2 + self.quads * (10 if self.element == INT8 else 12)
        products -= self.is_unsigned * (self.quads - 1)
        return length * (2 + 3 / self.unroll + density * products)


def is_unsigned(element: DType, zero_point: int) -> bool:
    return element == INT8 and zero_point == -EXCESS


def pack_quads(weights: NDArray[np.int8]) -> NDArray[np.uint8]:
    """From one block's [channel, input] to [input, channel]."""
    padded = np.pad(weights.astype(np.int32), ((0, -len(weights) % QUAD), (0, 0)))
    return (padded.T + EXCESS).astype(np.uint8).ravel()


def combine_sums(sums: NDArray[Any]) -> NDArray[np.int32]:
    """From one block's sums to its accumulators."""
    quads = np.pad(sums, (0, -len(sums) % QUAD)).reshape(-1, QUAD)
    return np.asarray(quads @ _FACTORS.T).astype(np.int32).ravel()


def separate_sums(b: Builder, words: Sequence[Expr]) -> list[Expr]:
    """From a quad's accumulators to its sums."""
    whole, upper, odd = (word.cast(UINT32) for word in words)

    def narrowed(scaled: Expr) -> Expr:
        return b.bind("sum", (scaled.cast(INT32) >> HEADROOM).cast(UINT32))

    lower = b.bind("lower", whole - (upper << 16))
    first = narrowed((lower - (odd << 8)) << HEADROOM)
    second = narrowed(lower - first)
    third = narrowed((upper << HEADROOM) - (odd - second))
    return [first, second, third, narrowed(upper - third)]


class QuadAssembly:
    """The part of a routine that sums a block. The caller starts the `totals`."""

    def __init__(
        self,
        asm: RiscvRoutine,
        block: QuadBlock,
        free: Sequence[RiscvRegister],
        zero_point: RiscvRegister,
    ) -> None:
        """`free` are three registers that compress well, whose values are no longer needed."""
        self._asm, self._block, self._zero_point = asm, block, zero_point
        self.weights, self._word, self._mask, *others = *free, *asm.take("", 10 - len(free))
        self.inputs, self._end, self._sum, self._half, self._product, *self._values = others
        self.totals = asm.take("accumulators", block.accumulators)
        self.idle = [self._word, self._mask, self._end, self._sum, *self._values]
        """These are free once the excess is gone, as are the two pointers."""

    def start(self) -> None:
        self._asm.phase(
            "Accumulate the products of the inputs that are not zero",
            weight_pointer=self.weights,
            input_pointer=self.inputs,
            end_of_inputs=self._end,
            inputs=self._values,
            sum_of_inputs=self._sum,
            weights_and_products=(self._word, self._half, self._product),
            mask_of_two_bytes=self._mask,
        )
        self._asm.set(self._sum, 0)
        if self._block.element == INT8:
            self._asm.set(self._mask, _ODD_BYTES << 8 * self._block.is_unsigned)

    def add_run(self, length: RiscvRegister, load_length: Callable[[], object]) -> None:
        """Both pointers pass a run of so many bytes of inputs. The loops overwrite the length."""
        asm, block, inputs, end = self._asm, self._block, self.inputs, self._end
        if not block.has_rest:
            asm.add(end, inputs, length)
            self._loop(block.unroll, length)
            return

        for is_whole in asm.split_loop(inputs, end, length, block.unroll * block.element.bytes):
            self._loop(block.unroll if is_whole else 1, length)
            if is_whole and block.is_unsigned:
                load_length()

    def remove_excess(self, excess: RiscvRegister) -> None:
        asm, spare, total = self._asm, self._product, self._sum
        asm.phase("Take off what the weights' excess added")
        asm.multiply(total, total, excess)
        amounts = [total]
        if self._block.element == INT8:
            whole, upper, odd = amounts = [self._word, self._half, self._end]
            for amount, value, shift in ((upper, total, 8), (odd, total, 16), (whole, upper, 16)):
                asm.shift_left(spare, value, shift)
                asm.add(amount, value, spare)
        for number, accumulator in enumerate(self.totals):
            asm.subtract(accumulator, accumulator, amounts[number % len(amounts)])

    def sums(self) -> Iterator[RiscvRegister]:
        """Yield each channel's, shifted left by the headroom for int8. The caller may change it."""
        if self._block.element != INT8:
            yield from self.totals
            return

        asm, value, spare = self._asm, self._half, self._product
        for first in range(0, len(self.totals), len(_FACTORS)):
            whole, upper, odd = self.totals[first : first + len(_FACTORS)]
            asm.shift_left(spare, upper, 16)
            asm.subtract(whole, whole, spare)
            asm.shift_left(spare, odd, 8)
            asm.subtract(value, whole, spare)
            asm.shift_left(value, value, HEADROOM)
            asm.shift_right(spare, value, HEADROOM)
            asm.subtract(whole, whole, spare)
            yield value

            asm.shift_right(spare, whole, HEADROOM)
            asm.subtract(odd, odd, spare)
            yield whole

            asm.shift_left(value, upper, HEADROOM)
            asm.subtract(value, value, odd)
            asm.shift_right(spare, value, HEADROOM)
            asm.subtract(upper, upper, spare)
            yield value
            yield upper

    def _loop(self, count: int, raised: RiscvRegister) -> None:
        asm, size, pitch = self._asm, self._block.element.bytes, QUAD * self._block.quads
        item = f"{count} inputs" if count > 1 else "input"
        with asm.repeat_until_equal(item, self.inputs, self._end):
            for step in range(count):
                # Two loads together keep the branches from waiting for either.
                for ahead in range(step, min(step + 2, count)) if step % 2 == 0 else ():
                    asm.load(self._values[ahead % 2], self.inputs, ahead * size, size)

                value = self._values[step % 2]
                with asm.skip_if("eq", value, self._zero_point):
                    asm.subtract(value, value, self._zero_point)
                    asm.add(self._sum, self._sum, value)
                    self._add_products(value, raised, step * pitch)
            asm.add(self.inputs, self.inputs, count * size)
            asm.add(self.weights, self.weights, count * pitch)

    def _add_products(self, value: RiscvRegister, raised: RiscvRegister, start: int) -> None:
        asm, word, half, product = self._asm, self._word, self._half, self._product
        if self._block.element != INT8:
            for first in range(0, self._block.channels, 2):
                pair = list(zip((word, half), self.totals[first:], strict=False))
                for number, (weight, _) in enumerate(pair):
                    asm.load_unsigned(weight, self.weights, start + first + number, 1)
                for weight, _ in pair:
                    asm.multiply(weight, weight, value)
                for weight, total in pair:
                    asm.add(total, total, weight)
            return

        if self._block.is_unsigned:
            asm.shift_left(raised, value, 24)
        for quad in range(self._block.quads):
            asm.load(word, self.weights, start + QUAD * quad)
            asm.load_unsigned(half, self.weights, start + QUAD * quad + 2, 2)
            asm.multiply(product, word, value)
            if not self._block.is_unsigned:
                asm.shift_right(word, word, 8)
            asm.mask(word, word, self._mask)
            asm.multiply(half, half, value)
            if self._block.is_unsigned:
                asm.multiply_high_unsigned(word, word, raised)
            else:
                asm.multiply(word, word, value)
            totals = self.totals[len(_FACTORS) * quad :]
            for total, term in zip(totals, (product, half, word), strict=False):
                asm.add(total, total, term)
