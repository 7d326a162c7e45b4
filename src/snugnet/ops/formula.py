"""Elementwise operators that need no class of their own: a scalar function, or a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT32
from snugnet.ops.elementwise import Elementwise


@dataclass(frozen=True)
class Formula(Elementwise):
    """`function` takes a stored value of each input, and is free to use each several times."""

    name: str
    function: Callable[..., Expr]

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        return self.function(*(b.bind("x", value) for value in values))


@dataclass(frozen=True, eq=False)
class LookUp(Elementwise):
    """A function of one byte."""

    name = "look_up"

    results: NDArray[Any]
    """For each of the 256 stored values, from the least."""

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        table = b.constant("table", self.results)
        return table[values[0].cast(INT32) - int(node.inputs[0].lowest)]
