"""im2col: gather each pixel's patch into one run, unless it is one, and widen it into the panel."""

from functools import lru_cache

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const
from snugnet.ir.function import Function
from snugnet.ir.types import INT8, INT16, INT32, UINT32, Pointer
from snugnet.support.text import counted
from snugnet.targets.xtensa.scalar.im2col_assembly import Im2colAssembly
from snugnet.targets.xtensa.scalar.panel import MacCoding
from snugnet.targets.xtensa.scalar.patches import MacPatches


@lru_cache(maxsize=256)
def im2col(patches: MacPatches) -> Function:
    """The function `(panel, rows, offset, column)`, or `(panel, row, column)` for a single row.

    It takes the column of the first pixel's first tap only if the window is padded. The offset, or
    the row's pointer, is that of the first pixel's column times the stride.
    """
    b, panel, window = Builder(), patches.panel, patches.columns
    element, shape = panel.coding.element, f"{patches.taps_y}x{window.size}x{patches.depth}"
    summary = f"im2col: widen a patch of {shape} for {counted(panel.pixels, 'pixel')}."

    with b.function("im2col", summary=summary, natives=[Im2colAssembly(patches).native()]):
        words = b.output("panel", INT32, (patches.words,))
        source = Pointer(element, readonly=True)
        if patches.taps_y == 1:
            row, rows = b.parameter("row", source), None
        else:
            rows, offset = b.input("rows", source, (patches.taps_y,)), b.parameter("offset", INT32)
        first_column = b.parameter("column", INT32) if window.is_padded else const(0)

        with b.serial("pixel", panel.pixels) as pixel:
            length = panel.patch_bytes // element.bytes
            if patches.is_one_run:
                patch = b.view("patch", row.advanced(pixel * patches.pitch), (length,))
            else:
                patch = b.view("patch", words.address(panel.staging), (length,), element)
                with b.grid(tap_y=patches.taps_y, tap_x=window.size) as (y, x):
                    start = rows[y].advanced(offset) if rows else row
                    column = first_column + pixel * window.stride + x * window.dilation
                    _gather_tap(b, patches, patch, start, (pixel, y, x), column)
                for at in range(panel.patch, length):
                    b.store(patch, at, 0)
            _widen(b, patches, words, patch, pixel)
        b.store(words, panel.value_words, 0)
    return b.result


def _gather_tap(
    b: Builder,
    patches: MacPatches,
    patch: Buffer,
    row: Expr,
    place: tuple[Expr, Expr, Expr],
    column: Expr,
) -> None:
    (pixel, y, x), window, depth = place, patches.columns, patches.depth
    to = b.view("to", patch.address((y * window.size + x) * depth), (depth,))

    def copy() -> None:
        at = pixel * patches.pitch + (x * window.dilation - window.before) * patches.input_channels
        source = b.view("source", row.advanced(at), (depth,))
        with b.serial("i", depth) as i:
            b.store(to, i, source[i])

    if not window.is_padded:
        copy()
        return
    column = b.bind("tap_column", column)
    with b.when((column >= 0) & (column < patches.input_width)):
        copy()
    with b.otherwise(), b.serial("i", depth) as i:
        b.store(to, i, patches.padding)


def _widen(b: Builder, patches: MacPatches, words: Buffer, patch: Buffer, pixel: Expr) -> None:
    panel = patches.panel
    values = b.view("values", words.data, (panel.value_words, 2), INT16)
    correction = b.variable("correction", const(0, UINT32))

    with b.serial("quad", panel.pixel_words // 2) as quad:
        inputs = [b.bind(f"x_{n}", patch[4 * quad + n].cast(INT32)) for n in range(4)]
        first = b.bind("first", panel.place(pixel, 2 * quad))
        for number, value in enumerate(_halfwords(panel.coding, inputs)):
            word, half = divmod(number, 2)
            b.store(values, (first + word, half), value.cast(INT16))
            product = value * panel.coding.zero_weights[word]
            b.assign(correction, correction.value - product.cast(UINT32))
    b.store(words, pixel + panel.corrections, correction.value.cast(INT32))


def _halfwords(coding: MacCoding, inputs: list[Expr]) -> list[Expr]:
    """The two words that four inputs become."""
    if coding.element != INT8:
        return inputs
    even, odd = inputs[0::2], inputs[1::2]
    if not coding.is_merged:
        return [value + 128 for value in (*even, *odd)]
    return [*(y * 256 for y in odd), *(x - 128 - y * 256 for x, y in zip(even, odd, strict=True))]
