"""Add one int8 row into the sums of a dense layer, reading the row where it lies."""

from functools import lru_cache

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, UINT32
from snugnet.ops.accumulate import DotRows
from snugnet.targets.cortex_m.assembler import Routine
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.sums import start_sums

_QUAD = 4
_CHANNELS_AT_ONCE = 4
_UNROLL = 4
_CYCLES_PER_MULTIPLY = 1.4


def offer_dot_rows(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, DotRows) or not node.reads("int8"):
        return None
    channels, height, length = operator.weights.shape
    if length % _QUAD:
        return None

    def write(frame: RowFrame) -> None:
        # For each row, each block of channels holds a word of weights for each channel in turn.
        b, quads = frame.builder, operator.weights.reshape(channels, height, -1, _QUAD)
        blocks = np.split(quads, range(_CHANNELS_AT_ONCE, channels, _CHANNELS_AT_ONCE))
        packed = np.hstack([block.transpose(1, 2, 0, 3).reshape(height, -1) for block in blocks])
        weights, bias = b.constant("weights", packed, 4), b.constant("bias", operator.bias)
        first = start_sums(frame, lambda channel: bias[channel])

        full, rest = divmod(channels, _CHANNELS_AT_ONCE)
        with b.serial("row", frame.count) as row:
            for start, count, size in ((0, full, _CHANNELS_AT_ONCE), (channels - rest, 1, rest)):
                if count and size:
                    with b.serial("block", count) as block:
                        channel = block * size + start
                        b.call(
                            _adding(length, size),
                            frame.output.address((0, channel)),
                            frame.row_pointer(0, 0, row),
                            weights.address((first + row, channel * length)),
                        )

    return Kernel("dsp", write, lambda rows: rows * channels * length * _CYCLES_PER_MULTIPLY)


@lru_cache(maxsize=64)
def _adding(length: int, channels: int) -> Function:
    b, summary = Builder(), f"Add {length} products to each of {channels} sums."
    with b.function("add_products", summary=summary, natives=[_assemble(length, channels)]):
        sums = b.output("sums", INT32, (channels,))
        inputs = b.input("inputs", INT8, (length // _QUAD, _QUAD))
        weights = b.input("weights", INT8, (length // _QUAD, channels, _QUAD))
        with b.grid(quad=length // _QUAD, channel=channels, i=_QUAD) as (quad, channel, i):
            product = inputs[quad, i].cast(INT32) * weights[quad, channel, i].cast(INT32)
            b.store(sums, channel, sums[channel].cast(UINT32) + product.cast(UINT32))
    return b.result


def _assemble(length: int, channels: int) -> Native:
    asm = Routine(arguments=3)
    sums, inputs, weights = asm.arguments
    even, odd, counter = asm.take(3)
    spare, *words = asm.take(1 + min(channels, 2))
    totals = asm.take(channels)

    def add_quad() -> None:
        asm.load_next([odd], inputs)
        asm.widen_even_bytes(even, odd)
        asm.widen_odd_bytes(odd, odd)
        for channel, total in enumerate(totals):
            if channel % len(words) == 0:
                asm.load_next(words[: channels - channel], weights)
            asm.widen_even_bytes(spare, words[channel % len(words)])
            asm.multiply_pairs(total, even, spare, total)
            asm.widen_odd_bytes(spare, words[channel % len(words)])
            asm.multiply_pairs(total, odd, spare, total)

    asm.load_next(totals, sums)
    passes, rest = divmod(length // _QUAD, _UNROLL)
    if passes:
        with asm.repeat(passes, counter):
            for _ in range(_UNROLL):
                add_quad()
    for _ in range(rest):
        add_quad()
    asm.add(sums, sums, -4 * channels)
    asm.store_next(totals, sums)
    return asm.finish()
