"""Take a transposition into a later one, or into a reduction, past views and elementwise layers.

A model that was converted from channels first wraps many of its layers so.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.structure import View, is_reshape
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ops.elementwise.broadcasting import only_broadcasts
from snugnet.ops.movement.axis_orders import Permutation, common_shape, groups_of
from snugnet.ops.movement.transpose import Transpose, permuted
from snugnet.ops.reduction.reduce import Fold, Reduction

Feeder = Callable[[Tensor], Node | None]
"""The node that computes a tensor, if nothing else reads that."""


def without_earlier_transpose(g: GraphBuilder, node: Node, feeder: Feeder) -> Tensor | None:
    """The result of a `Transpose` or a `Reduction`, from the source of a transposition before."""
    operator, source, links = node.operator, node.inputs[0], list[Node]()
    while (earlier := feeder(source)) and _takes_any_order(earlier):
        links.insert(0, earlier)
        source = earlier.inputs[0]
    if not (earlier and isinstance(earlier.operator, Transpose)):
        return None

    x, shape = earlier.inputs[0], node.inputs[0].shape
    move = Permutation(x.shape, earlier.operator.order)
    # A view would keep the links from fusing with what gives their floats.
    if not (x.is_float and links and not isinstance(links[0].operator, View)):
        x = g.view(x, replace(source, shape=x.shape))
    for link in links:
        if isinstance(link.operator, View):
            x = g.view(x, replace(link.output, shape=x.shape))
        elif any(other.count > 1 for other in link.inputs[1:]) and link.output.shape != move.result:
            return None
        else:
            others = (_unmoved(g, other, move) for other in link.inputs[1:])
            output = replace(link.output, shape=x.shape)
            g.nodes.append(Node(link.operator, (x, *others), output, link.origin))
            x = output

    if isinstance(operator, Reduction):
        return _reduced(g, node, operator, x, move)
    assert isinstance(operator, Transpose)
    both = move.then(Permutation(shape, operator.order))
    return _permuted(g, x, both, node.output.shape) if both else None


def _takes_any_order(node: Node) -> bool:
    source, *others = node.inputs or (node.output,)
    if isinstance(node.operator, View):
        return is_reshape(node)
    is_plain = source.shape == node.output.shape and all(t.data is not None for t in others)
    codings = (tensor.quantization for tensor in (*node.inputs, node.output))
    has_one_scale = all(coding is None or len(coding.scales) == 1 for coding in codings)
    return only_broadcasts(node) and is_plain and has_one_scale


def _unmoved(g: GraphBuilder, constant: Tensor, move: Permutation) -> Tensor:
    if constant.count == 1:
        return g.reshape(constant, ())
    return g.add(Transpose(move.inverse().order), g.with_rank(constant, len(move.shape)))


def _permuted(g: GraphBuilder, x: Tensor, move: Permutation, shape: Shape) -> Tensor:
    """Straight to a shape, or from that of `x`, since a product can take in such a move."""
    back = move.merged().inverse()
    if straight := _from_shape(back, shape):
        return permuted(g, x, straight.inverse())
    by_rows = back.in_rows(min(back.shape[0], x.rows)).inverse()
    return permuted(g, x, _from_shape(move.merged(), x.shape) or by_rows)


def _from_shape(move: Permutation, shape: Shape) -> Permutation | None:
    """The same move of one item that has this shape, if its axes allow."""
    long = tuple(extent for extent in shape if extent > 1)
    if shape != (1, *long) or common_shape(move.shape, long) != long:
        return None
    return Permutation(shape, (0, *(axis + 1 for axis in move.refined(long).order)))


def _reduced(
    g: GraphBuilder, node: Node, reduction: Reduction, x: Tensor, move: Permutation
) -> Tensor | None:
    """Only if the terms of each result are then evenly spaced, as the tuned kernels take them."""
    shape = node.inputs[0].shape
    if (fine := common_shape(move.result, shape)) is None:
        return None
    move = move.inverse().refined(fine).inverse()
    groups = groups_of(shape, fine)
    terms = [move.order[axis] for coarse in sorted(reduction.axes) for axis in groups[coarse]]
    if not terms or (terms != sorted(terms) and not isinstance(reduction, Fold)):
        return None
    first, stop = min(terms), max(terms) + 1
    if stop - first > len(terms):
        return None

    runs = (move.shape[:first], move.shape[first:stop], move.shape[stop:])
    lines = g.reshape(x, (1, *map(math.prod, runs)))
    result = g.add(replace(reduction, axes=frozenset({2})), lines, like=node.output)
    kept = (*runs[0], *[1] * len(terms), *runs[2])
    return _permuted(g, result, Permutation(kept, move.order), node.output.shape)
