"""Elementwise operators that need no class of their own: a scalar function, or a table."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT32
from snugnet.ops.elementwise.broadcasting import Elementwise


class Formula(Elementwise):
    """`function` takes a stored value of each input, and is free to use each several times."""

    converts = True

    name: str
    function: Callable[..., Expr]

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        return self.function(*(b.bind("x", value) for value in values))


class LookUp(Elementwise):
    """A function of one byte."""

    results: NDArray[Any]
    """A result for each of the 256 stored values, from the least."""
    name: str = "look_up"

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return self.results.dtype

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        return self.prepared(b, node)(values)

    def prepared(self, b: Builder, node: Node) -> Callable[[Sequence[Expr]], Expr]:
        table = b.constant("table", self.results)
        return lambda values: table[values[0].cast(INT32) - int(node.inputs[0].lowest)]
