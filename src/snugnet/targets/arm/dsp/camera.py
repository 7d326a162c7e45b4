"""Bilinear resizing of RGB565. A word holds two neighbours, which one SMLAD blends."""

import numpy as np

from snugnet.ir import Buffer, Expr
from snugnet.ir.function import Native
from snugnet.kernels.camera import BlendMicroKernel, BlendProblem
from snugnet.kernels.kernel import require
from snugnet.ops.image.colours import LEVEL_COUNT, RGB565_FIELDS, Colour
from snugnet.targets.arm.assembler import SP, Register, address
from snugnet.targets.arm.dsp.assembler import Thumb2Routine, for_any_alignment

_FEW_BITS = 12
"""Of both shares. Their product then fits a half, and one multiplication rounds."""
_CYCLES_PER_PIXEL, _CYCLES_PER_CHANNEL = 20, 11


class DspBlend(BlendMicroKernel):
    name = "dsp"

    def __init__(self, problem: BlendProblem) -> None:
        super().__init__(problem)
        require(Colour.GREY not in problem.colours, "tables give grey as fast")
        self.cycles_per_pixel = _CYCLES_PER_PIXEL + _CYCLES_PER_CHANNEL * len(problem.colours)

        right = problem.across.values
        pairs = problem.across.whole - right | right << 16
        self.taps = np.column_stack([problem.lefts, pairs]).astype(np.int32)

    def tap(self, taps: Buffer, x: Expr) -> tuple[Expr, Expr]:
        return taps[x, 0], taps[x, 1] >> 16

    def natives(self) -> list[Native]:
        return for_any_alignment(self._routine, is_aligned=False)

    def _routine(self, is_piecewise: bool) -> Native:
        problem, bits = self.problem, self.problem.bits
        asm = Thumb2Routine(*problem.arguments, is_piecewise=is_piecewise)
        output, upper, lower, down, taps, *tables = asm.arguments
        (base,) = tables or asm.take("what makes a level signed", 1)
        value, total, weights = asm.take_each("two levels", "offset, then sum", "shares across")
        has_few_bits = bits <= _FEW_BITS
        rounding, factor = asm.take_each("rounding", "scale" if has_few_bits else "share above")
        masks = dict(zip((5, 6), asm.take("masks of the top bits of halves", 2), strict=True))

        asm.add(value, taps, self.taps.nbytes)
        kept = {"upper row": upper, "lower row": lower, "down": down, "end of the taps": value}
        for role, register in kept.items():
            asm.store(register, SP, asm.slot(role))
        for width, mask in masks.items():
            asm.set(mask, (-1 << 16 - width & 0xFFFF) * 0x10001)
        asm.set(rounding, problem.rounding)
        if has_few_bits:
            # Its lower bit adds the one that the upper half of the levels needs.
            asm.set(factor, (1 << bits + 7) + 1 << 25 - 2 * bits)
        else:
            asm.instruction("rsb", factor, down, problem.down.whole)
        if not tables:
            asm.set(base, LEVEL_COUNT // 2)

        def widen(pixels: Register, colour: Colour) -> None:
            start, width = RGB565_FIELDS[colour]
            asm.instruction("and", value, masks[width], pixels, f"lsl #{16 - start - width}")
            asm.instruction("orr", value, value, value, f"lsr #{width}")
            asm.widen_odd_bytes(value, value, signed=False)

        def blend_at_once(colour: Colour) -> None:
            for pixels, shares, addend in ((upper, weights, rounding), (lower, down, total)):
                widen(pixels, colour)
                asm.multiply_pairs(total, value, shares, addend)
            asm.high_product(total, total, factor, base, rounded=False)

        def blend_across_first(colour: Colour) -> None:
            for pixels, share, addend in ((upper, factor, rounding), (lower, down, total)):
                widen(pixels, colour)
                asm.multiply_pairs(value, value, weights, None)
                asm.instruction("mla", total, value, share, addend)
            asm.add_shifted_right(total, total, total, bits + 7)
            asm.add_shifted_right(total, base, total, bits)

        with asm.repeat_while("ne", "pixel"):
            asm.load_first_slots(list(kept.values()))
            asm.load_next([total, weights], taps)
            asm.compare(taps, value)
            _load_pairs(asm, (upper, lower), total, value)
            for pixels in (upper, lower) if problem.high_byte == 0 else ():
                asm.instruction("rev16", pixels, pixels)

            if has_few_bits:
                asm.phase("Each corner's whole share fits a half")
                asm.multiply(down, down, weights)
                asm.instruction("rsb", weights, down, weights, f"lsl #{problem.down.bits}")

            for channel, colour in enumerate(problem.colours):
                asm.phase(colour.name.capitalize())
                (blend_at_once if has_few_bits else blend_across_first)(colour)
                if tables:
                    asm.instruction("ldrb", total, address(total, channel * LEVEL_COUNT))
                asm.store_next_narrow(total, output, 1)
        return asm.finish()


def _load_pairs(
    asm: Thumb2Routine, rows: tuple[Register, Register], offset: Register, spare: Register
) -> None:
    """Each row's address gives way to the word at the offset, which this may destroy."""
    if not asm.is_piecewise:
        for row in rows:
            asm.load_indexed(row, row, offset)
        return

    for row in rows:
        asm.add(row, row, offset)
    for row in rows:
        asm.move(spare, row)
        asm.load_packed(row, spare, 0, 1, offset)
