"""Int8 convolution that skips inputs of zero. After a ReLU, about half of them are.

It reads the rows in place, and takes no scratch. A block of channels goes through all pixels of a
row before the next one does, so its weights stay in the cache of a chip's flash.

A block's constants are its accumulators' first values, each channel's scale, and the weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, UINT8, UINT32, Pointer
from snugnet.kernels.filters.grouped import GroupedMicroKernel
from snugnet.kernels.filters.micro_kernel import TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import TileRun, full_and_rest, pixel_runs
from snugnet.support.text import counted
from snugnet.targets.riscv.assembler import STACK, RiscvRegister, RiscvRoutine
from snugnet.targets.riscv.matvec import shared_excess
from snugnet.targets.riscv.quads import (
    HEADROOM,
    QUAD,
    QuadAssembly,
    QuadBlock,
    combine_sums,
    is_unsigned,
    pack_quads,
    separate_sums,
)
from snugnet.targets.riscv.requantize import RiscvRequantizer, ScaleRegisters, channel_scales

_LEAST_TILE = 8
"""Narrower rows share a call, where the problem is flat."""
_UNROLL, _MOST_EDGES = 8, 64
_INSTRUCTIONS_PER_CALL, _INSTRUCTIONS_PER_PIXEL, _INSTRUCTIONS_PER_ROW = 60, 30, 8
_INSTRUCTIONS_PER_RESULT = 6.5


class _Plan(IntEnum):
    """The words that describe a run of pixels which meet the same padding. Most count bytes."""

    FIRST_INPUT = 0
    FIRST_WEIGHT = 1
    LENGTH = 2
    """The inputs that each row of the filter meets."""
    WEIGHT_GAP = 3
    """The weights between one row's last and the next one's first, which meet padding."""
    TABLE_BYTES = 4
    INPUT_PITCH = 5
    FIRST_OUTPUT = 6
    OUTPUT_PITCH = 7
    OUTPUT_END = 8
    ZERO_POINT = 9
    EXCESS = 10


@dataclass(frozen=True)
class _SparseBlock:
    quads: QuadBlock
    requantizer: RiscvRequantizer

    @property
    def scales_at(self) -> int:
        return 4 * self.quads.accumulators

    @property
    def scale_bytes(self) -> int:
        return 4 * self.requantizer.scale_words

    @property
    def weights_at(self) -> int:
        return self.scales_at + self.scale_bytes * self.quads.channels

    @property
    def weight_pitch(self) -> int:
        return QUAD * self.quads.quads


class SparseMatmul(GroupedMicroKernel):
    name, unrolls_edges, may_overtake = "rv32-sparse", False, True

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._constants = problem.require_bytes(INT8)
        problem.require_unpacked_weights()
        problem.require_no_dilation()
        is_ungrouped = problem.depth == problem.input_channels
        require(is_ungrouped or problem.columns.size == 1, "its groups lie among its columns")
        is_dense = problem.rows * problem.width == 1 and problem.has_contiguous_patches
        require(not is_dense, "the dense kernel takes less flash for one pixel")
        has_few_edges = problem.columns.size <= _MOST_EDGES or not problem.columns.is_padded
        require(has_few_edges, "its window meets the padding in too many ways")

        self._scales = channel_scales(self._constants, 1, HEADROOM)
        self._excess = shared_excess(self._constants)
        self.spans_rows = problem.width < _LEAST_TILE
        self.most_pixels = problem.width * (-(-_LEAST_TILE // problem.width) if self.is_flat else 1)

        self._runs = list(pixel_runs(problem.columns, problem.input_width))
        has_rest = any(length % _UNROLL or not length for length in map(self._length, self._runs))
        loop = _UNROLL // 2 if has_rest else _UNROLL, has_rest, is_unsigned(INT8, problem.padding)
        self._blocks = [
            (count, _SparseBlock(QuadBlock(INT8, size, *loop), self._scales.requantizer))
            for count, size in full_and_rest(problem.group_channels, QuadBlock.most_channels(INT8))
        ]

    def cycles(self, tile: TileRun) -> float:
        problem, total = self.problem, 0.0
        per_result = _INSTRUCTIONS_PER_RESULT + self._scales.requantizer.instructions
        for count, block in self._blocks:
            for run in self._runs:
                per_row = block.quads.instructions(self._length(run), problem.density)
                per_pixel = problem.taps_y * (per_row + _INSTRUCTIONS_PER_ROW)
                per_pixel += block.quads.channels * per_result + _INSTRUCTIONS_PER_PIXEL
                total += count * (self._pixels(run, tile) * per_pixel + _INSTRUCTIONS_PER_CALL)
        return problem.groups * total

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        """One array for the full blocks, and one for the rest."""
        arrays, first = {}, channels.start
        names = ("channel_blocks", "last_block")
        for name, (count, block) in zip(names, self._blocks, strict=False):
            width = block.quads.channels
            starts = range(first, first := first + count * width, width)
            arrays[name] = np.array([self._pack(slice(at, at + width)) for at in starts])
        return arrays

    def write_tile(self, tile: TileRun, site: TileSite) -> None:
        b, first = site.builder, 0
        with self.each_group(site) as (_, own, arrays):
            for (count, block), packed in zip(self._blocks, arrays, strict=True):
                plans = [self._plan(block, run, self._pixels(run, tile)) for run in self._runs]
                table = b.constant("pixel_runs", np.array(plans, np.int32))
                width = block.quads.channels
                words = (block.weights_at + self.problem.patch * block.weight_pitch) // 4

                with b.grid(block=count, run=len(plans)) as (number, run):
                    output = own.output.advanced(number * width + first)
                    constants = packed.advanced(number * words), table.address((run, 0))
                    b.call(_filtering(block), output, own.rows.data, own.offset, *constants)
                first += count * width

    def _pixels(self, run: TileRun, tile: TileRun) -> int:
        return tile.pixels if self.is_flat else run.repeats

    def _length(self, run: TileRun) -> int:
        return self.problem.depth * sum(x is not None for x in run.columns[0])

    def _plan(self, block: _SparseBlock, run: TileRun, pixels: int) -> list[int]:
        problem, length = self.problem, self._length(run)
        first_tap = next((tap for tap, x in enumerate(run.columns[0]) if x is not None), 0)
        plan = {
            _Plan.FIRST_INPUT: run.origin * problem.input_channels,
            _Plan.FIRST_WEIGHT: block.weights_at + first_tap * problem.depth * block.weight_pitch,
            _Plan.LENGTH: length,
            _Plan.WEIGHT_GAP: (problem.columns.size * problem.depth - length) * block.weight_pitch,
            _Plan.TABLE_BYTES: 4 * problem.taps_y,
            _Plan.INPUT_PITCH: problem.pitch,
            _Plan.FIRST_OUTPUT: run.first * problem.channels,
            _Plan.OUTPUT_PITCH: problem.channels,
            _Plan.OUTPUT_END: (run.first + pixels) * problem.channels,
            _Plan.ZERO_POINT: problem.padding,
            _Plan.EXCESS: self._excess,
        }
        return [plan[word] for word in _Plan]

    def _pack(self, channels: slice) -> NDArray[np.int32]:
        bias, weights = self._constants.bias[channels], self.weight_bytes[channels]
        parts = (
            combine_sums(bias).astype("<i4"),
            self._scales.words[channels].astype("<i4"),
            pack_quads(weights.reshape(len(bias), -1)),
        )
        return np.frombuffer(b"".join(part.tobytes() for part in parts), "<i4")


@lru_cache(maxsize=256)
def _filtering(block: _SparseBlock) -> Function:
    """The function `(output, rows, offset, constants, plan)`."""
    b, width = Builder(), block.quads.channels
    summary = f"Convolution: {counted(width, 'channel')} of a run of pixels, skipping zeros."

    with b.function("sparse_block", summary=summary, natives=[_assemble(block)]):
        output = b.parameter("output", Pointer(INT8))
        table = b.parameter("rows", Pointer(Pointer(INT8, readonly=True), readonly=True))
        offset = b.parameter("offset", INT32)
        constants = b.parameter("constants", Pointer(INT32, readonly=True))
        plan = b.input("plan", INT32, (len(_Plan),))
        at = {word: b.bind(word.name.lower(), plan[int(word)]) for word in _Plan}

        height, length = b.bind("height", at[_Plan.TABLE_BYTES] / 4), at[_Plan.LENGTH]
        row_bytes = b.bind("row_bytes", length * block.weight_pitch + at[_Plan.WEIGHT_GAP])
        rows = b.view("row_table", table, (height,))
        words = b.view("words", constants, (block.weights_at // 4,))
        stored = b.view("stored", constants, (block.weights_at + height * row_bytes,), UINT8)

        biases = b.local("biases", UINT32, (block.weight_pitch,))
        with b.serial("quad", block.quads.quads) as quad:
            for lane, bias in enumerate(separate_sums(b, [words[3 * quad + n] for n in range(3)])):
                b.store(biases, QUAD * quad + lane, bias)

        pixels = (at[_Plan.OUTPUT_END] - at[_Plan.FIRST_OUTPUT]) / at[_Plan.OUTPUT_PITCH]
        with b.grid(pixel=pixels, channel=width) as (pixel, channel):
            total = b.variable("total", biases[channel], UINT32)
            start = b.bind("start", offset + at[_Plan.FIRST_INPUT] + pixel * at[_Plan.INPUT_PITCH])
            with b.grid(tap_y=height, i=length) as (tap_y, i):
                value = b.view("input", rows[tap_y].advanced(start + i), (1,))[0].cast(INT32)
                tap = at[_Plan.FIRST_WEIGHT] + tap_y * row_bytes + i * block.weight_pitch
                weight = stored[tap + channel].cast(INT32) - at[_Plan.EXCESS]
                product = (value - at[_Plan.ZERO_POINT]) * weight
                b.assign(total, total.value + product.cast(UINT32))

            at_scale = block.scales_at // 4 + block.requantizer.scale_words * channel
            scale = block.requantizer.scale_at(b, words.address(at_scale))
            results = output.advanced(at[_Plan.FIRST_OUTPUT] + pixel * at[_Plan.OUTPUT_PITCH])
            result = block.requantizer.define(b, total.value, *scale)
            b.store(b.view("results", results, (width,)), channel, result)
    return b.result


def _assemble(block: _SparseBlock) -> Native:
    asm = RiscvRoutine()
    output, table, offset, constants, plan = asm.take_each(
        "output", "table of rows", "offset of the pixel", "constants", "plan"
    )
    row, length, zero_point = asm.take_each("row", "inputs in a row, or a raised one", "zero point")
    sums = QuadAssembly(asm, block.quads, (table, output, constants), zero_point)
    first, second, *_ = sums.idle[2:]

    def read(to: RiscvRegister, word: _Plan) -> RiscvRegister:
        asm.load(to, plan, 4 * word)
        return to

    def save_sum(base: RiscvRegister, word: _Plan, role: str) -> int:
        asm.add(first, base, read(first, word))
        return asm.save(first, role)

    table_slot, constants_slot = asm.save(table, "table of rows"), asm.save(constants, "constants")
    table_end_slot = save_sum(table, _Plan.TABLE_BYTES, "end of the table")
    weights_slot = save_sum(constants, _Plan.FIRST_WEIGHT, "first weight")
    output_slot = save_sum(output, _Plan.FIRST_OUTPUT, "output")
    output_end_slot = save_sum(output, _Plan.OUTPUT_END, "end of output")
    asm.add(offset, offset, read(first, _Plan.FIRST_INPUT))
    read(zero_point, _Plan.ZERO_POINT)

    output, constants, scale = sums.inputs, sums.weights, ScaleRegisters(*sums.idle[:5])
    asm.load(constants, STACK, constants_slot)
    with asm.repeat_until_equal("pixel", output, first):
        for number, total in enumerate(sums.totals):
            asm.load(total, constants, 4 * number)
        sums.start()
        asm.load(row, STACK, table_slot)
        asm.load(sums.weights, STACK, weights_slot)

        gap, table_end = sums.idle[-2:]
        with asm.repeat_until_equal("row of the filter", row, table_end):
            asm.load(sums.inputs, row)
            read(length, _Plan.LENGTH)
            asm.add(row, row, 4)
            asm.add(sums.inputs, sums.inputs, offset)
            sums.add_run(length, lambda: read(length, _Plan.LENGTH))
            read(gap, _Plan.WEIGHT_GAP)
            asm.load(table_end, STACK, table_end_slot)
            asm.add(sums.weights, sums.weights, gap)
        sums.remove_excess(read(gap, _Plan.EXCESS))

        asm.phase("Requantize and store", output=output, constants=constants, **vars(scale))
        asm.load(output, STACK, output_slot)
        asm.load(constants, STACK, constants_slot)
        block.requantizer.set_limits(asm, scale)
        for channel, value in zip(range(block.quads.channels), sums.sums(), strict=False):
            at = block.scales_at + block.scale_bytes * channel
            load_scale = partial(block.requantizer.load_scale, asm, scale, constants, at)
            block.requantizer.assemble(asm, value, scale, (output, channel), load_scale)

        read(first, _Plan.INPUT_PITCH)
        read(second, _Plan.OUTPUT_PITCH)
        asm.add(offset, offset, first)
        asm.load(first, STACK, output_end_slot)
        asm.add(output, output, second)
        asm.store(output, STACK, output_slot)
    return asm.finish()
