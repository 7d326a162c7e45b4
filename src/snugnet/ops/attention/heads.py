"""Attention a group of heads at a time, so that only their keys and values are stored.

Each group takes its own channels of the projections. Nothing is computed twice.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Graph, Node
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.passes.separate_joins import separate_joins
from snugnet.graph.shapes import least_divisor
from snugnet.graph.structure import View, is_reshape
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.numerics.activation import Clamp
from snugnet.ops.attention.parts import Parts, whole_box
from snugnet.ops.elementwise.add import Add
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.matmul import MatrixProduct, in_order
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.movement.transpose import Transpose
from snugnet.ops.reduction.last_axis import AlongLines

_MOST_GROUPS, _MOST_IN_ALL = 8, 24
"""In a layer and in a model. Each group has steps of its own, which take flash and time to plan."""
_FEWEST_BYTES = 512
"""Of the values. Fewer are not worth another search for a schedule."""


def by_heads(graph: Graph) -> list[Graph]:
    """The variants in which every attention has the fewest groups, and the most."""
    products = list(_Splitter(graph).attentions())
    most = min(_MOST_GROUPS, _MOST_IN_ALL // max(len(products), 1))
    choices = {node: _group_counts(_heads(node)[1], most) for node in products}
    variants = []
    for counts in dict.fromkeys(tuple(own[end] for own in choices.values()) for end in (0, -1)):
        variant = graph
        for product, groups in zip(choices, counts, strict=True):
            variant = _Splitter(variant).split(product, groups)
        if variant is not graph:
            variants.append(separate_joins(variant))
    return variants


def _group_counts(heads: int, most: int) -> list[int]:
    return [n for n in range(2, most + 1) if not heads % n] or [least_divisor(heads, 2)]


def _heads(product: Node) -> tuple[int, int]:
    """The output's stored axis that numbers the heads, and their number."""
    assert isinstance(product.operator, MatrixProduct)
    shape = product.output.shape
    order = product.operator.axes(len(shape))[-1]
    return order.index(len(shape) - 3), in_order(shape, order)[-3]


class _Splitter:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._readers, self._results = graph, graph.readers(), set(graph.results)
        self._producers = {node.output: node for node in graph.nodes}

    def attentions(self) -> Iterator[Node]:
        """The products of scores and values that have several heads."""
        for node in self._graph.nodes:
            if isinstance(node.operator, MatrixProduct) and len(node.output.shape) > 2:
                shares, values = node.inputs
                is_large = values.data is None and values.bytes >= _FEWEST_BYTES
                is_divisible = 1 < least_divisor(_heads(node)[1], 2) <= _MOST_GROUPS
                if is_large and is_divisible and self._is_scores(shares):
                    yield node

    def _is_scores(self, tensor: Tensor) -> bool:
        while node := self._producers.get(tensor):
            if isinstance(node.operator, MatrixProduct):
                return True
            if not (isinstance(node.operator, View | AlongLines) or node.operator.is_elementwise):
                break
            tensor = max(node.inputs, key=lambda source: (source.data is None, source.count))
        return False

    def split(self, product: Node, groups: int) -> Graph:
        """As it was if no projection can be divided, since then the keys are whole all the same."""
        shared: set[Node] = set()
        while True:
            parts = Parts(self._graph, shared)
            graph = remove_unused(self._graph.rewritten(self._rewrite(parts, product, groups).get))
            # A layer that something else needs whole is not to be computed in parts as well.
            if not (twice := parts.divided.intersection(graph.nodes)):
                break
            shared |= twice
        is_gain = any(isinstance(node.operator, Convolution) for node in parts.divided)
        return graph if is_gain and graph.multiplies <= self._graph.multiplies else self._graph

    def _rewrite(self, parts: Parts, product: Node, groups: int) -> dict[Node, list[Node]]:
        # The heads meet where the model puts them side by side.
        end, (axis, heads), g = product, _heads(product), parts.g
        if (reader := self._only_reader(end)) and isinstance(reader.operator, Transpose):
            end, axis = reader, reader.operator.order.index(axis)

        def group(number: int) -> Tensor:
            box = list(whole_box(end.output.shape))
            box[axis] = range(number * heads // groups, (number + 1) * heads // groups)
            return parts.take(end.output, tuple(box))

        if axis == len(end.output.shape) - 2 and (tail := self._residual_tail(end, product)):
            dense, add, total = tail
            for number in range(groups):
                share = _partial_product(g, dense, group(number), number, groups)
                g.origin = add.origin
                total = g.add(Add(), total, g.reshape(share, total.shape), name=add.output.name)
                g.nodes[-1] = replace(g.nodes[-1], piece_of=add)
            return {add: g.finish([total], [add.output])}

        results = [group(number) for number in range(groups)]
        joined = g.add(Concatenate(axis), *results, name=end.output.name)
        return {end: g.finish([joined], [end.output])}

    def _only_reader(self, node: Node) -> Node | None:
        """Past any views that change only the name."""
        readers = self._readers[node.output]
        if len(readers) != 1 or node.output in self._results:
            return None
        is_alias = is_reshape(readers[0]) and readers[0].output.shape == node.output.shape
        return self._only_reader(readers[0]) if is_alias else readers[0]

    def _next_layer(self, node: Node) -> Node | None:
        reader = self._only_reader(node)
        return self._next_layer(reader) if reader and is_reshape(reader) else reader

    def _residual_tail(self, end: Node, product: Node) -> tuple[Node, Node, Tensor] | None:
        """A float projection of the heads, the sum that takes it, and that sum's other term.

        Each group can add its share into that term, and then no head waits for the others.
        That gains nothing where the term must stay as it is, for the later groups to project.
        """
        dense = self._next_layer(end)
        if not (dense and _is_plain_dense(dense, math.prod(end.output.shape[-2:]))):
            return None
        add = self._next_layer(dense)
        if not (add and isinstance(add.operator, Add) and vars(add.operator) == vars(Add())):
            return None
        others = [tensor for tensor in add.inputs if self._viewed(tensor) is not dense.output]
        if len(others) != 1 or others[0].data is not None:
            return None
        if any(tensor.shape != add.output.shape for tensor in add.inputs):
            return None

        source = product.inputs[1]
        while (node := self._producers.get(source)) and node.inputs:
            source = node.inputs[0]
            if isinstance(node.operator, Convolution):
                break
        return None if self._viewed(source) is self._viewed(others[0]) else (dense, add, others[0])

    def _viewed(self, tensor: Tensor) -> Tensor:
        while (node := self._producers.get(tensor)) and isinstance(node.operator, View):
            tensor = node.inputs[0]
        return tensor


def _is_plain_dense(node: Node, depth: int) -> bool:
    dense = node.operator
    if not (isinstance(dense, Convolution) and node.reads("float32") and dense.weights.is_float):
        return False
    is_pointwise = dense.rows == dense.columns == Window() and dense.groups(node) == 1
    is_plain = dense.clamp == Clamp() and not dense.block_scales
    return is_pointwise and is_plain and dense.weights.shape[3] == depth


def _partial_product(g: GraphBuilder, node: Node, x: Tensor, number: int, parts: int) -> Tensor:
    """What one part of its input's channels adds to a dense layer. The first has the bias."""
    dense = node.operator
    assert isinstance(dense, Convolution) and dense.weights.data is not None
    data = np.ascontiguousarray(np.split(dense.weights.data, parts, axis=3)[number])
    weights = replace(dense.weights, shape=data.shape, data=data)
    share = replace(dense, weights=weights, bias=None if number else dense.bias)
    g.origin, pixels = node.origin, node.inputs[0].shape[:3]
    result = g.add(share, g.reshape(x, (*pixels, data.shape[3])), name=node.output.name)
    g.nodes[-1] = replace(g.nodes[-1], piece_of=node)
    return result
