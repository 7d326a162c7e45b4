"""Minimum, maximum and the ReLU family."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.types import INT32
from snugnet.ops.activation import Clamp, Clamping
from snugnet.ops.elementwise import Elementwise
from snugnet.ops.fixed_point import Scaling, rescale_small


@dataclass(frozen=True)
class Minimum(Elementwise):
    """Of stored values: the scales and zero points are ignored."""

    name = "least"

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        return minimum(*values)


@dataclass(frozen=True)
class Maximum(Elementwise):
    """Of stored values: the scales and zero points are ignored."""

    name = "greatest"

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        return maximum(*values)


@dataclass(frozen=True)
class Relu(Elementwise):
    name = "relu"

    bounds: Clamp

    def is_channelwise(self, node: Node) -> bool:
        return True

    def absorb(self, node: Node, producer: Node, is_only_reader: bool) -> list[Node] | None:
        earlier = producer.operator
        if not (is_only_reader and isinstance(earlier, Clamping)):
            return None
        if not producer.output.is_coded_like(node.output):
            return None
        fused = earlier.clamped(self.bounds)
        return [replace(producer, operator=fused, output=node.output)]

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        (source,), output = node.inputs, node.output
        if output.is_float:
            return self.bounds.apply(values[0], output)

        scaling = Scaling.nearest(source.scale / output.scale)
        scaled = rescale_small(b, values[0].cast(INT32) - source.zero_point, scaling)
        return self.bounds.apply(scaled + output.zero_point, output)
