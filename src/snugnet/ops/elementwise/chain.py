"""Several elementwise layers as one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.intrinsics import look_up
from snugnet.ir.types import INT32, DType
from snugnet.ops.elementwise.broadcasting import Elementwise


class Chain(Elementwise):
    """Each link rounds to its own output's type, as it would in memory."""

    name: str
    links: Sequence[Node]
    """Nodes of `Elementwise` operators, each after those whose results it reads."""
    sources: Sequence[Tensor]
    """What the links know the inputs as."""

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return self.links[-1].output.dtype

    def is_channelwise(self, node: Node) -> bool:
        return all(link.operator.is_channelwise(link) for link in self.links)

    def multiplies(self, node: Node) -> int:
        """The node may compute only a part of what the links did."""
        whole = sum(link.operator.multiplies(link) for link in self.links)
        return whole * node.output.count // self.links[-1].output.count

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        known = dict(zip(self.sources, values, strict=True))
        for link in self.links:
            assert isinstance(link.operator, Elementwise)
            result = link.operator.apply(b, link, [known[tensor] for tensor in link.inputs])
            known[link.output] = b.bind("link", result.cast(DType.of(link.output.dtype)))
        return known[self.links[-1].output]


class LookUpByChannel(Elementwise):
    """A function of one byte and its channel. The second operand is each channel's entry for 0."""

    name: str
    results: NDArray[Any]

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return self.results.dtype

    def is_channelwise(self, node: Node) -> bool:
        return True

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        return self.prepared(b, node)(values)

    def prepared(self, b: Builder, node: Node) -> Callable[[Sequence[Expr]], Expr]:
        tables = b.constant("tables", self.results)
        return lambda values: look_up(tables, values[0].cast(INT32) + values[1].cast(INT32))
