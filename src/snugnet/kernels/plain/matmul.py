"""A GEMM with a tile of accumulators that a 32-bit core keeps in registers.

Depth and channels are parameters, so that a few functions serve all the layers of a model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, minimum
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, INT64, Pointer
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.matvec import in_blocks
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.plain.arithmetic import Form, form_of
from snugnet.numerics.stored_weights import nibble_of, pack_nibbles

_MOST_CHANNELS = 4
_UNROLL = 4
"""For a lone pixel, whose loop would otherwise spend a fifth of its time on counting."""
_CYCLES_PER_PASS, _CYCLES_PER_BLOCK = 3, 25


class PlainMatmul(GemmMicroKernel):
    name, most_pixels = "tiled", 4

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._form = form_of(problem)
        self._blocks = -(-problem.group_channels // _MOST_CHANNELS)
        self._block = -(-problem.group_channels // self._blocks)
        if self._form.record_type == INT64:
            self.most_pixels = 1  # Each accumulator takes two registers.
        self._is_packed = problem.filter.has_nibbles
        if self._is_packed and self._block % 2:
            self._block = 2
            self._blocks = -(-problem.group_channels // self._block)

    @property
    def reads_in_place(self) -> bool:
        """Float sums leave the integer registers free, for a pointer to each pixel."""
        is_float = self.problem.filter.is_float
        return self.problem.has_contiguous_patches if is_float else super().reads_in_place

    @cached_property
    def _all_groups(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return self._form.pack(self.problem.filter)

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        """The sums of the channels that the last block lacks are computed, and dropped.

        They read the weights that follow. Int4 fills the block with zeros, to keep bytes whole.
        """
        weights, records = self._all_groups
        if self.problem.is_expanded:
            weights = (self.weights + np.int32(self._form.weight_zero_point)).astype(weights.dtype)
        matrix = weights[channels].reshape(self.problem.group_channels, -1)
        missing = -len(matrix) % self._block
        filling = ((0, missing), (0, 0))
        if self._is_packed:
            nibbles = in_blocks(np.pad(matrix, filling), self._block)
            blocks = pack_nibbles(nibbles[0::2], nibbles[1::2])
        else:
            blocks = np.pad(in_blocks(matrix, self._block), (0, missing))
        return {"weights": blocks, "channel_records": np.pad(records[channels], filling)}

    def multiply_cycles(self, pixels: int) -> float:
        tile = self._tile(pixels)
        per_input = (2 * pixels + 1) * tile.channels + pixels + _CYCLES_PER_PASS / tile.unroll
        finishing = pixels * tile.channels * self._form.cycles_to_finish
        return self._blocks * (self.problem.patch * per_input + finishing + _CYCLES_PER_BLOCK)

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        problem, tile = self.problem, self._tile(pixels)
        sizes = (problem.patch // tile.unroll, problem.group_channels, problem.channels)
        scaling = self._form.arguments(problem.filter)
        pitch = [problem.pitch] if tile.has_pixels_apart else []
        b.call(_gemm(tile), output, panel, *packed, *sizes, *pitch, *scaling)

    def _tile(self, pixels: int) -> "_GemmTile":
        is_unrolled = pixels == 1 and self.problem.patch % _UNROLL == 0
        is_ragged = self.problem.group_channels % self._block > 0
        unroll = _UNROLL if is_unrolled else 1
        flags = is_ragged, self._is_packed, pixels > 1 and self.reads_in_place
        return _GemmTile(self._form, pixels, self._block, unroll, *flags)


class LeanPlainMatmul(PlainMatmul):
    """One pixel at a time, for a quarter of the scratch or none."""

    name, most_pixels = "tiled-lean", 1


@dataclass(frozen=True)
class _GemmTile:
    form: Form
    pixels: int
    channels: int
    unroll: int
    is_ragged: bool
    """The last block has fewer channels."""
    is_packed: bool
    """Each byte holds the int4 weights of two neighbouring channels."""
    has_pixels_apart: bool
    """The panel is the input itself, as [pixel, input]."""


@cache
def _gemm(tile: _GemmTile) -> Function:
    b, form, pixels, width = Builder(), tile.form, tile.pixels, tile.channels
    summary = f"Multiply a panel by the weights, in tiles of {pixels}x{width} pixels by channels."
    is_packed, stored_width = tile.is_packed, width // 2 if tile.is_packed else width

    def add_products(sums: list[list[Buffer]], inputs: list[Expr], taps: Buffer) -> None:
        values = [b.bind(f"x_{pixel}", form.operand(x)) for pixel, x in enumerate(inputs)]
        for lane, totals in enumerate(sums):
            stored = nibble_of(taps[lane // 2], lane % 2 > 0) if is_packed else taps[lane]
            weight = b.bind(f"weight_{lane}", form.weight(stored))
            for total, value in zip(totals, values, strict=True):
                b.assign(total, total.value + form.product(value, weight))

    with b.function(f"gemm_{pixels}x{width}", summary=summary):
        output = b.parameter("output", Pointer(form.result_type))
        panel = b.parameter("panel", Pointer(form.element, readonly=True))
        weights = b.parameter("weights", Pointer(form.weight_type, readonly=True))
        records = b.parameter("records", Pointer(form.record_type, readonly=True))
        steps, channels, pitch = (b.parameter(n, INT32) for n in ("steps", "channels", "pitch"))
        apart = b.parameter("input_pitch", INT32) if tile.has_pixels_apart else None
        finisher = form.finisher(b)

        with b.serial("block", (channels + (width - 1)) / width) as block:
            first, length = b.bind("first", block * width), form.record_length
            record = [
                b.view(f"record_{lane}", records.advanced((first + lane) * length), (length,))
                for lane in range(width)
            ]
            sums = [
                [b.variable(f"sum_{pixel}_{lane}", form.initial(own)) for pixel in range(pixels)]
                for lane, own in enumerate(record)
            ]

            stride: Operand = stored_width
            if tile.is_ragged and not is_packed:
                stride = b.bind("stride", minimum(channels - first, width))

            with b.serial("step", steps) as step:
                start = block * steps * stored_width + step * stride
                taps = [
                    b.view(
                        "taps", weights.advanced(start * tile.unroll + i * stride), (stored_width,)
                    )
                    for i in range(tile.unroll)
                ]
                if apart is None:
                    start = panel.advanced(step * (tile.unroll * pixels))
                    inputs = b.view("inputs", start, (tile.unroll, pixels))
                    lines = [[inputs[i, n] for n in range(pixels)] for i in range(tile.unroll)]
                else:
                    inputs = b.view("inputs", panel, ((pixels - 1) * apart + steps,))
                    lines = [[inputs[apart * n + step] for n in range(pixels)]]
                for line, its_taps in zip(lines, taps, strict=True):
                    with b.scope():
                        add_products(sums, line, its_taps)

            results = [
                b.view(f"results_{pixel}", output.advanced(pitch * pixel + first), (width,))
                for pixel in range(pixels)
            ]
            for lane, totals in enumerate(sums):
                with b.when(first + lane < channels) if tile.is_ragged and lane else b.scope():
                    finish = finisher(record[lane])
                    for result, total in zip(results, totals, strict=True):
                        b.store(result, lane, finish(total.value))
    return b.result
