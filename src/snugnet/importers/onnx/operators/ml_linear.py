"""Import rules for linear models and support vector machines."""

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
from snugnet.ops.machines.coupling import CouplePairs
from snugnet.ops.machines.decisions import Decisions
from snugnet.ops.machines.similarities import (
    PolynomialKernel,
    RadialKernel,
    SigmoidKernel,
    Similarity,
)
from snugnet.support import limits
from snugnet.support.text import brief

Matrix = NDArray[np.float64]

_LEAST_CHANCE = 1e-7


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
        score = _decisions(op, source, [count, 0])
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

    decisions = _decisions(op, source, sizes)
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


def _decisions(op: OnnxOp, source: Value, sizes: list[int]) -> Value:
    """For each pair of classes. A vector has a coefficient against each class but its own."""
    count, (first, second) = len(sizes), _pairs(len(sizes))
    vectors = matrix(op, "support_vectors", sum(sizes), source.shape[1])
    coefficients = matrix(op, "coefficients", count - 1, len(vectors))
    bias = matrix(op, "rho", 1, len(first))[0]
    source, vectors = _centred(op, source, vectors)
    if similarity := _similarity(op, vectors, coefficients):
        decisions = Decisions(similarity, coefficients, bias, sizes)
        return Value.of(op.net.add(decisions, op.net.numbers(source)))

    limits.CONSTANT_BYTES.check(8 * len(first) * len(vectors), "its decisions' weights take")
    owners = np.repeat(np.arange(count), sizes)
    weights = np.where(owners == first[:, None], coefficients[second - 1], 0)
    weights += np.where(owners == second[:, None], coefficients[first], 0)
    if op.attributes["kernel_type"] == "LINEAR":
        return dense(op, source, weights @ vectors, bias)
    return dense(op, _kernel_in_floats(op, source, vectors), weights, bias)


def _centred(op: OnnxOp, source: Value, vectors: Matrix) -> tuple[Value, Matrix]:
    """A radial kernel sees only differences, so an unscaled feature need not spend its digits."""
    if op.attributes["kernel_type"] == "RBF" and np.isfinite(vectors).all():
        gamma = matrix(op, "kernel_params", 1, 3)[0, 0]
        if gamma > 0 and (centre := RadialKernel.centre(vectors, gamma)).any():
            return op.call("Sub", source, centre), vectors - centre
    return source, vectors


def _similarity(op: OnnxOp, vectors: Matrix, coefficients: Matrix) -> Similarity | None:
    """None if the kernel is linear, or beyond the range of fixed point."""
    kind = op.attributes["kernel_type"]
    if kind not in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        raise MalformedError(f"there is no kernel_type {brief(kind)}")
    if kind == "LINEAR":
        return None
    gamma, offset, degree = matrix(op, "kernel_params", 1, 3)[0].tolist()
    if not np.isfinite(floats([gamma, offset, vectors.sum(), 2 * abs(coefficients).sum()])).all():
        return None

    if kind == "SIGMOID":
        return SigmoidKernel(vectors, gamma, offset)
    if kind == "POLY" and degree in PolynomialKernel.DEGREES:
        return PolynomialKernel(vectors, gamma, offset, int(degree))
    if kind == "RBF" and gamma > 0 and (radial := RadialKernel(vectors, gamma)).is_precise:
        return radial
    return None


def _kernel_in_floats(op: OnnxOp, source: Value, vectors: Matrix) -> Value:
    kind = op.attributes["kernel_type"]
    gamma, offset, degree = matrix(op, "kernel_params", 1, 3)[0]
    if kind == "RBF":
        gaps = op.call("Sub", op.call("Unsqueeze", source, integers(1)), floats(vectors))
        distances = op.call("ReduceSumSquare", gaps, integers(2), keepdims=0)
        return op.call("Exp", op.call("Mul", distances, floats(-gamma)))
    products = dense(op, source, gamma * vectors, np.full(len(vectors), offset))
    return op.call("Pow", products, floats(degree)) if kind == "POLY" else op.call("Tanh", products)


_KERNELS = "Every kernel"

RULES = ml_rules(
    LinearClassifier=(linear_classifier, ""),
    LinearRegressor=(linear_regressor, ""),
    SVMClassifier=(svm_classifier, _KERNELS),
    SVMRegressor=(svm_regressor, _KERNELS),
)
