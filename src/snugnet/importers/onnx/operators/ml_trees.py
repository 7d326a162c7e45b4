"""Import rules for ensembles of decision trees."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.onnx.ml.scores import (
    best_class,
    both_scores,
    class_by_cut,
    classes_of,
    floats,
    ml_rules,
    samples,
    transformed,
)
from snugnet.importers.onnx.ml.trees import (
    FileTrees,
    forest_of,
    read_new_form,
    read_old_form,
    reals,
)
from snugnet.importers.onnx.operation import Imported, OnnxOp, integers
from snugnet.importers.onnx.types import FLOAT
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError
from snugnet.ir.expr import Expr, select
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.trees.ensemble import TreeEnsemble
from snugnet.support.text import brief

_AGGREGATES: dict[str, tuple[np.ufunc, Callable[[Expr, Expr], Expr], float]] = {
    "AVERAGE": (np.add, arithmetic.add, 0.0),
    "SUM": (np.add, arithmetic.add, 0.0),
    "MIN": (np.minimum, arithmetic.least, np.inf),
    "MAX": (np.maximum, arithmetic.greatest, -np.inf),
}
_TIE = 1e-6
"""How near to one half a sum of votes is a tie."""


def regressor(op: OnnxOp) -> Value:
    return _regression(op, read_old_form(op.attributes, "target"))


def ensemble(op: OnnxOp) -> Value:
    return _regression(op, read_new_form(op.attributes))


def _regression(op: OnnxOp, file: FileTrees) -> Value:
    given = op.attributes["aggregate_function"]
    aggregate = dict(enumerate(_AGGREGATES)).get(given, given)
    if aggregate not in _AGGREGATES:
        raise MalformedError(f"there is no aggregate_function {brief(str(given))}")
    scores = _scores(op, file, op.attributes.get("n_targets", 0), aggregate)
    return transformed(op, _with_bases(op, scores, reals(op.attributes, "base_values")))


def classifier(op: OnnxOp) -> Imported:
    file, classes = read_old_form(op.attributes, "class"), classes_of(op)
    bases = reals(op.attributes, "base_values")
    is_positive = bool(np.all(file.weights >= 0))
    are_shares = is_positive and not bases.any() and op.attributes["post_transform"] == "NONE"
    if len(classes) != 2 or set(file.targets.tolist()) != {0}:
        scores = _scores(op, file, len(classes), are_shares=are_shares)
        is_first_only = (len(classes), len(bases)) == (2, 1)
        scores = _with_bases(op, scores, np.append(bases, 0) if is_first_only else bases)
        return [best_class(op, scores, classes), transformed(op, scores)]

    # Exporters write the second class's score alone, under the number of the first.
    score = _with_bases(op, _scores(op, file, 1, are_shares=are_shares), bases[:1])
    label = class_by_cut(op, score, _half(file) if is_positive else 0, classes)
    if len(bases) < 2:
        return [label, both_scores(op, score, is_share=is_positive)]
    return [label, transformed(op, op.call("Pad", score, integers(0, 0, 0, 1)))]


def _half(file: FileTrees) -> float:
    """The cut between two classes. In a tie of votes, the rounding of a float sum decides."""
    vote = floats(file.weights.max())
    half = len(file.roots) // 2
    if not half or abs(float(vote) * half - 0.5) > _TIE:
        return 0.5
    return 0.5 - _TIE if np.full(half, vote).cumsum()[-1] > 0.5 else 0.5 + _TIE


def _scores(
    op: OnnxOp, file: FileTrees, targets: int, aggregate: str = "SUM", are_shares: bool = False
) -> Value:
    source, (merge, combine, neutral) = samples(op), _AGGREGATES[aggregate]
    if aggregate == "AVERAGE":
        file = replace(file, weights=file.weights / max(len(file.roots), 1))
    forest = forest_of(file, source.shape[1], targets, merge, neutral)
    if are_shares and file.weights.max(initial=0) * len(file.roots) < 1 + _TIE:
        forest = replace(forest, gives_shares=True)

    scores = Value.of(op.net.add(TreeEnsemble(forest, combine, neutral), op.net.numbers(source)))
    if not neutral:
        return scores
    return op.net.formula("unscored", lambda x: select(x.equals(neutral), 0.0, x), [scores], FLOAT)


def _with_bases(op: OnnxOp, scores: Value, bases: NDArray[np.float64]) -> Value:
    if bases.size not in (0, scores.shape[1]):
        raise MalformedError(f"it has {bases.size:,} base_values for {scores.shape[1]:,} scores")
    return op.call("Add", scores, floats(bases)) if bases.any() else scores


_NOTE = "See [trees](scikit-learn.md#trees)"

RULES = ml_rules(
    TreeEnsemble=(ensemble, _NOTE),
    TreeEnsembleClassifier=(classifier, _NOTE),
    TreeEnsembleRegressor=(regressor, _NOTE),
)
