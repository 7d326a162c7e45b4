"""Tell the layers what flash is worth, so that their kernels spend it where the time goes."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from snugnet.graph.control import in_subgraphs
from snugnet.graph.graph import Graph, Node
from snugnet.ops.linear.convolution import Convolution, FlashPrice
from snugnet.ops.reduction.softmax import Softmax

_CYCLES_PER_MULTIPLY = 1.5
_TIME_PER_FLASH = 1 / 6
"""A model gives up a hundredth of its speed for no less than six hundredths of its flash."""
_TIME_PER_SCARCE_FLASH = 1
"""The same for a model with packed weights, whose maker has given up accuracy for flash."""
_OTHER_BYTES = 4096
"""Roughly what any model takes besides its weights."""


def cycles_per_byte(graph: Graph, time_per_flash: float, repeated_bytes: int = 0) -> float:
    """The price at which a part of a model's flash is worth so many such parts of its time."""
    weights = {n.operator.weight_data for n in graph.nodes if isinstance(n.operator, Convolution)}
    flash = _OTHER_BYTES + repeated_bytes + sum(map(len, weights))
    return time_per_flash * _CYCLES_PER_MULTIPLY * graph.multiplies / flash


def price_flash(graph: Graph) -> Graph:
    """Layers of one shape may share code, and layers of equal weights may share constants."""
    graph = in_subgraphs(graph, price_flash)
    layers = {n: n.operator for n in graph.nodes if isinstance(n.operator, Convolution)}
    weights = {node: operator.weight_data for node, operator in layers.items()}

    pixels: Counter[Hashable] = Counter()
    for node, operator in layers.items():
        for shared in (operator.weights.shape, weights[node]):
            pixels[shared] += node.output.count // node.output.shape[3]

    is_scarce = any(operator.has_packed_weights for operator in layers.values())
    cycles = cycles_per_byte(graph, _TIME_PER_SCARCE_FLASH if is_scarce else _TIME_PER_FLASH)

    def priced(node: Node) -> list[Node] | None:
        if isinstance(node.operator, Softmax) and node.output.count:
            softmax = replace(node.operator, price=cycles / node.output.count)
            return [replace(node, operator=softmax)]
        if node not in layers or not node.output.count:
            return None
        operator = layers[node]
        price = FlashPrice(cycles / pixels[operator.weights.shape], cycles / pixels[weights[node]])
        return [replace(node, operator=replace(operator, price=price))]

    return graph.rewritten(priced)
