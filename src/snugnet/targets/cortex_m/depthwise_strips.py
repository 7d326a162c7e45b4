"""Integer depthwise convolution, one channel and a strip of neighbouring pixels at a time.

Each input is loaded once for all the pixels that read it, and each weight once for the strip. A
narrow filter pairs an input with the one below it for SMLAD, and a wide one with the next along.

For each channel the constants hold its bias, its weights as int16 pairs, and its multiplier, addend
and shift. Weights and biases already carry the requantizer's left shift.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.expr import select
from snugnet.ir.function import Function
from snugnet.ir.types import INT16, INT32, UINT32, Pointer
from snugnet.ops.convolution import Convolution
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.cortex_m.requantize import ChannelScaling
from snugnet.targets.cortex_m.strip import Filter, Strip, StripAssembly
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.tiling import TileRun, tile_runs

_MOST_UNROLLED_PRODUCTS = 2400
"""Over all of a row's kinds of strip. Each takes about five bytes of code."""
_MOST_ROWS = 64
"""Each takes a word of stack."""


def by_strips(node: Node, operator: Convolution, scaling: ChannelScaling) -> Kernel | None:
    _, _, width, channels = node.inputs[0].shape
    constants, window, outputs = (
        operator.integer_filter(node),
        operator.columns,
        node.output.shape[3],
    )
    taps = Filter(operator.rows.size, window.size)
    runs = tile_runs(window, width, taps.longest_strip)
    products = taps.rows * taps.columns * sum(run.pixels for run in runs)
    if products > _MOST_UNROLLED_PRODUCTS or taps.rows > _MOST_ROWS:
        return None

    multiplier = outputs // channels

    def strip_of(run: TileRun) -> Strip:
        inside = [column for pixel in run.columns for column in pixel if column is not None]
        before = run.origin - window.taps(run.first)[0]
        return Strip(
            taps,
            replace(window, before=before, after=0),
            run.pixels,
            max(inside, default=-1) + 1,
            channels,
            multiplier,
            constants.input_zero_point if len(inside) < run.pixels * window.size else None,
            scaling.requantizer,
        )

    def write(frame: RowFrame) -> None:
        b, rows = frame.builder, frame.tap_table(0)
        words = _pack_constants(taps, constants, scaling).reshape(channels, multiplier, -1)
        packed = b.constant("constants", np.ascontiguousarray(words.swapaxes(0, 1)))

        with b.grid(row=frame.count, copy=multiplier) as (row, copy):
            for run in runs:
                with b.serial("strip", run.repeats) as repeat:
                    x = repeat * run.pixels + run.first
                    column = repeat * (run.pixels * window.stride) + run.origin
                    b.call(
                        _strip_function(strip_of(run)),
                        frame.output.address((row, x * outputs + copy)),
                        rows.data,
                        packed.address((copy, 0, 0)),
                        row * frame.row_pitch(0) + column * channels,
                    )

    per_row = multiplier * sum(run.repeats * strip_of(run).cycles for run in runs)
    return Kernel("dsp", write, lambda rows: rows * per_row)


def _pack_constants(
    taps: Filter, constants: IntegerFilter, scaling: ChannelScaling
) -> NDArray[np.int32]:
    weights = constants.weights[..., 0] << scaling.left_shifts[:, None, None]
    halves = np.zeros((len(weights), taps.words, 2), "<i2")
    for number, word in enumerate(word for band in taps.bands for word in band):
        for half, (row, column) in enumerate(word):
            halves[:, number, half] = weights[:, row, column]

    bias = constants.folded_bias() << scaling.left_shifts
    return np.column_stack([bias, halves.view("<i4")[..., 0], *scaling.columns]).astype(np.int32)


@lru_cache(maxsize=256)
def _strip_function(strip: Strip) -> Function:
    """The function `(output, rows, constants, offset)`, which reads each row from `offset`."""
    b, taps, window = Builder(), strip.taps, strip.window
    channels, requantizer = strip.channels, strip.requantizer
    summary = (
        f"{strip.pixels} pixels of a {taps.rows}x{taps.columns} filter on {channels} channels."
    )

    with b.function("filter_strip", summary=summary, natives=[StripAssembly(strip).native()]):
        element, length = requantizer.element, 1 + taps.words + requantizer.words
        output = b.output(
            "output", element, ((strip.pixels * channels - 1) * strip.multiplier + 1,)
        )
        rows = b.input("rows", Pointer(element, readonly=True), (taps.rows,))
        constants = b.input("constants", INT32, (channels, length))
        offset = b.parameter("offset", INT32)

        with b.grid(channel=channels, x=strip.pixels) as (channel, x):
            halves = b.view("halves", constants.address((channel, 1)), (2 * taps.words,), INT16)
            total = b.variable("total", constants[channel, 0], UINT32)

            with b.grid(tap_y=taps.rows, tap_x=taps.columns) as (tap_y, tap_x):
                row = b.view("row", rows[tap_y].advanced(offset), (strip.reach or 1, channels))
                column = b.bind(
                    "column", x * window.stride + tap_x * window.dilation - window.before
                )
                value = row[column, channel]
                if strip.padding is not None:
                    value = select((column >= 0) & (column < strip.reach), value, strip.padding)
                product = value.cast(INT32) * halves[taps.half_of(tap_y, tap_x)].cast(INT32)
                b.assign(total, total.value + product.cast(UINT32))

            scaling = [constants[channel, at] for at in range(1 + taps.words, length)]
            b.store(
                output,
                (x * channels + channel) * strip.multiplier,
                requantizer.define(b, total.value.cast(INT32), scaling),
            )
    return b.result
