"""Gather one input row's values for a tile of pixels, as the int16 pairs that SMLAD multiplies.

The pairs of all the tile's pixels lie side by side, so that one LDM fetches them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.window import Window
from snugnet.ir import Builder
from snugnet.ir.expr import select
from snugnet.ir.function import Function
from snugnet.ir.types import INT8, INT16, INT32, DType
from snugnet.targets.cortex_m.assembler import Register, Routine

Offsets = tuple[int | None, ...]
"""Where one pixel's values lie from the source pointer. None stands for padding."""

_QUAD = 4
_UNROLL = 4


def pair_order(length: int, element: DType) -> list[tuple[int, ...]]:
    """Which of a pixel's values share each word. SXTB16 pairs a byte with the next but one."""
    whole = _in_quads(length, element)
    pairs: list[tuple[int, ...]] = [
        (quad + odd, quad + odd + 2) for quad in range(0, whole, _QUAD) for odd in (0, 1)
    ]
    return pairs + [tuple(range(at, min(at + 2, length))) for at in range(whole, length, 2)]


def _in_quads(length: int, element: DType) -> int:
    return length - length % _QUAD if element == INT8 else 0


def in_pair_order(weights: NDArray[np.int8], element: DType) -> NDArray[np.int8]:
    """Order the last axis as the inputs are widened. A lone value's partner is zero."""
    zero = weights.shape[-1]
    order = [index for pair in pair_order(zero, element) for index in (*pair, zero)[:2]]
    extended = np.concatenate([weights, np.zeros_like(weights[..., :1])], axis=-1)
    return np.ascontiguousarray(extended[..., order])


@dataclass(frozen=True)
class _Stretch:
    """Up to four values of each pixel, and `repeats` times the same four further on."""

    pixels: tuple[Offsets, ...]
    repeats: int = 1

    def advanced(self, quads: int) -> tuple[Offsets, ...]:
        return tuple(
            tuple(None if offset is None else offset + quads * _QUAD for offset in pixel)
            for pixel in self.pixels
        )


@lru_cache(maxsize=256)
def widening(pixels: tuple[Offsets, ...], padding: int, element: DType) -> Function:
    """The function `(pairs, source)`."""
    stretches = list(_stretches(pixels))
    reach = max((offset for pixel in pixels for offset in pixel if offset is not None), default=0)

    b = Builder()
    summary = f"Widen {len(pixels[0])} values for each of {len(pixels)} pixels."
    with b.function(
        "widen", summary=summary, natives=[_Assembly(stretches, padding, element).asm.finish()]
    ):
        pairs = b.output("pairs", INT16, (len(pair_order(len(pixels[0]), element)), len(pixels), 2))
        source = b.input("source", element, (reach + 1,))

        done = 0
        for stretch in stretches:
            order = pair_order(len(stretch.pixels[0]), element)
            with b.serial("quad", stretch.repeats) as quad:
                for pixel, offsets in enumerate(stretch.pixels):
                    for pair, members in enumerate(order):
                        for half, member in enumerate((members[0], members[-1])):
                            at = offsets[member]
                            value = padding if at is None else source[quad * _QUAD + at]
                            b.store(pairs, (quad * 2 + (done + pair), pixel, half), value)
            done += stretch.repeats * len(order)
    return b.result


@lru_cache(maxsize=64)
def checked_widening(
    window: Window,
    row_shape: tuple[int, int],
    depth: int,
    pixels: int,
    padding: int,
    element: DType,
) -> Function:
    """The function `(pairs, row, x)`, for a tile from any output column. It is small, but slow."""
    length, (width, pitch) = window.size * depth, row_shape
    b, summary = Builder(), f"Widen {length} values, or padding, for each of {pixels} pixels."
    with b.function("widen_checked", summary=summary):
        pairs = b.output("pairs", INT16, ((length + 1) // 2, pixels, 2))
        row, x = b.input("row", element, ((width - 1) * pitch + depth,)), b.parameter("x", INT32)

        with b.grid(pixel=pixels, tap=window.size) as (pixel, tap):
            column = b.bind(
                "column", (x + pixel) * window.stride + tap * window.dilation - window.before
            )
            with b.serial("channel", depth) as channel:
                at = b.bind("at", tap * depth + channel)
                is_in_quad = at < _in_quads(length, element)
                pair = b.bind("pair", select(is_in_quad, (at >> 2) * 2 + (at & 1), at >> 1))
                half = b.bind("half", select(is_in_quad, at >> 1, at) & 1)
                value = select(
                    (column >= 0) & (column < width), row[column * pitch + channel], padding
                )
                b.store(pairs, (pair, pixel, half), value)
    return b.result


def _stretches(pixels: tuple[Offsets, ...]) -> Iterator[_Stretch]:
    stretch = _Stretch(tuple(pixel[:_QUAD] for pixel in pixels))
    for start in range(_QUAD, len(pixels[0]), _QUAD):
        quads = tuple(pixel[start : start + _QUAD] for pixel in pixels)
        if quads == stretch.advanced(stretch.repeats):
            stretch = _Stretch(stretch.pixels, stretch.repeats + 1)
        else:
            yield stretch
            stretch = _Stretch(quads)
    yield stretch


class _Assembly:
    def __init__(self, stretches: Sequence[_Stretch], padding: int, element: DType) -> None:
        self._element = element
        self.asm = asm = Routine(arguments=2)
        self._pairs, self._source = asm.arguments
        (self._counter,) = asm.take(1)
        self._words = asm.take(2 * len(stretches[0].pixels))
        self._moved = 0
        """How far loops have advanced the source pointer, in values."""

        if any(None in pixel for stretch in stretches for pixel in stretch.pixels):
            (self._padding,) = asm.take(1)
            asm.set(self._padding, (padding & 0xFFFF) * 0x10001)

        for stretch in stretches:
            self._stretch(stretch)

    @cached_property
    def _spare(self) -> Register:
        """Only values that are gathered one by one need it."""
        return self.asm.take(1)[0]

    def _stretch(self, stretch: _Stretch) -> None:
        passes = stretch.repeats // _UNROLL if stretch.repeats >= 2 * _UNROLL else 0
        if passes:
            with self.asm.repeat(passes, self._counter):
                for quad in range(_UNROLL):
                    self._quad(stretch.advanced(quad))
                self.asm.add(self._source, self._source, _UNROLL * _QUAD * self._element.bytes)
            self._moved += passes * _UNROLL * _QUAD

        for quad in range(passes * _UNROLL, stretch.repeats):
            self._quad(stretch.advanced(quad))

    def _quad(self, pixels: tuple[Offsets, ...]) -> None:
        asm, order = self.asm, pair_order(len(pixels[0]), self._element)
        loaded = []
        for pixel, offsets in enumerate(pixels):
            words = self._words[pixel :: len(pixels)]
            if self._element == INT8 and self._load_word(words[1], offsets):
                loaded.append(words)
            else:
                for word, members in zip(words, order, strict=False):
                    self._pair(word, tuple(offsets[member] for member in members))

        # Loads that follow each other take a cycle less.
        for even, odd in loaded:
            asm.widen_even_bytes(even, odd)
            asm.widen_odd_bytes(odd, odd)
        asm.store_next(self._words[: len(order) * len(pixels)], self._pairs)

    def _load_word(self, to: Register, offsets: Offsets) -> bool:
        """Load the values at once if they are a whole word, and say whether they are."""
        first, size = offsets[0], self._element.bytes
        if first is None or offsets != tuple(range(first, first + 4 // size)):
            return False
        self.asm.load(to, self._source, (first - self._moved) * size)
        return True

    def _pair(self, word: Register, offsets: Offsets) -> None:
        """A lone value leaves the upper half undefined: its weight is zero."""
        if all(offset is None for offset in offsets):
            self.asm.move(word, self._padding)
            return
        if self._load_word(word, offsets):
            return
        halves = [self._value(*load) for load in zip((word, self._spare), offsets, strict=False)]
        if len(halves) == 2:
            self.asm.pack_low_halves(word, *halves)

    def _value(self, to: Register, offset: int | None) -> Register:
        if offset is None:
            return self._padding
        size = self._element.bytes
        self.asm.load_narrow(to, self._source, (offset - self._moved) * size, size)
        return to
