"""Dense layers, and whatever integer filter the others leave: a pixel at a time, skipping zeros."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT16, INT32, UINT8, DType, Pointer
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.matvec import MatvecProblem
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import Declined
from snugnet.kernels.tiling import each_block
from snugnet.numerics.filter_arithmetic import requantizer
from snugnet.targets.riscv.assembler import RiscvRoutine
from snugnet.targets.riscv.matvec import RiscvMatvec, shared_excess
from snugnet.targets.riscv.quads import HEADROOM, QUAD
from snugnet.targets.riscv.requantize import (
    ChannelScales,
    RiscvRequantizer,
    ScaleRegisters,
    channel_scales,
)

_INSTRUCTIONS_PER_RESULT, _INSTRUCTIONS_IN_C = 14, 30


class RiscvDense(GemmMicroKernel):
    """Scales that the short form of requantizing does not take are applied in C."""

    name = "rv32-dense"

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._constants = problem.require_bytes(INT8, INT16)
        problem.require_unpacked_weights()
        sizes = (problem.group_channels, problem.patch)
        shape = MatvecProblem(problem.input_type, *sizes, problem.padding)
        self._matvec = RiscvMatvec(shape, shared_excess(self._constants))
        self._scales = self._short_scales()

    def _short_scales(self) -> ChannelScales | None:
        # The same headroom lets layers share their routine, and leaves room for the shifts.
        for headroom in (HEADROOM, 0):
            with suppress(Declined):
                return channel_scales(self._constants, self.problem.output_type.bytes, headroom)
        return None

    def multiply_cycles(self, pixels: int) -> float:
        per_result = _INSTRUCTIONS_PER_RESULT if self._scales else _INSTRUCTIONS_IN_C
        products = self._matvec.cycles(self.problem.density)
        return products + self.problem.group_channels * per_result

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        matrix = self.weight_bytes[channels].reshape(self.problem.group_channels, -1)
        return {"weights": self._matvec.pack(matrix).view("<u4")}

    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        super().prepare(b, scratch_bytes)
        self._bias = b.constant("bias", self._constants.bias.astype(np.int32))
        if self._scales is None:
            self._finish = requantizer(b, self.problem.filter)
            return
        words = self._scales.words
        is_shared = bool(np.all(words == words[0]))
        self._scale_step = 0 if is_shared else words.shape[1]
        self._scale_words = b.constant("scales", words[0] if is_shared else words.ravel())

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        problem, channels = self.problem, self.problem.group_channels
        results = b.view("results", output, (channels,))
        weights = b.view("packed", packed[0], (channels + -channels % QUAD, problem.patch), UINT8)
        sums = b.local("sums", INT32, (self._matvec.block,))

        for first, width in each_block(b, channels, self._matvec.block):
            start = b.bind("start", group * channels + first)
            bias, own = self._bias.address(start), weights.address((first, 0))
            self._matvec.add_block(b, sums.data, bias, width, panel, own)
            self._store(b, b.view("block", results.address(first), (width,)), sums, start, width)

    def _store(self, b: Builder, results: Buffer, sums: Buffer, start: Expr, width: int) -> None:
        if self._scales is None:
            with b.serial("lane", width) as lane:
                b.store(results, lane, self._finish(sums[lane], start + lane))
            return
        routine = _requantizing(self._scales.requantizer, self.problem.output_type)
        scales = self._scale_words.address(start * self._scale_step)
        b.call(routine, results.data, sums.data, scales, width, self._scale_step)


@lru_cache(maxsize=64)
def _requantizing(form: RiscvRequantizer, element: DType) -> Function:
    """The function `(output, sums, scales, count, step)`. The step counts words of scales."""
    b, summary = Builder(), "Requantize sums, with a scale for each or one for all."
    with b.function("requantize_sums", summary=summary, natives=[_assemble(form)]):
        output = b.parameter("output", Pointer(element))
        first, scales = (b.parameter(n, Pointer(INT32, readonly=True)) for n in ("first", "scales"))
        count, step = b.parameter("count", INT32), b.parameter("step", INT32)
        sums, results = b.view("sums", first, (count,)), b.view("results", output, (count,))
        with b.serial("i", count) as i:
            scale = form.scale_at(b, scales.advanced(i * step))
            b.store(results, i, form.define(b, sums[i], *scale))
    return b.result


def _assemble(form: RiscvRequantizer) -> Native:
    asm = RiscvRoutine()
    output, sums, scales, end, step, value = asm.take_each(
        "output", "sums", "scales", "count, then end of sums", "step", "sum"
    )
    scale = ScaleRegisters(*asm.take("", 5))
    asm.name(**vars(scale))
    form.set_limits(asm, scale)
    asm.shift_left(step, step, 2)
    asm.shift_left(end, end, 2)
    asm.add(end, end, sums)

    def prepare() -> None:
        form.load_scale(asm, scale, scales, 0)
        asm.shift_left(value, value, form.headroom)

    with asm.repeat_until_equal("sum", sums, end):
        asm.load(value, sums)
        asm.add(sums, sums, 4)
        form.assemble(asm, value, scale, (output, 0), prepare)
        asm.add(output, output, form.size)
        asm.add(scales, scales, step)
    return asm.finish()
