"""Copy each pixel's patch into a panel, from which the GEMM reads it with aligned loads."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const, maximum, minimum, select
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, DType, Pointer
from snugnet.kernels.copying import WORD_BYTES
from snugnet.kernels.filters.patches import PatchGeometry
from snugnet.targets.xtensa.pie.assembler import HALF_BYTES, VECTOR_BYTES
from snugnet.targets.xtensa.pie.gemm.run_copy import RunCopy, run_copy
from snugnet.targets.xtensa.pie.gemm.vectors import vectors_for

_CYCLES_PER_EDGE_ROW, _CYCLES_PER_ELEMENT = 12, 4


@dataclass(frozen=True)
class PatchPanel(PatchGeometry):
    """The panel is [pixel, row of the filter, run, input]. Sizes count elements.

    A run is the taps that lie end to end in an input row. Its slot in the panel is rounded up, so
    that whole words or halves of vectors can be stored. What fills the slot meets weights of zero.
    """

    input_alignment: int = 1
    """In bytes, of every tap."""

    @property
    def runs(self) -> int:
        """In one row of the filter."""
        is_dense = self.columns.dilation == 1 and self.depth == self.input_channels
        return 1 if is_dense else self.columns.size

    @property
    def run(self) -> int:
        return self.columns.size // self.runs * self.depth

    @property
    def slot(self) -> int:
        size = self.run * self.dtype.bytes
        unit = HALF_BYTES if size > WORD_BYTES else 1 << (size - 1).bit_length()
        return (size + -size % unit) // self.dtype.bytes

    @property
    def length(self) -> int:
        """From a patch's first input to its last."""
        return (self.taps_y * self.runs - 1) * self.slot + self.run

    @property
    def pitch(self) -> int:
        return vectors_for(self.length * self.dtype.bytes) * VECTOR_BYTES // self.dtype.bytes

    @property
    def interior(self) -> range | None:
        """The output columns that meet no padding, unless all do."""
        if not self.columns.is_padded:
            return None
        if self.columns.stride:
            return self.columns.interior(self.input_width)
        is_inside = len(self.columns.inside(0, self.input_width)) == self.columns.size
        return None if is_inside else range(0)

    def spread(self, weights: NDArray[Any]) -> NDArray[Any]:
        """From [channel, row, column, input] to [channel, place in the panel]."""
        slots = np.pad(
            weights.reshape(len(weights), -1, self.run), ((0, 0), (0, 0), (0, self.slot - self.run))
        )
        return slots.reshape(len(weights), -1)[:, : self.length]

    def cycles(self, pixels: int, width: int) -> float:
        """For so many pixels of a row of `width`."""
        inside = 1.0 if self.interior is None else len(self.interior) / width
        at_edge = self.columns.size * self.tap_copy.cycles(1)
        if self.has_tiny_taps:
            at_edge = self.taps_y * (_CYCLES_PER_EDGE_ROW + _CYCLES_PER_ELEMENT * self.run)
        return self.runs * self.run_copy.cycles(pixels * inside) + pixels * (1 - inside) * at_edge

    @property
    def has_tiny_taps(self) -> bool:
        """Whether a pixel that meets padding is better copied element by element."""
        return self.runs == 1 and self.depth * self.dtype.bytes < HALF_BYTES

    @property
    def run_copy(self) -> RunCopy:
        return self._copy(self.run, self.slot, self.slot)

    @property
    def tap_copy(self) -> RunCopy:
        if self.run == self.depth:
            return self.run_copy
        return self._copy(self.depth, self.depth, math.gcd(self.depth, self.slot))

    def _copy(self, length: int, stored: int, grid: int) -> RunCopy:
        size, pitches = self.dtype.bytes, (self.input_pitch, self.runs * self.slot, self.pitch)
        alignments = self.input_alignment, math.gcd(grid * size, VECTOR_BYTES)
        return RunCopy(self.dtype, self.taps_y, length, stored, *pitches, *alignments)


@lru_cache(maxsize=256)
def im2col(panel: PatchPanel) -> Function:
    b, window, interior = Builder(), panel.columns, panel.interior
    size = f"{panel.taps_y}x{window.size}x{panel.depth}"

    with b.function("im2col", summary=f"Copy a {size} patch for each pixel into the panel."):
        patches = b.parameter("panel", Pointer(panel.dtype))
        rows = b.input("rows", Pointer(panel.dtype, readonly=True), (panel.taps_y,))
        offset, x, pixels = (b.parameter(name, INT32) for name in ("offset", "x", "pixels"))

        def patch_of(pixel: Expr) -> _Patch:
            start = offset + pixel * panel.input_pitch - window.before * panel.input_channels
            column = (x + pixel) * window.stride - window.before
            return _Patch(b, panel, patches.advanced(pixel * panel.pitch), rows, start, column)

        if interior is None:
            patch_of(const(0)).copy_runs(pixels)
        elif not interior:
            with b.serial("pixel", pixels) as pixel:
                patch_of(pixel).copy_with_padding()
        else:
            first = b.bind("first", minimum(maximum(interior.start - x, 0), pixels))
            inside = b.bind("inside", maximum(minimum(interior.stop - x, pixels) - first, 0))
            with b.when(inside > 0):
                patch_of(first).copy_runs(inside)

            b.comment("The pixels before and after those meet padding.")
            with b.serial("edge", pixels - inside) as edge:
                pixel = b.bind("pixel", select(edge < first, edge, edge + inside))
                patch_of(pixel).copy_with_padding()
    return b.result


@dataclass(frozen=True)
class _Patch:
    """One pixel's, at run time."""

    b: Builder
    panel: PatchPanel
    to: Expr
    rows: Buffer
    start: Expr
    """The elements from each of `rows` to the first tap, which may be padding."""
    column: Expr
    """The input column of that tap."""

    def copy_runs(self, pixels: Expr) -> None:
        """For this pixel and the next few."""
        with self.b.serial("run", self.panel.runs) as run:
            self._copy(self.panel.run_copy, run, pixels)

    def copy_with_padding(self) -> None:
        b, panel = self.b, self.panel
        if panel.has_tiny_taps:
            self._copy_elements()
            return

        if panel.run > panel.depth and panel.slot > panel.run:
            self._clear_ends_of_slots()
        with b.serial("tap", panel.columns.size) as tap:
            column = b.bind("column", self.column + tap * panel.columns.dilation)
            with b.when((column >= 0) & (column < panel.input_width)):
                self._copy(panel.tap_copy, tap, const(1))
            with b.otherwise():
                self._pad(panel.tap_copy, tap)

    def _clear_ends_of_slots(self) -> None:
        """Single taps leave a gap there. Memory checkers would object to its garbage times zero."""
        b, panel = self.b, self.panel
        length = panel.slot * panel.dtype.bytes // WORD_BYTES
        words = b.view("words", self.to, (panel.taps_y, length), INT32)
        with b.serial("y", panel.taps_y) as y:
            for word in range(panel.run * panel.dtype.bytes // WORD_BYTES, length):
                b.store(words, (y, word), 0)

    def _copy(self, copy: RunCopy, tap: Expr, pixels: Expr) -> None:
        start = self.start + tap * (self.panel.columns.dilation * self.panel.input_channels)
        to = self.to.advanced(tap * copy.stored)
        self.b.call(run_copy(copy), to, self.rows.data, start, pixels)

    def _pad(self, copy: RunCopy, tap: Expr) -> None:
        b = self.b
        unit = INT32 if copy.panel_alignment >= WORD_BYTES else copy.dtype
        value = _repeated(self.panel.padding, copy.dtype, unit)
        count = copy.stored * copy.dtype.bytes // unit.bytes
        with b.serial("y", copy.taps_y) as y:
            first = self.to.advanced(tap * copy.stored + y * copy.row_pitch)
            to = b.view("to", first, (count,), unit)
            with b.serial("i", count) as i:
                b.store(to, i, value)

    def _copy_elements(self) -> None:
        b, panel, taps = self.b, self.panel, self.panel.columns.size
        before = b.bind("before", minimum(maximum(-self.column, 0), taps) * panel.depth)
        stop = minimum(panel.input_width - self.column, taps) * panel.depth
        inside = b.bind("length", maximum(stop - before, 0))

        b.comment("Fill the patch with padding, and copy what is inside the rows over that.")
        words = b.view("words", self.to, (panel.pitch * panel.dtype.bytes // WORD_BYTES,), INT32)
        with b.serial("word", words.count) as word:
            b.store(words, word, _repeated(panel.padding, panel.dtype, INT32))
        with b.when(inside > 0), b.serial("y", panel.taps_y) as y:
            to = b.view("to", self.to.advanced(y * panel.slot + before), (inside,))
            source = b.view("source", self.rows[y].advanced(self.start + before), (inside,))
            with b.serial("i", inside) as i:
                b.store(to, i, source[i])


def _repeated(value: int, dtype: DType, unit: DType) -> int:
    return int(np.full(unit.bytes // dtype.bytes, value, str(dtype)).view(str(unit))[0])
