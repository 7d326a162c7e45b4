"""The import rule for `Einsum`, as sums and products of matrices."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from snugnet.importers.onnx.moves import sliced
from snugnet.importers.onnx.operation import OnnxOp, OnnxRule, integers
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError
from snugnet.support.text import quoted


class _Term(NamedTuple):
    value: Value
    labels: str


def einsum(op: OnnxOp) -> Value:
    values = op.present_inputs
    labels, wanted = parse_equation(op.attributes["equation"], [value.rank for value in values])
    result, *rest = (_diagonal(op, term) for term in map(_Term, values, labels))
    while rest:
        other, *rest = rest
        result = _contracted(op, result, other, wanted + "".join(term.labels for term in rest))
    return _ordered(_summed(op, result, wanted), wanted)


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each input, and of the result. An ellipsis becomes digits, from the right."""
    inputs, is_explicit, wanted = equation.replace(" ", "").partition("->")
    terms, widest = [], ""
    for labels, rank in zip(inputs.split(","), ranks, strict=True):
        digits = "76543210"[8 - rank + len(labels.replace("...", "")) :]
        terms.append(labels.replace("...", digits))
        widest = max(widest, digits, key=len)
        if len(terms[-1]) != rank:
            raise MalformedError(f"{quoted(equation)} does not fit its inputs")

    if not is_explicit:
        wanted = "..." + "".join(sorted(x for x in inputs if x.isalpha() and inputs.count(x) == 1))
    return terms, wanted.replace("...", widest)


def _ordered(term: _Term, labels: str) -> Value:
    return term.value.transposed(tuple(map(term.labels.index, labels)))


def _diagonal(op: OnnxOp, term: _Term) -> _Term:
    value, labels = term
    repeated = next((label for label in labels if labels.count(label) > 1), None)
    if repeated is None:
        return term

    first, last = labels.index(repeated), labels.rindex(repeated)
    others = [axis for axis in range(value.rank) if axis not in (first, last)]
    moved, size = value.transposed((*others, first, last)), value.shape[first]
    flat = op.net.reshaped(moved, (*moved.shape[:-2], size * size))
    taken = sliced(op.net, flat, {len(others): range(0, size * size, size + 1)})
    return _diagonal(op, _Term(taken, "".join(labels[axis] for axis in others) + repeated))


def _summed(op: OnnxOp, term: _Term, needed: str) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    total = op.call("ReduceSum", term.value, integers(*axes), keepdims=0)
    return _Term(total, "".join(label for label in term.labels if label in needed))


def _contracted(op: OnnxOp, left: _Term, right: _Term, needed: str) -> _Term:
    left, right = _summed(op, left, needed + right.labels), _summed(op, right, needed + left.labels)
    shared = [label for label in left.labels if label in right.labels]
    batch = "".join(label for label in shared if label in needed)
    inner = "".join(label for label in shared if label not in needed)
    rows, columns = ("".join(x for x in term.labels if x not in shared) for term in (left, right))

    def extents(term: _Term, labels: str) -> list[int]:
        return [term.value.shape[term.labels.index(label)] for label in labels]

    def as_matrix(term: _Term, down: str, across: str) -> Value:
        sides = (math.prod(extents(term, labels)) for labels in (down, across))
        return op.net.reshaped(
            _ordered(term, batch + down + across), (*extents(term, batch), *sides)
        )

    product = op.call("MatMul", as_matrix(left, rows, inner), as_matrix(right, inner, columns))
    shape = (*product.shape[:-2], *extents(left, rows), *extents(right, columns))
    return _Term(op.net.reshaped(product, shape), batch + rows + columns)


RULES = {"Einsum": OnnxRule(einsum)}
