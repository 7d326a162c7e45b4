"""Import rules for linear models and support vector machines, as dense layers."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.onnx.ml.scores import (
    best_class,
    both_scores,
    class_by_cut,
    classes_of,
    dense,
    floats,
    matrix,
    ml_rules,
    samples,
    transform_of,
    transformed,
)
from snugnet.importers.onnx.operation import Imported, OnnxOp, integers
from snugnet.importers.onnx.types import FLOAT
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError
from snugnet.ir.expr import select
from snugnet.ops.reduction.coupling import CouplePairs
from snugnet.support import limits
from snugnet.support.text import brief

Matrix = NDArray[np.float64]

_LARGEST_EXPANDED = 32
"""An exponent's terms up to this size may cancel, and leave the kernel good to some 1e-5."""
_LEAST_CHANCE = 1e-7
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MOST_MULTIPLIED, _MOST_DENSE = 8, 4


def linear_regressor(op: OnnxOp) -> Value:
    return transformed(op, _linear(op, op.attributes["targets"]))


def linear_classifier(op: OnnxOp) -> Imported:
    classes = classes_of(op)
    scores = _linear(op, len(op.attributes.get("intercepts", classes)))
    if scores.shape[1] > 1:
        return [best_class(op, scores, classes), transformed(op, scores)]
    if len(classes) != 2:
        return [class_by_cut(op, scores, 0, (0, 1)), transformed(op, scores)]
    return [class_by_cut(op, scores, 0, classes), both_scores(op, scores, is_share=True)]


def _linear(op: OnnxOp, count: int) -> Value:
    source = samples(op)
    bias = matrix(op, "intercepts", 1, count)[0] if op.attributes.get("intercepts") else None
    return dense(op, source, matrix(op, "coefficients", count, source.shape[1]), bias)


def svm_regressor(op: OnnxOp) -> Value:
    source, count, bias = samples(op), op.attributes["n_supports"], matrix(op, "rho", 1, 1)[0]
    if count > 0:
        vectors = matrix(op, "support_vectors", count, source.shape[1])
        score = _decisions(op, source, vectors, matrix(op, "coefficients", 1, count), bias)
    else:
        score = dense(op, source, matrix(op, "coefficients", 1, source.shape[1]), bias)
    if op.attributes["one_class"]:
        return op.net.formula("side", lambda x: select(x > 0.0, 1.0, -1.0), [score], FLOAT)
    return score


def svm_classifier(op: OnnxOp) -> Imported:
    """Each pair of classes has a decision, which is a vote for the first if it is positive."""
    source, classes = samples(op), classes_of(op)
    sizes, count = op.attributes.get("vectors_per_class", []), len(classes)
    if not any(sizes):
        return _without_vectors(op, source, classes)
    if len(sizes) != count or count < 2 or min(sizes) < 0:
        raise MalformedError(f"its vectors_per_class do not suit {count:,} classes")
    limits.SVM_CLASSES.check(count, "it has", "Train a linear model or a forest")

    decisions = _pair_decisions(op, source, sizes)

    if count == 2:
        label = class_by_cut(op, decisions, 0, classes[::-1])
    else:
        wins = op.net.formula("wins", lambda x: select(x > 0.0, 1.0, 0.0), [decisions], FLOAT)
        first, second = np.eye(count)[_pairs(count)]
        label = best_class(op, dense(op, wins, (first - second).T, np.arange(count)), classes)

    if op.attributes.get("prob_a"):
        return [label, transformed(op, _probabilities(op, decisions, count))]
    if count == 2:
        return [label, both_scores(op, decisions, is_share=transform_of(op) != "NONE")]
    return [label, transformed(op, decisions)]


def _without_vectors(op: OnnxOp, source: Value, classes: list[int]) -> Imported:
    weights = matrix(op, "coefficients", len(classes), source.shape[1])
    scores = dense(op, source, weights, np.full(len(classes), op.attributes["rho"][0]))
    if len(classes) != 2:
        return [best_class(op, scores, classes), transformed(op, scores)]

    # Here onnxruntime picks the second class whenever either score is high.
    cut = floats(0.5 if weights.min() >= 0 else np.finfo(np.float32).smallest_subnormal)
    is_high = op.call("GreaterOrEqual", op.call("ReduceMax", scores, integers(1), keepdims=0), cut)
    label = op.call("Where", is_high, np.int64(classes[1]), best_class(op, scores, classes))
    return [label, transformed(op, scores)]


def _probabilities(op: OnnxOp, decisions: Value, classes: int) -> Value:
    """Platt's sigmoid for each pair."""
    slope, offset = (floats(-matrix(op, f"prob_{n}", 1, decisions.shape[1])) for n in "ab")
    chances = op.call("Sigmoid", op.call("Add", op.call("Mul", decisions, slope), offset))
    chances = op.call("Clip", chances, floats(_LEAST_CHANCE), floats(1 - _LEAST_CHANCE))
    return Value.of(op.net.add(CouplePairs(classes), op.net.numbers(chances)))


def _pairs(classes: int) -> NDArray[np.int64]:
    """The first class of each pair, and the second."""
    return np.array(np.triu_indices(classes, 1))


def _pair_decisions(op: OnnxOp, source: Value, sizes: list[int]) -> Value:
    """A vector has a coefficient against each class but its own."""
    count, (first, second) = len(sizes), _pairs(len(sizes))
    vectors = matrix(op, "support_vectors", sum(sizes), source.shape[1])
    coefficients = matrix(op, "coefficients", count - 1, len(vectors))
    bias, ends = matrix(op, "rho", 1, len(first))[0], np.cumsum([0, *sizes])

    if count <= _MOST_DENSE or op.attributes["kernel_type"] == "LINEAR" or 0 in sizes:
        limits.CONSTANT_BYTES.check(8 * len(first) * len(vectors), "its decisions' weights take")
        owners = np.repeat(np.arange(count), sizes)
        weights = np.where(owners == first[:, None], coefficients[second - 1], 0)
        weights += np.where(owners == second[:, None], coefficients[first], 0)
        return _decisions(op, source, vectors, weights, bias)

    # With many classes, most of those weights would be zeros.
    kernel, parts = _kernel(op, source, vectors), []
    for start, end in pairwise(ends):
        own = op.call("Slice", kernel, integers(start), integers(end), integers(1))
        parts.append(dense(op, own, coefficients[:, start:end]))
    sums = op.call("Concat", *parts, axis=1)
    places = (first * (count - 1) + second - 1, second * (count - 1) + first)
    both = op.call("Add", *(op.call("Gather", sums, each, axis=1) for each in places))
    return op.call("Add", both, floats(bias))


def _decisions(op: OnnxOp, source: Value, vectors: Matrix, weights: Matrix, bias: Matrix) -> Value:
    if op.attributes["kernel_type"] == "LINEAR":
        return dense(op, source, weights @ vectors, bias)

    # A class's vectors lie together and have one sign. Mixed evenly, they keep the running sum
    # small, and with it the rounding.
    mixed = np.argsort(np.arange(len(vectors)) * _GOLDEN_RATIO % 1)
    return dense(op, _kernel(op, source, vectors[mixed]), weights[:, mixed], bias)


def _kernel(op: OnnxOp, source: Value, vectors: Matrix) -> Value:
    kind = op.attributes["kernel_type"]
    gamma, offset, degree = matrix(op, "kernel_params", 1, 3)[0]
    if kind == "RBF":
        return op.call("Exp", _exponents(op, source, vectors, gamma))
    if kind not in ("POLY", "SIGMOID"):
        raise MalformedError(f"there is no kernel_type {brief(kind)}")

    products = dense(op, source, gamma * vectors, np.full(len(vectors), offset))
    if kind == "SIGMOID":
        return op.call("Tanh", products)
    if degree in range(1, _MOST_MULTIPLIED + 1):
        return op.net.formula("power", lambda x: x ** int(degree), [products], FLOAT)
    return op.call("Pow", products, floats(degree))


def _exponents(op: OnnxOp, source: Value, vectors: Matrix, gamma: float) -> Value:
    """The squared distance to each vector, times -gamma. Expanded, most of it is a dense layer."""
    centre = floats(vectors.mean(axis=0))
    own = gamma * np.square(vectors - centre).sum(axis=1)
    if not np.abs(own).max() <= _LARGEST_EXPANDED:
        gaps = op.call("Sub", op.call("Unsqueeze", source, integers(1)), floats(vectors))
        distances = op.call("ReduceSumSquare", gaps, integers(2), keepdims=0)
        return op.call("Mul", distances, floats(-gamma))

    centred = op.call("Sub", source, centre)
    length = op.call("Mul", op.call("ReduceSumSquare", centred, integers(1)), floats(gamma))
    return op.call("Sub", dense(op, centred, 2 * gamma * (vectors - centre), -own), length)


_KERNELS = "Every kernel"

RULES = ml_rules(
    LinearClassifier=(linear_classifier, ""),
    LinearRegressor=(linear_regressor, ""),
    SVMClassifier=(svm_classifier, _KERNELS),
    SVMRegressor=(svm_regressor, _KERNELS),
)
