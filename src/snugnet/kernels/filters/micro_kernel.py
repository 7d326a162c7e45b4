"""What a core supplies for convolutions: the code for one tile of output pixels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand
from snugnet.ir.function import Function
from snugnet.kernels.copying import WORD_BYTES
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import WHOLE, Part, require
from snugnet.kernels.tiling import TileRun, runs_by_padding, runs_by_size, tile_sizes


@dataclass(frozen=True)
class TileCall:
    """What is known of a kernel's calls only once they are scheduled."""

    pixels: int
    """The most pixels that are cut into tiles together: a row's, or all rows' if `is_flat`."""
    input_alignment: int = 1
    output_alignment: int = 1
    """In bytes, of every row."""
    part: Part = WHOLE
    """Which of the blocks of output channels this thread computes."""

    @property
    def is_aligned(self) -> bool:
        """Whether every input row starts on a word."""
        return self.input_alignment >= WORD_BYTES


@dataclass(frozen=True)
class TileSite:
    """Where one tile's inputs and outputs are, at run time."""

    builder: Builder
    output: Expr
    """Points at the first pixel's first channel."""
    rows: Buffer
    """A pointer for each row of the filter."""
    row_offset: Expr
    """The elements from each of those pointers to the start of the first pixel's row."""
    origin: Expr
    """The input column from which the tile's `columns` count, or else `x` times the stride."""
    x: Expr
    """The first pixel's output column. It is zero where tiles span rows."""
    input_channels: int

    @property
    def offset(self) -> Expr:
        """The elements from each pointer of `rows` to the origin."""
        return self.row_offset + self.origin * self.input_channels

    def inputs(self, tap_y: Operand) -> Expr:
        """Points at the origin, in the input row for one row of the filter."""
        return self.rows[tap_y].advanced(self.offset)

    def call(self, function: Function, constants: Expr) -> None:
        """Call a function of `(output, rows, constants, offset)`, which reads rows in place."""
        self.builder.call(function, self.output, self.rows.data, constants, self.offset)

    def call_for_each_copy(self, function: Function, constants: Buffer) -> None:
        """With a depth multiplier, each of an input channel's filters takes its own call.

        The first axis of the constants numbers those filters, as `by_copy` arranges them.
        """
        with self.builder.serial("copy", constants.shape[0]) as copy:
            one_copy = replace(self, output=self.output.advanced(copy))
            one_copy.call(function, constants.address((copy, 0, 0)))


class FilterMicroKernel(ABC):
    """Computes all channels of a tile. The constructor raises `Declined` for other problems."""

    name: str
    most_pixels: int = 1
    spans_rows: bool = True
    """Whether a tile may hold pixels of several rows, if the problem is flat."""
    unrolls_edges: bool = True
    """Whether each pattern of padding gets its own code, made from the tile's `columns`."""
    may_overtake: bool = False
    """Whether it takes no scratch, and is worth comparing with the first for each size of call."""
    turns: bool = False
    """Whether it takes no scratch, and packs a filter of one column as it does one of one row."""
    saved_bytes: int = 0
    """The constants' bytes that it saves, at some cost in cycles."""
    takes_expanded_weights: bool = False
    takes_shared_inputs: bool = False
    """Whether it heeds a problem's `shares_inputs`."""

    def __init__(self, problem: FilterProblem) -> None:
        require(self.takes_expanded_weights or not problem.is_expanded, "its weights are codes")
        self.problem = problem
        self.call = TileCall(problem.width)

    def for_call(self, call: TileCall) -> Self:
        """A copy, which shares the constructor's analysis of the weights."""
        bound = copy(self)
        bound.call = call
        return bound

    @property
    def is_flat(self) -> bool:
        return self.spans_rows and self.problem.is_flat

    @property
    def tile_pixels(self) -> int:
        """The pixels of a full tile."""
        return min(self.most_pixels, self.call.pixels)

    @property
    def channel_blocks(self) -> int:
        """Into how many parts threads may divide the output channels."""
        return 1

    def cut_row(self) -> list[int]:
        """The sizes of a row's tiles."""
        return tile_sizes(self.problem.width, self.tile_pixels)

    def row_tiles(self) -> Iterable[TileRun]:
        if not self.unrolls_edges:
            return runs_by_size(self.problem.columns, self.cut_row())
        return runs_by_padding(self.problem.columns, self.problem.input_width, self.cut_row())

    def flat_tile(self, pixels: int, repeats: int = 1) -> TileRun:
        """A tile that may span rows. Its pixels all meet the same padding."""
        problem, unrolled = self.problem, range(pixels if self.unrolls_edges else 0)
        columns = tuple(
            tuple(
                x + pixel * problem.step if 0 <= x < problem.input_width else None
                for x in problem.columns.taps(0)
            )
            for pixel in unrolled
        )
        return TileRun(0, pixels, repeats, 0, columns)

    def scratch_bytes(self, tile: TileRun) -> int:
        return 0

    @abstractmethod
    def cycles(self, tile: TileRun) -> float:
        """An estimate for one tile."""

    @abstractmethod
    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        """Declare the packed constants, and the scratch that the largest tile takes."""

    def start_row(self, site: TileSite) -> None:  # noqa: B027
        """Write what all tiles of a row share. Tiles that span rows do without it."""

    @abstractmethod
    def write_tile(self, tile: TileRun, site: TileSite) -> None: ...
