"""Store once the weights that several convolutions have, as an unrolled cell's steps do.

Equal constants are stored once anyway. What keeps packed weights from being equal is a pass that
fits them to one layer, or a kernel that puts a layer's biases and scales among them.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.control import in_subgraphs
from snugnet.graph.graph import Graph, Node
from snugnet.graph.operator import Element, RowWise, Site, line_reader
from snugnet.graph.structure import View
from snugnet.graph.tensor import ElementType, Quantization, Tensor
from snugnet.ir import Expr
from snugnet.ir.types import INT32
from snugnet.numerics.activation import Clamp
from snugnet.numerics.filter import Filter
from snugnet.numerics.filter_arithmetic import arithmetic_of
from snugnet.numerics.integer_filter import channel_bias, sum_range
from snugnet.ops.elementwise.add import Add
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.flash_price import cycles_per_byte
from snugnet.ops.movement.pad import Pad

Sharers = dict[Node, Convolution]
Measured = tuple[float, frozenset[bytes]]
"""The cycles and the constants of a node's fastest kernel."""

_LEAST_REPEATED_BYTES = 256
_TIME_PER_FLASH = 1
"""To store weights once, a model gives up as large a part of its speed as it saves of its flash."""


def mark_shared_weights(graph: Graph) -> Graph:
    marked = {
        node: [replace(node, operator=replace(operator, shares_weights=True))]
        for sharers in _groups(graph)
        for node, operator in sharers.items()
    }
    return graph.rewritten(marked.get)


def separate_shared_products(graph: Graph, measure: Callable[[Node], Measured]) -> Graph:
    """Where sharers pack their weights differently, each becomes the same product and an ending."""
    graph = in_subgraphs(graph, lambda inner: separate_shared_products(inner, measure))
    groups = [(x, list(map(measure, x))) for x in _groups(graph) if _may_separate(x)]
    price = cycles_per_byte(graph, _TIME_PER_FLASH, sum(_bytes(before) for _, before in groups))

    def cost(measures: Sequence[Measured]) -> float:
        return sum(cycles for cycles, _ in measures) + price * _bytes(measures)

    rewrites: dict[Node, list[Node]] = {}
    for sharers, before in groups:
        common = frozenset.intersection(*(constants for _, constants in before))
        if 2 * sum(map(len, common)) >= next(iter(sharers.values())).weights.count:
            continue
        folds = len({node.inputs[0].zero_point for node in sharers}) > 1
        parts = {node: _separated(node, operator, folds) for node, operator in sharers.items()}
        layers = (n for nodes in parts.values() for n in nodes if not isinstance(n.operator, View))
        if cost(list(map(measure, layers))) < cost(before):
            rewrites.update(parts)
    return graph.rewritten(rewrites.get)


class FinishSums(RowWise):
    """Adds a filter's bias to its raw sums, and requantizes them."""

    name = "finish_sums"
    converts = True

    layer: Filter

    def define(self, node: Node, site: Site) -> Element:
        arithmetic, read = arithmetic_of(site.builder, self.layer), line_reader(node, site)

        def element(channel: Expr) -> Expr:
            bias = arithmetic.initial(channel)
            total = site.builder.bind("total", bias + read(channel).cast(bias.dtype))
            return arithmetic.finish(total, channel)

        return element


def _bytes(measures: Sequence[Measured]) -> int:
    return sum(map(len, {constant for _, constants in measures for constant in constants}))


def _groups(graph: Graph) -> list[Sharers]:
    groups: dict[bytes, Sharers] = defaultdict(dict)
    for node in graph.nodes:
        if isinstance(node.operator, Convolution):
            groups[node.operator.weight_data][node] = node.operator
    return [
        sharers
        for weights, sharers in groups.items()
        if (len(sharers) - 1) * len(weights) >= _LEAST_REPEATED_BYTES
    ]


def _may_separate(sharers: Sharers) -> bool:
    """Raw sums have 32 bits, which wrap as a filter's own do unless those are wide."""

    def fits(layer: Filter) -> bool:
        ends = sum_range(layer.source, layer.unscaled_weights, np.zeros(1, np.int64))
        return bool(np.abs(ends).max() < INT32.limits[1] // 2)

    return all(not each.has_wide_sums or fits(each.filter(node)) for node, each in sharers.items())


def _separated(node: Node, operator: Convolution, folds_zero_point: bool) -> list[Node]:
    g, (source,), layer = GraphBuilder.replacing(node), node.inputs, operator.filter(node)
    product = replace(operator, bias=None, clamp=Clamp(), has_wide_sums=False)
    if node.output.is_float:
        sums = g.add(product, source, like=node.output)
        bias = g.with_rank(Tensor.constant("bias", layer.float_bias), len(sums.shape))
        return g.finish([g.add(Add(clamp=operator.clamp), sums, bias)], [node.output])

    if folds_zero_point:
        product, source = _without_padding(g, product, source)
        layer = _without_zero_point(layer)
        source = g.view(source, replace(source, quantization=layer.source.quantization))
    if not layer.has_wide_sums:
        tamed = layer.integer.weights.astype(np.int32) + layer.weights.zero_point
        weights = replace(layer.weights, data=tamed.astype(layer.weights.dtype))
        product = replace(product, weights=weights)

    sums = g.add(product, source, like=ElementType(np.dtype(np.int32)))
    return g.finish([g.add(FinishSums(layer), sums, like=node.output)], [node.output])


def _without_padding(
    g: GraphBuilder, product: Convolution, source: Tensor
) -> tuple[Convolution, Tensor]:
    if not (product.rows.is_padded or product.columns.is_padded):
        return product, source
    windows = product.rows, product.columns
    amounts = ((0, 0), *((window.before, window.after) for window in windows), (0, 0))
    rows, columns = (replace(window, before=0, after=0) for window in windows)
    return replace(product, rows=rows, columns=columns), g.add(
        Pad(amounts, source.zero_point), source
    )


def _without_zero_point(layer: Filter) -> Filter:
    """The same sums of the same stored inputs, with their zero point in the bias."""
    source, weights = layer.source, layer.unscaled_weights
    totals = weights.reshape(len(weights), -1).sum(axis=1, dtype=np.int64)
    bias = channel_bias(layer.weights, layer.bias) - source.zero_point * totals
    assert source.quantization is not None
    coding = Quantization(
        source.quantization.scales, np.zeros_like(source.quantization.zero_points)
    )
    source = replace(source, quantization=coding)
    return replace(layer, source=source, bias=Tensor.constant("bias", bias))
