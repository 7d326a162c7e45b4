"""What an operator declares. Passes and targets ask about these properties, never its name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.boxes import StridedBox
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand

if TYPE_CHECKING:
    from snugnet.graph.graph import Node


@dataclass(frozen=True)
class RowAccess:
    """An output row reads only a window of this input's rows. Padding rows hold `fill`."""

    window: Window = Window()
    fill: float = 0
    sources: tuple[tuple[int, ...], ...] | None = None
    """For rows that no sliding window describes: the taps of each output row of an item."""
    steady: range = range(0)
    """With `sources`: output rows whose taps all move on by the window's stride."""

    def taps(self, y: int) -> Sequence[int]:
        return self.window.taps(y) if self.sources is None else self.sources[y]

    def interior(self, height: int) -> range:
        """The output rows that one call can compute together."""
        return self.window.interior(height) if self.sources is None else self.steady


@dataclass(frozen=True)
class Surroundings:
    """How the layers around a node stream. Rows are counted through the batch."""

    given: int
    """The rows in which its input is computed. One, if that is there all at once."""
    wanted: int
    """The rows that suit its output."""
    ends_whole: bool
    """Whether its output, or as much that follows from it row by row, is stored whole anyway."""
    is_result: bool
    """Whether the caller reads its output."""


class Carry(NamedTuple):
    """A result that is whole from a node's first row to its last, each of which updates it."""

    tensor: Tensor
    start: int | None = None
    """The operand that it starts as. Only the first row reads that, so it may lie there."""


class Site(Protocol):
    """Where an operator's definition is written: a line of the output, along its last axis."""

    @property
    def builder(self) -> Builder: ...

    @property
    def index(self) -> tuple[Expr, ...]:
        """The line's position on every other axis of the output."""

    @property
    def line(self) -> Buffer:
        """The output's line, for an operator that writes it itself."""

    def whole(self, operand: int) -> Buffer:
        """An input that declares no row access. What the node carries follows the inputs."""

    def row(self, operand: int, tap: Expr | int = 0) -> Buffer:
        """One row of an input's window."""

    def rows_inside(self, operand: int) -> Expr:
        """How many rows of an input's window are not padding."""

    def so_far(self, channel: Expr, initial: Expr) -> Expr:
        """For an accumulator: the output element after the earlier rows, or `initial`."""


INDEPENDENT = "independent"
"""Annotates a definition's loop from zero to a constant, in which no iteration touches what another
writes. A GPU may share it among threads."""

Element = Callable[[Expr], Expr]


def reader(node: Node, site: Site, operand: int) -> Callable[[Sequence[Operand]], Expr]:
    """Reads an input by its full index, whether the kernel has one of its rows or all of it.

    With a row access, the leading positions must be those of the row that it declares.
    """
    if node.row_access(operand) is None:
        return site.whole(operand).__getitem__
    row, leading = site.row(operand), len(node.inputs[operand].row_grid)
    return lambda index: row[index[leading:]]


def line_reader(node: Node, site: Site) -> Element:
    """From a channel to the first input's element there, at the site's position."""
    read = reader(node, site, 0)
    return lambda channel: read([*site.index, channel])


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
class Operator(ABC):
    """The attributes and meaning of a node, apart from any file format or target.

    Every subclass is a frozen dataclass of its annotated fields.
    """

    name: str

    is_elementwise: ClassVar[bool] = False
    """An output element reads only its own position, so it may overwrite an input."""

    patches: ClassVar[bool] = False
    """The output is the first input with some elements changed, so it may take that one's place."""

    accumulates: ClassVar[bool] = False
    """The kernel runs once for each input row, and adds it into its item's accumulators."""
    gives: ClassVar[str | None] = None
    """The output's type, for an operator whose inputs do not decide it."""
    converts: ClassVar[bool] = False
    """The output may be given another type than `output_dtype`."""
    only_moves: ClassVar[bool] = False
    """The operator copies stored values, so it takes every type."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, eq=False)

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        """Raises `MisfitError` if the inputs do not fit. By default, the first input's shape."""
        return inputs[0].shape

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return np.dtype(self.gives or inputs[0].dtype)

    def simplified(self, inputs: Sequence[Tensor]) -> Operator:
        """A `View` or a `Join`, if for these inputs no byte has to move."""
        return self

    def move_constants(self, arrays: Sequence[NDArray[Any]]) -> NDArray[Any] | None:
        """The result for constant inputs, if storing it takes no more flash than they do."""
        return None

    def kernel_name(self, node: Node) -> str:
        """What the node's function is called in the generated C, and so in a profiler."""
        return self.name

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        """How an output row depends on an input's rows; None if it may read any element."""
        return None

    def boxes(self, node: Node) -> Sequence[StridedBox]:
        """If the node only moves elements: boxes that cover the output, each element once."""
        return ()

    def head_start(self, node: Node) -> int | None:
        """For a node in one turn: the bytes by which its output must start before its first input.

        From there on, it writes only over parts of that input with which it has finished.
        """
        return None

    def carries(self, node: Node) -> Sequence[Carry]:
        """What each row hands to the next. These are further results, unless one is the output.

        The rows of such a node run in order, and only the last passes before scheduling make one.
        """
        return ()

    def is_channelwise(self, node: Node) -> bool:
        """Whether the definition also holds for a ramp of channels, and then gives a vector."""
        return False

    def multiplies(self, node: Node) -> int:
        return 0

    def portable_cycles(self, node: Node) -> float | None:
        """An estimate, for a definition whose work does not follow from its tensors' sizes."""
        return None

    def is_depthwise(self, node: Node) -> bool:
        """Whether the node is a filter whose output channels each read their own input channel."""
        return False

    def needs_partial_sums(self, node: Node) -> bool:
        """Whether a tuned kernel, with one float accumulator for each element, would drift."""
        return False

    def absorb(self, node: Node, producer: Node, is_only_reader: bool) -> list[Node] | None:
        """Nodes that give this node's output without that of the producer of its first input."""
        return None

    def absorb_through_views(self, node: Node, producer: Node) -> list[Node] | None:
        """As `absorb`, where the first input is the producer's whole output, reshaped."""
        return None

    def along_height(self, node: Node) -> Operator | None:
        """The same operator for four-axis tensors whose two middle axes have changed places."""
        return None

    def with_batch(self, node: Node, axes: int, batch: Shape) -> Operator | None:
        """The same operator where `batch` replaces so many leading axes of all its tensors.

        None unless those axes only number items that are computed alike, and apart.
        """
        return None

    def in_rows(self, node: Node, around: Surroundings) -> list[Node] | None:
        """Nodes that give the same output, in the form that suits the layers around it."""
        return None

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        """Nodes that give the same output but take the first input a row at a time.

        `produced` is that input in the shape that its producer gave it.
        """
        return None

    def pushed_by_rows(self, node: Node) -> list[Node] | None:
        """If this reads a channels-first image: nodes that read a row of every channel instead."""
        return None

    @abstractmethod
    def define(self, node: Node, site: Site) -> Element | None:
        """Write the IR that the last axis shares, and return a function from channel to element.

        Where the elements depend on each other, write all of `site.line` instead and return None.
        """


class RowWise(Operator):
    """An output row reads the same row of the first input, and any other input whole."""

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return None if operand else RowAccess()
