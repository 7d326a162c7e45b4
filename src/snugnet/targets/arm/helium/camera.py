"""Bilinear resizing of RGB565. A lane is an output pixel, and its halves are two neighbours.

Sums of 16 bits serve colours whose shares have few bits, as those from 240 pixels to 96 have.
"""

import numpy as np

from snugnet.ir import Buffer, Expr
from snugnet.ir.function import Native
from snugnet.ir.types import INT32
from snugnet.kernels.camera import PIXEL_BYTES, BlendMicroKernel, BlendProblem
from snugnet.kernels.kernel import require
from snugnet.ops.image.colours import LEVEL_COUNT, LUMA, Colour
from snugnet.targets.arm.assembler import address
from snugnet.targets.arm.helium.assembler import VECTOR_BYTES, Bits, Vector, VectorRoutine

_CYCLES_PER_VECTOR, _CYCLES_PER_CHANNEL = 60, 30
_LONGEST_ROW = 2**15


class HeliumBlend(BlendMicroKernel):
    """The rows' pointers advance evenly, which keeps the offsets of the gathers small."""

    name = "helium"

    def __init__(self, problem: BlendProblem) -> None:
        super().__init__(problem)
        self._is_grey = Colour.GREY in problem.colours
        require(not self._is_grey or len(set(problem.colours)) == 1, "it mixes grey and colours")
        longest = max(problem.row_bytes, problem.width * len(problem.colours))
        require(longest < _LONGEST_ROW, "its rows are too long")

        if self._is_grey or problem.bits > 8 or not self._lay_out(16):
            require(self._lay_out(32), "its columns are too uneven")
        cycles = _CYCLES_PER_VECTOR + _CYCLES_PER_CHANNEL * len(problem.colours)
        self.cycles_per_pixel = cycles / self._lanes

    def _lay_out(self, bits: Bits) -> bool:
        """Choose the width of a lane, and say whether the taps fit its halves."""
        problem, lefts, across = self.problem, self.problem.lefts, self.problem.across
        self._bits, self._lanes = bits, 8 * VECTOR_BYTES // bits
        self._stride = int(lefts[-1] - lefts[0]) * self._lanes // max(problem.width - 1, 1)
        offsets = lefts - np.arange(problem.width) // self._lanes * self._stride
        self._start = int(offsets.min())

        pairs = offsets[:, None] - self._start + [0, PIXEL_BYTES]
        taps = np.array([pairs, np.column_stack([across.whole - across.values, across.values])])
        self.taps = taps.astype(f"u{bits // 16}")
        return np.array_equal(self.taps, taps)

    def tap(self, taps: Buffer, x: Expr) -> tuple[Expr, Expr]:
        origin = x // self._lanes * self._stride + self._start
        return origin + taps[0, x, 0].cast(INT32), taps[1, x, 1].cast(INT32)

    def natives(self) -> list[Native]:
        problem, bits = self.problem, self._bits
        half: Bits = 8 if bits == 16 else 16
        asm = VectorRoutine(*problem.arguments)
        output, upper, lower, down, taps, *tables = asm.arguments
        pair = asm.take("", 2)
        x, spare = sorted(pair, key=lambda each: each.number % 2)  # VIDUP takes an even register.
        asm.name(pixels_done=x, temporary=spare)
        (shares,) = asm.take_each("shares across")
        up, rounding = asm.take_each("the upper row's share", "rounding")

        colours = list(dict.fromkeys(problem.colours))
        totals = dict(zip(colours, asm.take_vectors("sums", len(colours)), strict=True))
        red, green, blue = asm.take_vectors("red, green and blue", 3)
        (across,), (other,) = asm.take_vectors("shares across"), asm.take_vectors("temporary")
        levels = {Colour.RED: red, Colour.GREEN: green, Colour.BLUE: blue, Colour.GREY: red}

        def widen() -> None:
            """The high bytes are in `red`, and the low ones in `blue`. VSRI repeats top bits."""
            asm.instruction("vshl.i8", green, red, 5)
            asm.instruction("vsri.8", green, blue, 3)
            asm.instruction("vshl.i8", blue, blue, 3)
            for vector, width in ((red, 5), (green, 6), (blue, 5)):
                asm.instruction("vsri.8", vector, vector, width)
            if self._is_grey:
                for vector, factor in zip((red, green, blue), LUMA, strict=True):
                    asm.set(spare, factor)
                    asm.instruction("vmul.i16" if vector is red else "vmla.s16", red, vector, spare)
                asm.instruction("vrshr.u16", red, red, 8)

        def blend_across(pairs: Vector) -> None:
            asm.instruction(f"vmullb.u{half}", other, pairs, across)
            asm.instruction(f"vmullt.u{half}", pairs, pairs, across)
            asm.apply("add", pairs, pairs, other, bits)

        asm.add(shares, taps, self.taps[0].nbytes)
        asm.instruction("rsb", up, down, problem.down.whole)
        asm.set(rounding, problem.rounding - (0 if tables else LEVEL_COUNT // 2 << problem.bits))
        for row in (upper, lower):
            asm.add(row, row, self._start)
        asm.set(x, 0)
        asm.set(spare, problem.width)

        with asm.loop_over_lanes(spare, bits, f"{self._lanes} pixels"):
            asm.load_vector(across, shares, step=VECTOR_BYTES, bits=half)
            for row, share in ((upper, up), (lower, down)):
                asm.phase(f"The {'upper' if row is upper else 'lower'} row")
                asm.load_vector(other, taps, step=VECTOR_BYTES * (row is lower), bits=half)
                bytes_in_order = (blue, red) if problem.high_byte else (red, blue)
                for vector, step in zip(bytes_in_order, (1, self._stride - 1), strict=True):
                    asm.instruction(f"vldrb.u{half}", vector, address(row, other))
                    asm.add(row, row, step)
                widen()
                for colour, total in totals.items():
                    blend_across(levels[colour])
                    name = f"vmul.i{bits}" if row is upper else f"vmla.s{bits}"
                    asm.instruction(name, total, levels[colour], share)

            asm.phase("Round and store")
            for total in totals.values():
                asm.instruction(f"vshr.u{bits}", other, total, problem.bits + 7)
                asm.apply("add", total, total, other, bits)
                asm.apply("add", total, total, rounding, bits)
                asm.instruction(f"vshr.u{bits}", total, total, problem.bits)

            asm.instruction(f"vidup.u{bits}", other, x, 1)
            asm.set(spare, len(problem.colours))
            asm.instruction(f"vmul.i{bits}", other, other, spare)
            for channel, colour in enumerate(problem.colours):
                if tables:
                    asm.add(spare, tables[0], channel * LEVEL_COUNT)
                    asm.instruction(f"vldrb.u{bits}", red, address(spare, totals[colour]))
                asm.add(spare, output, channel)
                asm.scatter_bytes(red if tables else totals[colour], spare, other, bits)
        return [asm.finish()]
