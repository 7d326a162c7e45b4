"""Spells operators out, so that each layer with constant weights has one form.

That is `Conv`, `ConvTranspose` or `DENSE`, on a source, weights and a bias.
"""

import math
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from snugnet.importers.onnx.operators.einsum import parse_equation
from snugnet.quantizer.onnx.flat import FlatGraph, attributes_of, kind_of, operand

DENSE = "Dense"
"""A `MatMul` with a constant matrix, and a bias. It is written as that, or as `Gemm`."""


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


def spell_out(flat: FlatGraph, node: NodeProto) -> None:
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
    elif kind == "Einsum" and len(node.input) == 2:
        _add_einsum(flat, node)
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


def _shape(flat: FlatGraph, name: str) -> Sequence[int]:
    return flat.constants[name].shape if name in flat.constants else flat.floats[name]


def _transposed(flat: FlatGraph, name: str, order: Sequence[int], result: str = "") -> str:
    if name in flat.constants:
        return flat.constant(name, flat.constants[name].transpose(order))
    result = result or _between(flat, f"{name}_transposed", [flat.floats[name][a] for a in order])
    if list(order) == sorted(order):
        return flat.add("Identity", [name], result)
    return flat.add("Transpose", [name], result, perm=order)


def _swapped(flat: FlatGraph, name: str, result: str = "") -> str:
    """With its last two axes exchanged."""
    *batch, rows, columns = range(len(_shape(flat, name)))
    return _transposed(flat, name, [*batch, columns, rows], result)


def _reshaped(flat: FlatGraph, name: str, shape: Sequence[int]) -> str:
    if name in flat.constants:
        return flat.constant(name, flat.constants[name].reshape(shape))
    if flat.floats[name] == tuple(shape):
        return name
    extents = flat.constant(f"{name}_shape", np.array(shape, np.int64))
    return flat.add("Reshape", [name, extents], _between(flat, f"{name}_reshaped", shape))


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


def _add_einsum(flat: FlatGraph, node: NodeProto) -> None:
    """As a product of matrices, unless it also broadcasts, sums one side or takes a diagonal."""
    shapes = [_shape(flat, name) for name in node.input]
    terms, wanted = parse_equation(attributes_of(node)["equation"], list(map(len, shapes)))
    sides = {pair for own in zip(terms, shapes, strict=True) for pair in zip(*own, strict=True)}
    extents, (one, other) = dict(sides), map(set, terms)
    is_product = len(extents) == len(sides) and one ^ other <= set(wanted)
    if not is_product or any(len(set(term)) < len(term) for term in terms):
        flat.nodes.append(node)
        return

    # Constant weights go on the right.
    pairs = sorted(zip(node.input, terms, strict=True), key=lambda pair: pair[0] in flat.constants)
    (left, of_left), (right, of_right) = pairs
    batch = [x for x in wanted if x in one & other]
    rows, columns = ([x for x in wanted if x not in term] for term in (of_right, of_left))
    inner = [x for x in of_left if x not in wanted]

    def shape_of(*groups: Sequence[str]) -> list[int]:
        return [math.prod(extents[x] for x in group) for group in (*batch, *groups)]

    def as_matrix(name: str, term: str, down: list[str], across: list[str]) -> str:
        ordered = _transposed(flat, name, list(map(term.index, batch + down + across)))
        return _reshaped(flat, ordered, shape_of(down, across))

    left, right = as_matrix(left, of_left, rows, inner), as_matrix(right, of_right, inner, columns)
    result = node.output[0]
    product = _add_product(flat, left, right, _between(flat, result, shape_of(rows, columns)))
    product = _reshaped(flat, product, shape_of(*rows, *columns))
    _transposed(flat, product, list(map((batch + rows + columns).index, wanted)), result)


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
