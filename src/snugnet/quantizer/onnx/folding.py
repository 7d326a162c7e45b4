"""Folds constant factors and terms, such as a batch norm's, into the layers before them."""

import numpy as np
from onnx import NodeProto, helper

from snugnet.quantizer.network import Array
from snugnet.quantizer.onnx.flat import FlatGraph, attributes_of, kind_of, operand
from snugnet.quantizer.onnx.spelling import (
    DENSE,
    channel_axis,
    is_finite_constant,
    is_layer,
    spell_out,
)

RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")

_Terms = tuple[Array, Array]
"""A factor and an offset, in the shape of their tensor."""


def fold_layers(flat: FlatGraph) -> None:
    for node in flat.take_nodes():
        spell_out(flat, node)

    readers, writers = flat.readers(), dict[str, NodeProto]()
    sole = {name for name, nodes in readers.items() if len(nodes) == 1}
    for node in flat.take_nodes():
        terms = _affine_terms(flat, node)
        if terms and (last := _absorbing(flat, node.input[0], terms, writers, sole)):
            last.output[0], node = node.output[0], last
        else:
            node = (terms and _as_depthwise(flat, node, terms)) or node
            flat.nodes.append(node)
        writers.update(dict.fromkeys(node.output, node))


def _affine_terms(flat: FlatGraph, node: NodeProto) -> _Terms | None:
    kind, shape = kind_of(node), flat.floats.get(node.output[0])
    if shape is None or flat.floats.get(operand(node, 0)) != shape:
        return None

    factor, offset = np.ones((), np.float32), np.zeros((), np.float32)
    if kind in ("Add", "Mul") and is_finite_constant(flat, node.input[1]):
        data = flat.constants[node.input[1]]
        factor, offset = (data, offset) if kind == "Mul" else (factor, data)
    elif kind != "Identity":
        return None
    return np.broadcast_to(factor, shape), np.broadcast_to(offset, shape)


def _by_channel(terms: _Terms, axis: int) -> _Terms | None:
    """As vectors, if they vary along no other axis."""
    factors, offsets = (np.moveaxis(a, axis, -1).reshape(-1, a.shape[axis]) for a in terms)
    is_even = np.all(factors == factors[0]) and np.all(offsets == offsets[0])
    return (factors[0], offsets[0]) if is_even else None


def _absorbing(
    flat: FlatGraph, source: str, terms: _Terms, writers: dict[str, NodeProto], sole: set[str]
) -> NodeProto | None:
    """The source's writer, if it now gives the result. The layer may lie behind some views."""
    last = node = writers.get(source) if source in sole else None
    if last is None or last.output[0] != source:
        return None
    if np.all(terms[0] == 1) and not np.any(terms[1]):
        return last

    while node and kind_of(node) in (*RESHAPES, "Transpose") and node.input[0] in sole:
        shape = flat.floats[node.input[0]]
        if node.op_type == "Transpose":
            order = np.argsort(attributes_of(node).get("perm", range(len(shape))[::-1]))
            terms = terms[0].transpose(order), terms[1].transpose(order)
        terms = terms[0].reshape(shape), terms[1].reshape(shape)
        node = writers.get(node.input[0])

    if not (node and is_layer(flat, node)):
        return None
    if (vectors := _by_channel(terms, channel_axis(flat, node))) is None:
        return None
    _scale_layer(flat, node, *vectors)
    return last


def _scale_layer(flat: FlatGraph, layer: NodeProto, factors: Array, offsets: Array) -> None:
    weights, bias = (flat.constants[name] for name in layer.input[1:])
    if layer.op_type == DENSE:
        spread = factors
    elif layer.op_type == "Conv":
        spread = factors.reshape(-1, *[1] * (weights.ndim - 1))
    else:
        by_group = factors.reshape(-1, weights.shape[1], *[1] * (weights.ndim - 2))
        spread = by_group.repeat(len(weights) // len(by_group), axis=0)
    layer.input[1] = flat.constant(layer.input[1], weights * spread)
    layer.input[2] = flat.constant(layer.input[2], bias * factors + offsets)


def _as_depthwise(flat: FlatGraph, node: NodeProto, terms: _Terms) -> NodeProto | None:
    """A layer has a scale for each channel, where a `Mul` would round all factors to one grid."""
    result, rank = node.output[0], terms[0].ndim
    if rank not in (3, 4) or (vectors := _by_channel(terms, 1)) is None:
        return None
    factors, offsets = vectors
    if not (np.ptp(factors) or np.ptp(offsets)):
        return None
    weights = flat.constant(f"{result}_weights", factors.reshape(-1, *[1] * (rank - 1)))
    inputs = [node.input[0], weights, flat.constant(f"{result}_bias", offsets)]
    return helper.make_node("Conv", inputs, [result], node.name, group=len(factors))
