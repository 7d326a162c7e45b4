"""Compute the convolutions of a uint8 network in int8, for which cores have their tuned kernels.

An int8 that is 128 less, under a zero point that is 128 less, means the same number. So no result
changes. The nodes around the convolutions follow if they compute the same in both types. Where such
a stretch of the graph starts or ends, as at the model's own ends, a `FlipSign` converts in place.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Graph, Node
from snugnet.graph.operator import Operator
from snugnet.graph.structure import Copy, is_layout
from snugnet.graph.tensor import Tensor
from snugnet.ops.elementwise.add import Add
from snugnet.ops.elementwise.flip_sign import FlipSign, flipped, sign_offset
from snugnet.ops.elementwise.formula import LookUp
from snugnet.ops.elementwise.min_max import Extreme, Relu
from snugnet.ops.elementwise.quantize import Dequantize, Quantize, Requantize
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.movement.pad import Pad
from snugnet.ops.reduction.reduce import Largest, PositionOfExtreme, Sum
from snugnet.ops.reduction.softmax import Softmax
from snugnet.ops.window.pooling import MaxPool
from snugnet.ops.window.resize import ResizeNearest

_ON_STEPS = (Add, Dequantize, Quantize, Relu, Requantize, Softmax, Sum)
"""These see only the distance from a zero point. Products, averages and bilinear resizing round
uint8 in ways of their own."""
_ON_ORDER = (Copy, Extreme, Largest, MaxPool, PositionOfExtreme, ResizeNearest)
"""These only compare and copy stored values."""


def with_signed_bytes(graph: Graph) -> Graph:
    operators = _converted(graph)
    signed = {tensor: flipped(tensor) for node in operators for tensor in _bytes_of(node)}
    unconverted = (node for node in graph.nodes if node not in operators)
    stays_needed = {*graph.results, *(tensor for node in unconverted for tensor in node.inputs)}
    available = {node.output for node in operators}

    def rewritten(node: Node) -> list[Node] | None:
        if node not in operators:
            return None
        nodes = []
        for tensor in node.inputs:
            if tensor in signed and tensor.data is None and tensor not in available:
                nodes.append(Node(FlipSign(), (tensor,), signed[tensor], node.origin))
                available.add(tensor)

        *inputs, output = (signed.get(tensor, tensor) for tensor in (*node.inputs, node.output))
        nodes.append(Node(operators[node], tuple(inputs), output, node.origin))
        if node.output in signed and node.output in stays_needed:
            nodes.append(Node(FlipSign(), (output,), node.output, node.origin))
        return nodes

    return graph.rewritten(rewritten)


def _bytes_of(node: Node) -> list[Tensor]:
    return [tensor for tensor in (*node.inputs, node.output) if tensor.dtype == np.uint8]


def _converted(graph: Graph) -> dict[Node, Operator]:
    """The int8 operator of each node that uint8 tensors and other such nodes join to a filter."""
    operators = {node: operator for node in graph.nodes if (operator := _signed_operator(node))}
    touching: dict[Tensor, list[Node]] = defaultdict(list)
    for node in operators:
        for tensor in _bytes_of(node):
            touching[tensor].append(node)

    reached = set()
    waiting = [node for node in operators if isinstance(node.operator, Convolution)]
    while waiting:
        reached.add(node := waiting.pop())
        for tensor in _bytes_of(node):
            waiting += touching.pop(tensor, ())
    return {node: operator for node, operator in operators.items() if node in reached}


def _signed_operator(node: Node) -> Operator | None:
    operator, unsigned = node.operator, _bytes_of(node)
    if not unsigned or any(tensor.quantization is None for tensor in unsigned):
        return None
    if isinstance(operator, _ON_STEPS + _ON_ORDER):
        return operator
    if len(unsigned) <= len(node.inputs):
        return None

    if isinstance(operator, Convolution):
        return replace(operator, weights=flipped(operator.weights))
    offset = sign_offset(node.output.dtype)
    if isinstance(operator, Pad):
        return replace(operator, fill=operator.fill + offset)
    if isinstance(operator, LookUp):
        return replace(
            operator, results=(operator.results.astype(np.int16) + offset).astype(np.int8)
        )
    return operator if operator.only_moves or is_layout(node) else None
