"""A camera's pixel formats, as selections of bytes and elementwise work on those.

A frame is uint8 of [batch, height, width, bytes of a pixel]. An image is int8, for which cores
have their kernels, and stands for levels from 0 to 255.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import ElementType, Quantization, Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import INT8, INT32
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.elementwise.flip_sign import FlipSign
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.image.pixels import Picks

LEVEL_COUNT, _MIDDLE = 256, 128
LEVELS = ElementType(np.dtype(np.int8), Quantization.of(1, -_MIDDLE))

BYTES_OF_A_PIXEL = {
    **dict.fromkeys(["rgb565_be", "rgb565_le", "yuyv", "yvyu", "uyvy", "vyuy"], 2),
    "rgb": 3,
    "bgr": 3,
    "grey": 1,
}
CHANNELS = {"rgb": (0, 1, 2), "bgr": (2, 1, 0), "grey": (0,)}
"""For each kind of image, which of red, green and blue its channels are. Grey has only itself."""

# The factors of ITU-R BT.601, in 256ths.
_FRACTION_BITS = 8
_HALF = 1 << _FRACTION_BITS - 1
LUMA = (77, 150, 29)
_FULL_RANGE = 0, np.array([[256, 0, 359], [256, -88, -183], [256, 454, 0]], np.int32)
_VIDEO_RANGE = 16, np.array([[298, 0, 409], [298, -100, -208], [298, 516, 0]], np.int32)
"""The luma of black, and for red, green and blue the factors of Y, U and V."""


class Colour(IntEnum):
    RED, GREEN, BLUE, GREY = range(4)


RGB565_FIELDS = {Colour.RED: (11, 5), Colour.GREEN: (5, 6), Colour.BLUE: (0, 5)}
"""Each colour's lowest bit, and its number of bits."""


def rgb565_level(word: Expr | NDArray[Any], colour: Colour) -> Any:
    """A colour widens by repeating its top bits."""
    if colour is Colour.GREY:
        red, green, blue = (rgb565_level(word, each) * LUMA[each] for each in RGB565_FIELDS)
        return (red + green + blue + _HALF) >> _FRACTION_BITS
    start, bits = RGB565_FIELDS[colour]
    return (word >> start & (1 << bits) - 1) * ((1 << bits) + 1) >> 2 * bits - 8


class Rgb565Tables(Elementwise):
    """The high byte and the low one each pick an entry. The result is the sum, shifted right.

    As int8 that is grey, and as a word it has a byte for each colour.
    """

    name = "rgb565"
    converts = True

    tables: NDArray[Any]
    shift: int = 0

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        return self.prepared(b, node)(values)

    def prepared(self, b: Builder, node: Node) -> Callable[[Sequence[Expr]], Expr]:
        tables = [b.constant("table", table) for table in self.tables]

        def total(values: Sequence[Expr]) -> Expr:
            pairs = zip(tables, values, strict=True)
            first, second = (table[byte.cast(INT32)].cast(INT32) for table, byte in pairs)
            return (first + second) >> self.shift

        return total


class ColourOfWord(Elementwise):
    """A byte of a word. The second input is a constant shift for each channel."""

    name = "colour"
    converts = True

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        return (values[0] >> values[1]).cast(INT8)

    def colour(self, node: Node, channel: int) -> Colour:
        shifts = node.inputs[1].data
        assert shifts is not None
        return Colour(shifts.flat[channel] // 8)


def convert_pixels(
    g: GraphBuilder, frame: Tensor, layout: str, to: str, *, is_video_range: bool = False
) -> Tensor:
    """`layout` is a key of `BYTES_OF_A_PIXEL`, and `to` one of `CHANNELS`."""
    if layout.startswith("rgb565"):
        high = int(layout.endswith("le"))
        return _from_rgb565(g, _bytes(g, frame, [high]), _bytes(g, frame, [1 - high]), to)
    if "u" in layout:
        return _from_yuv(g, frame, layout, to, _VIDEO_RANGE if is_video_range else _FULL_RANGE)
    if layout == "grey":
        return _from_levels(g, frame, [0] * len(CHANNELS[to]))
    if to != "grey":
        return _from_levels(g, frame, [CHANNELS[layout].index(each) for each in CHANNELS[to]])
    colours = [_bytes(g, frame, [CHANNELS[layout].index(each)]) for each in range(3)]
    return g.add(Formula("luma", _luma), *colours, like=LEVELS)


def _bytes(
    g: GraphBuilder, frame: Tensor, picked: Sequence[int], columns: Sequence[int] | None = None
) -> Tensor:
    whole = Picks.whole(frame)
    return Picks(whole.rows, tuple(columns or whole.columns), tuple(picked)).of(g, frame)


def _from_levels(g: GraphBuilder, frame: Tensor, picked: Sequence[int]) -> Tensor:
    return g.add(FlipSign(), _bytes(g, frame, picked), like=LEVELS)


def _luma(*colours: Expr) -> Expr:
    red, green, blue = (x.cast(INT32) * factor for x, factor in zip(colours, LUMA, strict=True))
    return ((red + green + blue + _HALF) >> _FRACTION_BITS) - _MIDDLE


def _from_rgb565(g: GraphBuilder, high: Tensor, low: Tensor, to: str) -> Tensor:
    """Each bit of a level comes from one of the bytes."""
    words = np.arange(256) << np.array([[8], [0]])
    levels = np.stack([rgb565_level(words, colour) for colour in RGB565_FIELDS], -1)

    if to == "grey":
        lumas = levels @ LUMA
        lumas[0] += _HALF - (_MIDDLE << _FRACTION_BITS)
        return g.add(Rgb565Tables(lumas.astype(np.int16), _FRACTION_BITS), high, low, like=LEVELS)

    # A word holds a byte for each colour. The high byte has the top bits of red and green.
    levels[0, :, :2] ^= _MIDDLE
    levels[1, :, 2] ^= _MIDDLE
    tables = Rgb565Tables((levels << [0, 8, 16]).sum(-1).astype(np.int32))
    packed = g.add(tables, high, low, like=ElementType(np.dtype(np.int32)))
    shifts = Tensor.constant("shifts", np.array(CHANNELS[to], np.int32) * 8)
    return g.add(ColourOfWord(), packed, shifts, like=LEVELS)


def _from_yuv(
    g: GraphBuilder, frame: Tensor, order: str, to: str, coding: tuple[int, NDArray[np.int32]]
) -> Tensor:
    """Two neighbouring pixels share their U and V."""
    if (width := frame.shape[2]) % 2:
        raise MisfitError(f"{order} holds pairs of pixels, but the frame is {width} wide")
    black, factors = coding
    if to == "grey" and not black:
        return _from_levels(g, frame, [order.index("y")])

    planes = [_bytes(g, frame, [order.index("y")])]
    for pixel, byte in (divmod(order.index(letter), 2) for letter in "uv" if to != "grey"):
        planes.append(_bytes(g, frame, [byte], [x - x % 2 + pixel for x in range(width)]))
    columns = factors[list(CHANNELS[to])].T[: len(planes)]
    constants = [Tensor.constant("factors", column.copy()) for column in columns]
    return g.add(Formula("colour", partial(_mixed, black)), *planes, *constants, like=LEVELS)


def _mixed(black: int, *operands: Expr) -> Expr:
    """The operands are Y, with U and V if there is colour, and then a factor for each."""
    planes, factors = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    terms = zip(planes, (black, _MIDDLE, _MIDDLE), factors, strict=False)
    products = [(plane.cast(INT32) - origin) * factor for plane, origin, factor in terms]
    total = sum(products[1:], products[0]) + (_HALF - (_MIDDLE << _FRACTION_BITS))
    return saturate(total >> _FRACTION_BITS, INT8)
