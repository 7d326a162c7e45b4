"""The operators that only say where bytes lie, which passes add and remove freely."""

from collections.abc import Sequence

from snugnet.graph.boxes import StridedBox
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowWise, Site, line_reader
from snugnet.graph.tensor import Shape, Tensor
from snugnet.support.errors import InternalError


class WithoutKernel(Operator):
    def define(self, node: Node, site: Site) -> Element:
        raise InternalError(f"{node.origin} has no kernel")


class View(WithoutKernel):
    """The output is the input's bytes from `offset` on: a reshape or a contiguous slice."""

    name = "view"

    offset: int = 0


class Join(WithoutKernel):
    """The output is the inputs' bytes end to end. Each input is produced in its place there."""

    name = "join"

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (sum(tensor.count for tensor in inputs),)


class Receive(WithoutKernel):
    """The caller pushes the output's rows, one at a time."""

    name = "receive"

    is_planar: bool = False
    """The model's input is channels first, and a row holds that row of each channel."""


class Copy(RowWise):
    name = "copy"
    patches = True

    def boxes(self, node: Node) -> list[StridedBox]:
        return [StridedBox.holding(node.output.shape)]

    def define(self, node: Node, site: Site) -> Element:
        return line_reader(node, site)


def is_layout(node: Node) -> bool:
    """Whether a node computes nothing."""
    return isinstance(node.operator, View | Join)


def is_reshape(node: Node) -> bool:
    """Whether a node is a view of all its input's elements. It may give them another coding."""
    if not isinstance(node.operator, View):
        return False
    (source,), output = node.inputs, node.output
    return (source.count, source.bytes) == (output.count, output.bytes)
