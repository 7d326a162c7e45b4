"""What the models of `ai.onnx.ml` do before and after their own work.

Where the standard is vague, as it is about two classes with one score, this follows onnxruntime.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.importers.onnx.operation import Imported, OnnxOp, OnnxRule, integers
from snugnet.importers.onnx.types import FLOAT, INT64
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError
from snugnet.ir import Expr, libm
from snugnet.ir.expr import const, select
from snugnet.support.text import brief

DOMAIN = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")

_ZERO = 1e-7
"""SOFTMAX_ZERO leaves out the scores that are no larger than this."""
_WINITZKI = 0.147
"""The constant of the approximation to the inverse error function that PROBIT is defined by."""


def ml_rules(**rules: tuple[Callable[[OnnxOp], Imported], str]) -> dict[str, OnnxRule]:
    """The rules check their own shapes. An infinite weight spreads, as it does in a run."""

    def run(convert: Callable[[OnnxOp], Imported], op: OnnxOp) -> Imported:
        if op.schema is None:
            raise MalformedError(f"version {op.opset} of {DOMAIN} does not have this operator")
        with np.errstate(all="ignore"):
            return convert(op)

    return {
        f"{DOMAIN}::{name}": OnnxRule(partial(run, convert), note, is_checked=False)
        for name, (convert, note) in rules.items()
    }


def floats(numbers: ArrayLike) -> NDArray[np.float32]:
    return np.asarray(numbers, np.float32)


def samples(op: OnnxOp) -> Value:
    """The input as a matrix of floats, with a row for each sample."""
    source = op.input()
    if source.rank not in (1, 2):
        raise MalformedError(f"its input must be a vector or a matrix, not {list(source.shape)}")
    return op.net.reshaped(op.cast(source, FLOAT), (1, *source.shape)[-2:])


def matrix(op: OnnxOp, name: str, rows: int, columns: int) -> NDArray[np.float64]:
    numbers = np.array(op.attributes.get(name, []), float)
    if numbers.size != rows * columns or not numbers.size:
        raise MalformedError(f"it has {numbers.size:,} {name}, and not {rows:,} x {columns:,}")
    return numbers.reshape(rows, columns)


def dense(op: OnnxOp, source: Value, weights: ArrayLike, bias: ArrayLike | None = None) -> Value:
    """The weights have a row for each result."""
    return op.call(
        "Gemm", source, floats(weights), None if bias is None else floats(bias), transB=1
    )


def transform_of(op: OnnxOp) -> str:
    given = op.attributes["post_transform"]
    name = dict(enumerate(TRANSFORMS)).get(given, given)
    if name not in TRANSFORMS:
        raise MalformedError(f"there is no post_transform {brief(str(given))}")
    return str(name)


def transformed(op: OnnxOp, scores: Value) -> Value:
    """A lone score takes only PROBIT."""
    name = transform_of(op)
    if name == "PROBIT":
        return op.net.formula("probit", _probit, [scores], FLOAT)
    if name == "NONE" or scores.shape[1] == 1:
        return scores
    if name != "SOFTMAX_ZERO":
        return op.call("Sigmoid" if name == "LOGISTIC" else "Softmax", scores)

    def without_zeros(score: Expr) -> Expr:
        return select(abs(score) > _ZERO, score, -np.inf)

    return op.call("Softmax", op.net.formula("nonzero", without_zeros, [scores], FLOAT))


def _probit(share: Expr) -> Expr:
    centred = 2.0 * share - 1.0
    logarithm = libm("log", (1.0 - centred) * (1.0 + centred))
    middle = 2 / (3.14159 * _WINITZKI) + 0.5 * logarithm
    size = libm("sqrt", libm("sqrt", middle * middle - 1 / _WINITZKI * logarithm) - middle)
    return select(centred < 0.0, -size, size) * 2**0.5


def both_scores(op: OnnxOp, score: Value, *, is_share: bool) -> Value:
    """From the second class's score to both. The first has the rest of one, or the opposite."""
    if transform_of(op) == "PROBIT":
        raise MalformedError("PROBIT gives only one of the two classes a score")
    both = op.call("Mul", score, floats([-1, 1]))
    if transform_of(op) == "LOGISTIC":
        return op.call("Sigmoid", both)
    return op.call("Add", both, floats([1, 0])) if is_share else both


def classes_of(op: OnnxOp) -> list[int]:
    """Labels of text are numbers by now."""
    classes = op.attributes.get("classlabels_ints") or op.attributes.get("classlabels_int64s")
    if not classes:
        raise MalformedError("it has no class labels")
    return list(classes)


def best_class(op: OnnxOp, scores: Value, classes: Sequence[int]) -> Value:
    if len(classes) != scores.shape[1]:
        raise MalformedError(f"it has {len(classes):,} labels for {scores.shape[1]:,} classes")
    best = op.call("ArgMax", scores, axis=1, keepdims=0)
    is_position = list(classes) == list(range(len(classes)))
    return best if is_position else op.call("Gather", integers(*classes), best)


def class_by_cut(op: OnnxOp, score: Value, cut: float, classes: Sequence[int]) -> Value:
    """The second class where a lone score exceeds the cut, and otherwise the first."""
    first, second = (const(label, "int64") for label in classes)
    label = op.net.formula("label", lambda x: select(x > cut, second, first), [score], INT64)
    return op.net.reshaped(label, label.shape[:1])
