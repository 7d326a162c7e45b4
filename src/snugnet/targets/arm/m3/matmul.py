"""Every output channel for a tile of up to three pixels, four channels at a time.

One load brings an input's four weights, each plus an excess that makes it unsigned. It is
multiplied as it is, and shifted right for each further channel, which is a cycle less than loading
that. An accumulator is then one channel's sum plus 256 times the next accumulator, or 16 times for
int4. Accumulators start from what cancels the excess.

A block's constants are its weights, and then each channel's bias and scaling.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, UINT8, UINT32
from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.support.text import counted
from snugnet.targets.arm.dsp.requantize import ChannelScaling
from snugnet.targets.arm.m3.lane_tile import BLOCK, LaneTile
from snugnet.targets.arm.m3.lanes import INPUT_OFFSET, unpacked
from snugnet.targets.arm.m3.matmul_assembly import LaneTileAssembly


def pack_blocks(
    tile: LaneTile,
    constants: IntegerFilter,
    weights: NDArray[Any],
    scaling: ChannelScaling,
    channels: slice,
) -> NDArray[np.int32]:
    rows = ((0, -tile.channels % BLOCK), (0, 0))
    weights = weights[channels].reshape(tile.channels, -1).astype(np.int64)
    blocks = (np.pad(weights, rows) + tile.excess).reshape(tile.blocks, BLOCK, -1)
    together = sum(blocks[:, lane] << (lane * tile.bits) for lane in range(BLOCK))
    stored = np.asarray(together).astype(f"<u{tile.weight_bytes}").view(np.uint8)
    stored = np.pad(stored, ((0, 0), (0, -stored.shape[1] % 4))).view("<i4")

    scaling = scaling.of(channels)
    bias = constants.folded_bias(INPUT_OFFSET * tile.is_packed)[channels]
    shifts = [scaling.left_shifts] * tile.has_own_left_shifts
    first = bias << (tile.requantizer.left_shift or 0)
    records = np.pad(np.column_stack([first, *shifts, *scaling.columns]), rows)
    return np.hstack([stored, records.reshape(tile.blocks, -1)]).astype(np.int32)


@lru_cache(maxsize=256)
def lane_multiplication(tile: LaneTile) -> Function:
    """The function `(output, panel, constants)`. The assembly keeps sums behind the inputs."""
    b, requantizer = Builder(), tile.requantizer
    summary = (
        f"GEMM: requantized outputs for {tile.channels} channels of "
        f"{counted(tile.pixels, 'pixel')}, from {tile.inputs} inputs each."
    )

    with b.function("matmul_tile", summary=summary, natives=[LaneTileAssembly(tile).native()]):
        length = (tile.pixels - 1) * tile.output_pitch + tile.channels
        output = b.output("output", requantizer.element, (length,))
        panel = b.output("panel", UINT32, (tile.panel_words,))
        block_words = tile.weight_words + BLOCK * tile.record_words
        constants = b.input("constants", INT32, (tile.blocks, block_words))

        with b.serial("channel", tile.channels) as channel:
            block, lane = channel >> 2, channel & (BLOCK - 1)
            weights = b.view("bytes", constants.address((block, 0)), [4 * tile.weight_words], UINT8)
            totals = [b.variable("total", 0, UINT32) for _ in range(tile.pixels)]
            with b.serial("i", tile.inputs) as i:
                at = b.bind("bit", (i * BLOCK + lane) * tile.bits)
                stored = (weights[at >> 3].cast(INT32) >> (at & 7)) & (2**tile.bits - 1)
                weight = b.bind("weight", stored - tile.excess)
                words = [panel[i * tile.input_words + word] for word in range(tile.input_words)]
                values = unpacked(words[0], tile.pixels) if tile.is_packed else words
                for total, value in zip(totals, values, strict=True):
                    b.assign(total, total.value + value * weight.cast(UINT32))

            record = lane * tile.record_words + tile.weight_words
            bias, *scaling = (constants[block, record + at] for at in range(tile.record_words))
            for pixel, total in enumerate(totals):
                value = (total.value << (requantizer.left_shift or 0)) + bias.cast(UINT32)
                if tile.has_own_left_shifts:
                    value <<= scaling[0].cast(UINT32)
                factors = scaling[tile.has_own_left_shifts :]
                result = requantizer.define(b, value.cast(INT32), factors)
                b.store(output, channel + pixel * tile.output_pitch, result)
    return b.result
