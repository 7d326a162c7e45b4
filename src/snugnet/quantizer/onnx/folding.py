"""Gives each layer with constant weights one form, into which its scales and biases are folded.

That is `Conv`, `ConvTranspose` or `DENSE`, on a source, weights and a bias.
"""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, helper

from snugnet.quantizer.network import Array
from snugnet.quantizer.onnx.flat import FlatGraph, attributes_of, kind_of, operand

DENSE = "Dense"
"""A `MatMul` with a constant matrix, and a bias. It is written as that, or as `Gemm`."""
RECURRENT = ("GRU", "LSTM", "RNN")
RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def fold_layers(flat: FlatGraph) -> None:
    for node in flat.take_nodes():
        _spell_out(flat, node)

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


def is_layer(flat: FlatGraph, node: NodeProto) -> bool:
    """Convolutions over three axes have no integer kernel."""
    kind, rank = kind_of(node), len(flat.floats.get(operand(node, 0), ()))
    if kind not in ("Conv", "ConvTranspose"):
        return kind == DENSE
    return rank in (3, 4) and all(is_finite_constant(flat, n) for n in node.input[1:] if n)


def is_finite_constant(flat: FlatGraph, name: str) -> bool:
    data = flat.constants.get(name)
    return data is not None and data.dtype == np.float32 and bool(np.isfinite(data).all())


def channel_axis(flat: FlatGraph, layer: NodeProto) -> int:
    return len(flat.floats[layer.input[0]]) - 1 if layer.op_type == DENSE else 1


def _spell_out(flat: FlatGraph, node: NodeProto) -> None:
    """A constant factor or term becomes the second operand of a `Mul` or an `Add`."""
    kind, (result, *others), attributes = kind_of(node), node.output, attributes_of(node)
    computed = [name for name in node.input if name and name not in flat.constants]
    if not all(name in flat.floats for name in (result, *computed)):
        flat.nodes.append(node)
    elif kind == "Cast" or (kind == "Dropout" and not any(others)):
        flat.add("Identity", node.input[:1], result)
    elif kind == "Where" and (chosen := _always_chosen(flat, node)):
        flat.add("Identity", [chosen], result)
    elif kind == "Gemm":
        _add_gemm(flat, node)
    elif kind == "MatMul":
        _add_product(flat, node.input[0], node.input[1], result)
    elif kind in ("Add", "Div", "Mul", "Sub", "Sum") and len(node.input) == 2:
        _add_arithmetic(flat, kind, node.input[0], node.input[1], result)
    elif kind == "BatchNormalization" and not attributes.get("training_mode"):
        _add_batch_norm(flat, node, attributes.get("epsilon", 1e-5))
    elif kind == "AveragePool" and set(attributes.get("dilations", ())) == {1}:
        del attributes["dilations"]  # onnxruntime's integer pool rejects it.
        flat.add(kind, node.input, result, **attributes)
    else:
        if is_layer(flat, node) and not operand(node, 2):
            bias = np.zeros(flat.floats[result][1], np.float32)
            node.input[2:] = [flat.constant(f"{result}_bias", bias)]
        flat.nodes.append(node)


def _always_chosen(flat: FlatGraph, where: NodeProto) -> str | None:
    """The body of `Attention` guards against rows that a mask hides whole, even with no mask."""
    if (condition := flat.constants.get(where.input[0])) is None:
        return None
    chosen = where.input[1 if condition.all() else 2]
    is_same = flat.floats.get(chosen) == flat.floats[where.output[0]]
    return chosen if is_same and condition.all() == condition.any() else None


def _between(flat: FlatGraph, hint: str, shape: Sequence[int]) -> str:
    flat.floats[name := flat.fresh(hint)] = tuple(shape)
    return name


def _swapped(flat: FlatGraph, name: str, result: str = "") -> str:
    """With its last two axes exchanged."""
    if name in flat.constants:
        return flat.constant(name, flat.constants[name].swapaxes(-1, -2))
    *batch, rows, columns = flat.floats[name]
    order = [*range(len(batch)), len(batch) + 1, len(batch)]
    result = result or _between(flat, f"{name}_transposed", (*batch, columns, rows))
    return flat.add("Transpose", [name], result, perm=order)


def _add_gemm(flat: FlatGraph, node: NodeProto) -> None:
    attributes, result = attributes_of(node), node.output[0]
    left, right = (
        _swapped(flat, name) if attributes.get(flag) else name
        for name, flag in zip(node.input, ("transA", "transB"), strict=False)
    )

    def scaled(name: str, factor: float) -> str:
        if name in flat.constants:
            return flat.constant(name, flat.constants[name] * np.float32(factor))
        factors = flat.constant("factor", np.array(factor, np.float32))
        return flat.add("Mul", [name, factors], _between(flat, name, flat.floats[name]))

    product = _add_product(flat, left, right, _between(flat, result, flat.floats[result]))
    product = scaled(product, attributes.get("alpha", 1))
    if bias := operand(node, 2):
        flat.add("Add", [product, scaled(bias, attributes.get("beta", 1))], result)
    else:
        flat.add("Identity", [product], result)


def _add_product(flat: FlatGraph, left: str, right: str, result: str) -> str:
    def is_matrix(name: str) -> bool:
        return is_finite_constant(flat, name) and flat.constants[name].ndim == 2

    if is_matrix(right) and left in flat.floats:
        bias = flat.constant(f"{result}_bias", np.zeros(flat.floats[result][-1], np.float32))
        return flat.add(DENSE, [left, right, bias], result)
    if is_matrix(left) and len(flat.floats.get(right, ())) > 1:
        *batch, rows, columns = flat.floats[result]
        mirrored = _between(flat, f"{result}_transposed", (*batch, columns, rows))
        _add_product(flat, _swapped(flat, right), _swapped(flat, left), mirrored)
        return _swapped(flat, mirrored, result)
    return flat.add("MatMul", [left, right], result)


def _add_arithmetic(flat: FlatGraph, kind: str, left: str, right: str, result: str) -> None:
    kind, data = "Add" if kind == "Sum" else kind, flat.constants.get(right)
    if kind in ("Add", "Mul") and left in flat.constants:
        left, right = right, left
    elif kind == "Sub" and data is not None:
        kind, right = "Add", flat.constant(right, np.asarray(-data))
    elif kind == "Div" and data is not None and np.all(np.abs(data) > np.finfo("f4").tiny):
        kind, right = "Mul", flat.constant(right, np.asarray(1 / data))
    flat.add(kind, [left, right], result)


def _add_batch_norm(flat: FlatGraph, node: NodeProto, epsilon: float) -> None:
    (source, *names), result = node.input, node.output[0]
    if not all(name in flat.constants for name in names):
        flat.nodes.append(node)
        return

    shape = flat.floats[result]
    by_channel = (-1, *[1] * (len(shape) - 2))
    scale, bias, mean, variance = (flat.constants[name].reshape(by_channel) for name in names)
    factors = scale / np.sqrt(variance + np.float32(epsilon))
    scaled = _between(flat, result, shape)
    flat.add("Mul", [source, flat.constant(names[0], factors)], scaled)
    flat.add("Add", [scaled, flat.constant(names[1], bias - mean * factors)], result)


_Terms = tuple[Array, Array]
"""A factor and an offset, in the shape of their tensor."""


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
