"""Dense layers whose weights are zero outside a band of neighbouring inputs, as in a mel matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Graph, Node
from snugnet.graph.operator import Element, Site
from snugnet.graph.structure import View
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const, ramp
from snugnet.ir.lane_folds import across
from snugnet.ir.types import FLOAT32, INT32, INT64
from snugnet.numerics.activation import Clamp
from snugnet.numerics.filter_arithmetic import Arithmetic, Arrange, arithmetic_of, sum_finisher
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.matmul import MatrixProduct
from snugnet.ops.reduction.last_axis import AlongLines, input_line

GROUP = 4
"""A band is widened to whole groups of so many weights, which its loop takes at once."""
_FEWEST_SAVED_BYTES = 512
"""About what a further kernel's code takes, where equal dense layers would share theirs."""


@dataclass(frozen=True, eq=False)
class Bands:
    """For each channel: its first input, and how many inputs it weighs."""

    starts: NDArray[np.int64]
    widths: NDArray[np.int64]

    @staticmethod
    def covering(is_used: NDArray[np.bool_]) -> "Bands | None":
        """For [channel, input]. None if some band would be wider than all the inputs."""
        depth = is_used.shape[1]
        first, stop = is_used.argmax(axis=1), depth - is_used[:, ::-1].argmax(axis=1)
        widths = np.where(is_used.any(axis=1), -((first - stop) // GROUP) * GROUP, 0)
        return (
            Bands(np.minimum(first, depth - widths), widths) if 0 < widths.max() <= depth else None
        )

    @property
    def size(self) -> int:
        return int(self.widths.sum())

    @property
    def table(self) -> NDArray[Any]:
        """For each channel: its first input, its first group of weights, and its groups."""
        groups = self.widths // GROUP
        table = np.stack([self.starts, np.cumsum(groups) - groups, groups], axis=1)
        return table.astype(np.min_scalar_type(table.max()))

    def packed(self, weights: NDArray[Any]) -> NDArray[Any]:
        """The bands end to end, from weights whose first axis is the channel."""
        lines = zip(weights.reshape(len(weights), -1), self.starts, self.widths, strict=True)
        return np.concatenate([line[start : start + width] for line, start, width in lines])


class BandedDense(AlongLines):
    """It leaves out only products with zero, so integer results are the whole layer's."""

    name = "banded"
    converts = True

    bands: Bands
    arithmetic: Callable[[Builder, Arrange], Arithmetic]
    has_plain_floats: bool = False
    """Whether the weights are stored as float32, and so can be loaded as vectors."""

    def kernel_name(self, node: Node) -> str:
        return f"banded_{node.inputs[0].shape[-1]}to{node.output.shape[-1]}"

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (*inputs[0].shape[:-1], len(self.bands.starts))

    def multiplies(self, node: Node) -> int:
        return node.output.count // node.output.shape[-1] * self.bands.size

    def define(self, node: Node, site: Site) -> Element:
        return self.of_line(site.builder, input_line(node, site))

    def of_line(self, b: Builder, line: Buffer, lanes: int = 1) -> Element:
        arithmetic = self.arithmetic(b, self.bands.packed)
        table = b.constant("bands", self.bands.table)

        def element(channel: Expr) -> Expr:
            names = enumerate(("start", "first_group", "groups"))
            start, first, groups = (
                b.bind(name, table[channel, n].cast(INT32)) for n, name in names
            )
            initial = (
                arithmetic.initial(channel) if lanes == 1 else const(0, FLOAT32.with_lanes(lanes))
            )
            total = b.variable("total", initial)
            with b.serial("group", groups) as group:
                for offset in range(0, GROUP, lanes):
                    x = line[ramp(start + group * GROUP + offset, lanes)]
                    weight = arithmetic.weights[(ramp((first + group) * GROUP + offset, lanes),)]
                    term = arithmetic.product(x, weight) if lanes == 1 else x * weight
                    b.assign(total, total.value + term)
            return arithmetic.finish(across(add, total.value), channel)

        return element


def keep_bands(graph: Graph, cycles_of: Callable[[Node], float]) -> Graph:
    """Wherever that takes less flash and fewer cycles than the whole matrix."""
    producers = {node.output: node for node in graph.nodes}

    def comes_in_parts(tensor: Tensor) -> bool:
        """A dense layer can add up such rows as they come, and then saves RAM."""
        depth = tensor.shape[-1]
        while tensor in producers and isinstance(producers[tensor].operator, View):
            (tensor,) = producers[tensor].inputs
        return tensor.row_elements < depth

    def banded(node: Node) -> list[Node] | None:
        operator = _of_dense_layer(node) or _of_product(node)
        if operator is None or comes_in_parts(node.inputs[0]):
            return None
        replacement = Node(operator, node.inputs[:1], node.output, node.origin)
        return [replacement] if cycles_of(replacement) < cycles_of(node) else None

    return graph.rewritten(banded)


def _of_dense_layer(node: Node) -> BandedDense | None:
    layer = node.operator
    if not isinstance(layer, Convolution) or not layer.rows == layer.columns == Window():
        return None
    weights = layer.weights
    if layer.groups(node) > 1 or layer.shares_weights or weights.data is None:
        return None

    if layer.filter(node).codes and not layer.filter(node).has_nibbles:
        return None

    is_used = weights.data.reshape(weights.shape[0], -1) != weights.zero_point
    bands = _worthwhile(is_used, weights.dtype.itemsize / (2 if layer.has_packed_weights else 1))
    if bands is None or layer.needs_partial_sums(node):
        return None
    numbers = layer.filter(node)
    return BandedDense(
        bands, lambda b, arrange: arithmetic_of(b, numbers, arrange), weights.dtype == np.float32
    )


def _of_product(node: Node) -> BandedDense | None:
    """Of constant matrices, only one of int16 stays a product."""
    product = node.operator
    if not isinstance(product, MatrixProduct) or not node.reads("int16"):
        return None
    (left, right), output = node.inputs, node.output
    left_axes, right_axes, output_axes = product.axes(len(output.shape))
    if right.data is None or left_axes != output_axes or left.shape[:-1] != output.shape[:-1]:
        return None
    if right.count != left.shape[-1] * output.shape[-1] or output.quantization is None:
        return None
    if any(t.quantization is None or t.quantization.zero_points.any() for t in node.inputs):
        return None

    matrix = right.data.transpose(np.argsort(right_axes)).reshape(left.shape[-1], -1).T
    bands = _worthwhile(matrix != 0, right.dtype.itemsize)
    return BandedDense(bands, partial(_product_arithmetic, node, matrix)) if bands else None


def _product_arithmetic(
    node: Node, matrix: NDArray[Any], b: Builder, arrange: Arrange
) -> Arithmetic:
    return Arithmetic(
        b.constant("weights", arrange(matrix)),
        lambda channel: const(0, INT64),
        lambda x, weight: (x.cast(INT32) * weight.cast(INT32)).cast(INT64),
        sum_finisher(b, node.inputs[0], node.inputs[1], Clamp(), node.output),
    )


def _worthwhile(is_used: NDArray[np.bool_], weight_bytes: float) -> Bands | None:
    if (bands := Bands.covering(is_used)) is None or 2 * bands.size > is_used.size:
        return None
    saved = (is_used.size - bands.size) * weight_bytes - bands.table.nbytes
    return bands if saved >= _FEWEST_SAVED_BYTES else None
