"""What an operator declares. Passes and targets ask about these properties, never its name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr

if TYPE_CHECKING:
    from snugnet.graph.graph import Node
    from snugnet.graph.tensor import Tensor


@dataclass(frozen=True)
class RowAccess:
    """An output row reads only a window of this input's rows. Padding rows hold `fill`."""

    window: Window = Window()
    fill: float = 0
    sources: tuple[tuple[int, ...], ...] | None = None
    """For rows that no sliding window describes: the taps of each output row of an item."""

    def taps(self, y: int) -> Sequence[int]:
        return self.window.taps(y) if self.sources is None else self.sources[y]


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
        """An input that declares no row access."""

    def row(self, operand: int, tap: Expr | int = 0) -> Buffer:
        """One row of an input's window."""

    def rows_inside(self, operand: int) -> Expr:
        """How many rows of an input's window are not padding."""

    def so_far(self, channel: Expr, initial: Expr) -> Expr:
        """For an accumulator: the output element after the earlier rows, or `initial`."""


Element = Callable[[Expr], Expr]


class Operator(ABC):
    """The attributes and meaning of a node, apart from any file format or target."""

    name: str

    is_elementwise: ClassVar[bool] = False
    """An output element reads only its own position, so it may overwrite an input."""

    accumulates: ClassVar[bool] = False
    """It runs once for each input row, and adds that row into the output row of its item."""

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        """How an output row depends on an input's rows; None if it may read any element."""
        return None

    def is_channelwise(self, node: Node) -> bool:
        """Whether the definition also holds for a ramp of channels, and then gives a vector."""
        return False

    def multiplies(self, node: Node) -> int:
        return 0

    def is_depthwise(self, node: Node) -> bool:
        """Whether it is a filter whose every output channel reads only its own input channel."""
        return False

    def absorb(self, node: Node, producer: Node, is_only_reader: bool) -> list[Node] | None:
        """Nodes that give this node's output without that of the producer of its first input."""
        return None

    def absorb_through_views(self, node: Node, producer: Node) -> list[Node] | None:
        """The same, where the first input is all of the producer's output under another shape."""
        return None

    def along_height(self, node: Node) -> Operator | None:
        """The same operator for four-axis tensors whose two middle axes have changed places."""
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
        """Write what the line's elements share, and return what gives the one at a channel.

        Where they depend on each other, write all of `site.line` instead and return None.
        """
