"""What an operator declares. Passes and targets ask about these properties, never its name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr

if TYPE_CHECKING:
    from snugnet.graph.graph import Node


@dataclass(frozen=True)
class RowAccess:
    """An output row reads only a window of this input's rows. Padding rows hold `fill`."""

    window: Window = Window()
    fill: float = 0


class Site(Protocol):
    """Where an operator's definition is written: a line of the output, along its last axis."""

    @property
    def builder(self) -> Builder: ...

    @property
    def index(self) -> tuple[Expr, ...]:
        """The line's position on every other axis of the output."""

    def whole(self, operand: int) -> Buffer:
        """An input that declares no row access."""

    def row(self, operand: int, tap: Expr | int = 0) -> Buffer:
        """One row of an input's window."""

    def rows_inside(self, operand: int) -> Expr:
        """How many rows of an input's window are not padding."""


Element = Callable[[Expr], Expr]


class Operator(ABC):
    """The attributes and meaning of a node, apart from any file format or target."""

    name: ClassVar[str]

    is_view: ClassVar[bool] = False
    """The output is the input's bytes under another shape, so nothing runs."""

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        """How an output row depends on an input's rows; None if it may read any element."""
        return None

    def is_channelwise(self, node: Node) -> bool:
        """Whether the definition also holds for a ramp of channels, and then gives a vector."""
        return False

    def multiplies(self, node: Node) -> int:
        return 0

    @abstractmethod
    def define(self, node: Node, site: Site) -> Element:
        """Write what the line's elements share, and return what gives the one at a channel."""
