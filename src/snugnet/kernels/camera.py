"""The driver for a pixel pass that resizes RGB565 bilinearly. A micro-kernel blends one row.

The pass's own definition widens one pixel at a time, by tables. A micro-kernel widens several in
one register, by shifts, and uses only as many bits as the shares have.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr, Function
from snugnet.ir.function import Native
from snugnet.ir.types import INT8, INT32, UINT8, DType
from snugnet.kernels.kernel import RowFrame, RowKernel, require
from snugnet.kernels.portable import leading_index
from snugnet.ops.elementwise.lookup_tables import evaluated
from snugnet.ops.image.colours import LEVEL_COUNT, Colour, ColourOfWord, Rgb565Tables, rgb565_level
from snugnet.ops.image.one_pass import PixelPass, Sample, SampleWriter
from snugnet.ops.image.pixels import Positions, taps_of
from snugnet.ops.window.resize import WHOLE_SHARE

PIXEL_BYTES = 2
_CYCLES_PER_ROW = 40


class Shares(NamedTuple):
    """Along an axis: the second input's weight in each output, as a fraction of so many bits."""

    values: NDArray[Any]
    bits: int

    @staticmethod
    def of(shares: NDArray[Any]) -> "Shares":
        unit = int(np.gcd.reduce(shares, initial=WHOLE_SHARE // 2))
        return Shares(shares // unit, (WHOLE_SHARE // unit).bit_length() - 1)

    @property
    def whole(self) -> int:
        return 1 << self.bits


@dataclass(frozen=True)
class BlendProblem:
    row_bytes: int
    high_byte: int
    """Which of a pixel's two bytes has its red."""
    colours: Sequence[Colour]
    """Of the output's channels."""
    lefts: NDArray[Any]
    """For each output pixel, the offset in bytes of the first of its two neighbouring inputs."""
    across: Shares
    down: Shares
    has_tables: bool
    """Whether each channel's level picks its result from a table, or else is that, less 128."""
    result: DType

    @property
    def width(self) -> int:
        return len(self.lefts)

    @property
    def bits(self) -> int:
        return self.across.bits + self.down.bits

    @property
    def rounding(self) -> int:
        """One short of a half. Ties go away from the level 128, so the upper half adds that one."""
        return (1 << self.bits - 1) - 1

    @property
    def arguments(self) -> list[str]:
        return ["output", "upper row", "lower row", "down", "taps", *["tables"] * self.has_tables]


class BlendMicroKernel(ABC):
    name: str
    cycles_per_pixel: float
    taps: NDArray[Any]
    """The problem's `lefts` and `across`, as the routine reads them."""

    def __init__(self, problem: BlendProblem) -> None:
        self.problem = problem

    @abstractmethod
    def tap(self, taps: Buffer, x: Expr) -> tuple[Expr, Expr]:
        """An output pixel's entries of `lefts` and `across`."""

    @abstractmethod
    def natives(self) -> list[Native]:
        """They take the problem's `arguments`."""


BlendFactory = Callable[[BlendProblem], BlendMicroKernel]


def blend_kernel(factory: BlendFactory, node: Node) -> RowKernel | None:
    if not isinstance(operator := node.operator, PixelPass):
        return None
    unpacks = any(isinstance(link.operator, Rgb565Tables) for link in operator.links)
    if not (unpacks and any(map(taps_of, operator.links))):
        return None

    blends = _blends(operator)
    problem, rows = _posed(operator, node, blends)
    micro = factory(problem)

    def write(frame: RowFrame) -> None:
        b = frame.builder
        downs = b.constant("down_shares", problem.down.values.astype(np.int16))
        constants = [b.constant("taps", micro.taps)]
        if problem.has_tables:
            tables = list(map(partial(_table, operator), operator.results, blends))
            constants.append(b.constant("tables", np.array(tables, node.output.dtype)))

        with b.serial("row", frame.count) as row:
            _, y = leading_index(b, frame.first_row + row, node.output.row_grid)
            sources = [frame.row_pointer(0, operator.row_taps.index(each), row) for each in rows]
            arguments = [frame.output.address((row, 0)), *sources, downs[y].cast(INT32)]
            b.call(_blend_row(micro), *arguments, *(each.data for each in constants))

    cycles = _CYCLES_PER_ROW + micro.cycles_per_pixel * problem.width
    return RowKernel(micro.name, write, lambda rows: cycles * rows)


def _blend_row(micro: BlendMicroKernel) -> Function:
    b, problem = Builder(), micro.problem
    across, channels = problem.across, len(problem.colours)
    summary = "Resize two rows of RGB565 into one, bilinearly."

    with b.function("blend_rgb565", summary=summary, natives=micro.natives()):
        output = b.output("output", problem.result, [problem.width, channels])
        rows = [b.input(name, UINT8, [problem.row_bytes]) for name in ("upper", "lower")]
        down = b.parameter("down", INT32)
        taps = b.input("taps", DType.of(micro.taps.dtype), micro.taps.shape)
        shape = channels, LEVEL_COUNT
        tables = b.input("tables", problem.result, shape) if problem.has_tables else None

        def word(row: Buffer, at: Expr) -> Expr:
            high, low = row[at + problem.high_byte], row[at + 1 - problem.high_byte]
            return b.bind("word", high.cast(INT32) << 8 | low.cast(INT32))

        with b.serial("x", problem.width) as x:
            left, share = map(b.bind, ("left", "across"), micro.tap(taps, x))
            pairs = [(word(row, left), word(row, left + PIXEL_BYTES)) for row in rows]
            for channel, colour in enumerate(problem.colours):
                upper, lower = (
                    rgb565_level(first, colour) * (across.whole - share)
                    + rgb565_level(second, colour) * share
                    for first, second in pairs
                )
                total = upper * (problem.down.whole - down) + lower * down + problem.rounding
                total = b.bind("total", total)
                level = total + (total >> problem.bits + 7) >> problem.bits
                result = tables[channel, level] if tables else (level - 128).cast(INT8)
                b.store(output, (x, channel), result)
    return b.result


# Recognising the pass


def _blends(operator: PixelPass) -> list[Sample]:
    """For each result, the resized sample of which it is a function."""
    behind: dict[Sample, set[Sample]] = {}
    for sample, operands in operator.operands.items():
        link = operator.writers.get(sample.image)
        is_start = link is None or taps_of(link)
        behind[sample] = {sample} if is_start else set().union(*map(behind.__getitem__, operands))

    blends = [blend for result in operator.results for blend in behind[result]]
    is_apart = len(blends) == len(operator.results) and all(map(operator.operands.get, blends))
    require(is_apart, "a result is no function of one resized channel")
    return blends


class _Corner(NamedTuple):
    colour: Colour
    high_byte: int
    rows: Positions
    columns: Positions


def _corner(operator: PixelPass, sample: Sample) -> _Corner:
    def writer(of: Sample) -> Node | None:
        return operator.writers.get(of.image)

    colour, sample = Colour.GREY, operator.origin(sample)
    if (link := writer(sample)) and isinstance(link.operator, ColourOfWord):
        colour = link.operator.colour(link, sample.channel)
        sample = operator.origin(operator.operands[sample][0])
    link = writer(sample)
    require(link and isinstance(link.operator, Rgb565Tables), "it computes before it resizes")

    high, low = map(operator.origin, operator.operands[sample])
    is_pixel = high.image.shape[3] == PIXEL_BYTES and low == high._replace(channel=1 - high.channel)
    require(is_pixel and not writer(high), "its input is not the frame itself")
    return _Corner(colour, high.channel, high.rows, high.columns)


def _posed(
    operator: PixelPass, node: Node, blends: Sequence[Sample]
) -> tuple[BlendProblem, tuple[Positions, Positions]]:
    """Also the input rows above and below each output row."""
    require(node.output.dtype.name in ("int8", "uint8"), "its results are no bytes")
    channels = [[_corner(operator, each) for each in operator.operands[blend]] for blend in blends]
    places = {
        (blend[:3], *(corner[1:] for corner in corners))
        for blend, corners in zip(blends, channels, strict=True)
    }
    require(len(places) == 1, "its channels come from different pixels")

    (upper_left, upper_right, lower_left, _), (source,) = channels[0], node.inputs
    left, right = np.array(upper_left.columns), np.array(upper_right.columns)
    require((abs(right - left) <= 1).all(), "it blends pixels that are no neighbours")

    taps = taps_of(operator.writers[blends[0].image])
    assert taps is not None
    down, across = taps[0].shares[list(blends[0].rows)], taps[1].shares[list(blends[0].columns)]

    # The two columns may be the same, or swapped by a mirror.
    first = np.minimum(np.minimum(left, right), source.shape[2] - 2)
    across = (left > first) * (WHOLE_SHARE - across) + (right > first) * across
    down = np.where(np.equal(upper_left.rows, lower_left.rows), 0, down)

    problem = BlendProblem(
        source.row_bytes,
        upper_left.high_byte,
        [corners[0].colour for corners in channels],
        first * PIXEL_BYTES,
        Shares.of(across),
        Shares.of(down),
        has_tables=list(map(operator.origin, operator.results)) != blends,
        result=DType.of(node.output.dtype),
    )
    return problem, (upper_left.rows, lower_left.rows)


def _table(operator: PixelPass, result: Sample, blend: Sample) -> NDArray[Any]:
    """What the links after the resize make of each level."""

    def entry(b: Builder, stored: Expr) -> Expr:
        return SampleWriter(operator, b, {blend: stored.cast(INT8)}).value(result).cast(INT32)

    return evaluated(entry, np.arange(LEVEL_COUNT, dtype=np.int32) - LEVEL_COUNT // 2)
