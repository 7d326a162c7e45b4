"""Import rules for the operators whose results are known at compile time."""

import math

import numpy as np

from snugnet.importers.onnx.graphs import densified
from snugnet.importers.onnx.operation import OnnxOp, OnnxRule, integers
from snugnet.importers.onnx.types import INT64
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError, check_size

_STEPS_AT_ONCE = 2**16


def constant(op: OnnxOp) -> Value:
    ((name, value),) = op.attributes.items()
    if name == "sparse_value":
        return Value.constant(densified(value), op.net.name)
    return Value.constant(np.array(value, INT64 if "int" in name else None), op.net.name)


def shape_of(op: OnnxOp) -> Value:
    taken = slice(op.attributes.get("start"), op.attributes.get("end"))
    return Value.constant(integers(*op.input().shape[taken]), op.net.name)


def size_of(op: OnnxOp) -> Value:
    return Value.constant(np.int64(op.input().count), op.net.name)


def eye_like(op: OnnxOp) -> Value:
    rows, columns = op.input().shape
    return Value.constant(np.eye(rows, columns, op.attributes["k"], op.dtype), op.net.name)


def constant_of_shape(op: OnnxOp) -> Value:
    op.constant(0)
    return Value.constant(
        np.full(op.shape, np.ravel(op.attributes.get("value", 0))[0], op.dtype), op.net.name
    )


def count_up(op: OnnxOp) -> Value:
    # ONNX's own bodies pass vectors of one element, which its inference rejects.
    start, stop, step = (np.ravel(op.constant(position))[0] for position in range(3))  # type: ignore[arg-type]
    if step == 0 or not np.isfinite([start, stop, step]).all():
        raise MalformedError(f"it cannot count from {start} to {stop} by {step}")
    count = max(math.ceil((stop.item() - start.item()) / step.item()), 0)
    check_size("its result", (count,), start.dtype)
    op.interpreter.growth.expect_folded(count * start.dtype.itemsize)

    # The steps are wider than the result, so they are not all made at once.
    values = np.empty(count, start.dtype)
    for first in range(0, count, _STEPS_AT_ONCE):
        steps = np.arange(first, min(first + _STEPS_AT_ONCE, count), dtype=np.int64)
        values[first : first + len(steps)] = start + steps * step
    return Value.constant(values, op.net.name)


def only_of_constants(op: OnnxOp) -> Value:
    for position in range(len(op.items)):
        op.constant(position)
    raise MalformedError("its inputs give no result")


RULES = {
    "Constant": OnnxRule(constant, is_checked=False),
    "ConstantOfShape": OnnxRule(constant_of_shape, takes_constants=True),
    "EyeLike": OnnxRule(eye_like),
    "MelWeightMatrix": OnnxRule(only_of_constants, "Of constants"),
    "Range": OnnxRule(count_up, "Of constants", is_checked=False),
    "Shape": OnnxRule(shape_of, takes_constants=True),
    "Size": OnnxRule(size_of, takes_constants=True),
}
