"""The operators that only say where bytes lie, which passes add and remove freely."""

from dataclasses import dataclass, replace

from snugnet.errors import InternalError
from snugnet.graph.graph import Node, Origin
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Shape, Tensor


class WithoutKernel(Operator):
    def define(self, node: Node, site: Site) -> Element:
        raise InternalError(f"{node.origin} has no kernel")


@dataclass(frozen=True)
class View(WithoutKernel):
    """The output is the input's bytes from `offset` on: a reshape or a contiguous slice."""

    name = "view"

    offset: int = 0


@dataclass(frozen=True)
class Join(WithoutKernel):
    """The output is the inputs' bytes end to end. They are produced where they belong."""

    name = "join"


@dataclass(frozen=True)
class Receive(WithoutKernel):
    """The caller pushes the output's rows, one at a time."""

    name = "receive"

    is_planar: bool = False
    """The model's input is channels first, and a row holds that row of each channel."""


@dataclass(frozen=True)
class Copy(Operator):
    name = "copy"

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess()

    def is_channelwise(self, node: Node) -> bool:
        return True

    def define(self, node: Node, site: Site) -> Element:
        row, line = site.row(0), site.index[len(node.output.row_grid) :]
        return lambda channel: row[(*line, channel)]


def is_layout(node: Node) -> bool:
    """Whether a node computes nothing."""
    return isinstance(node.operator, View | Join)


def reshaped(tensor: Tensor, shape: Shape, origin: Origin) -> Node:
    """The node whose output is the tensor under another shape."""
    return Node(View(), (tensor,), replace(tensor, shape=shape, data=None), origin)


def as_shape(node: Node, output: Tensor) -> list[Node]:
    """A node, and the view that gives its result the shape of `output`."""
    return [node, Node(View(), (node.output,), output, node.origin)]
