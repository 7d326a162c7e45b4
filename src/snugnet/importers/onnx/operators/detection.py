"""The import rule for non-maximum suppression."""

import numpy as np

from snugnet.graph.tensor import Tensor
from snugnet.importers.onnx.counts import Counted
from snugnet.importers.onnx.operation import OnnxOp, OnnxRule
from snugnet.importers.onnx.types import INT64
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.ops.detection.selection import FIELDS, SelectBoxes


def select_boxes(op: OnnxOp) -> Value:
    net, (boxes, scores) = op.net, (_as_stored(op, op.input(n)) for n in range(2))
    limit = _setting(op, 2) or Tensor.constant("most", np.zeros(1, INT64))
    overlap = _setting(op, 3) or Tensor.constant("overlap", np.zeros(1, np.float32))
    if overlap.data is not None and not 0 <= overlap.data.item() <= 1:
        raise MalformedError(f"its overlap threshold of {overlap.data.item()} is out of range")
    if op.attributes["center_point_box"] not in (0, 1):
        raise MalformedError("its center_point_box must be 0 or 1")

    most = scores.shape[-1] if limit.data is None else min(limit.data.item(), scores.shape[-1])
    if most < 1:
        raise NotSupportedError("it can select no box. Give it a max_output_boxes_per_class")

    selection = SelectBoxes(most, bool(op.attributes["center_point_box"]))
    line = net.add(selection, boxes, scores, limit, overlap, *filter(None, [_setting(op, 4)]))
    selected = net.view(line, net.tensor((selection.capacity(scores), FIELDS), line))
    count = net.view(line, net.tensor((1,), line), selected.bytes)
    return op.interpreter.counts.marked(Value.of(selected), Counted(0, Value.of(count)))


def _as_stored(op: OnnxOp, value: Value) -> Tensor:
    """Quantized values are read where they lie."""
    return op.net.arranged(value) if value.is_quantized else op.net.numbers(value)


def _setting(op: OnnxOp, position: int) -> Tensor | None:
    if (value := op.optional_input(position)) is None:
        return None
    if value.count != 1:
        raise MalformedError(f"its input {position} must be one number")
    return op.net.reshape(op.net.numbers(value), (1,))


RULES = {
    "NonMaxSuppression": OnnxRule(
        select_boxes,
        "With a fixed capacity, and the count as a further output",
        takes_constants=True,
    )
}
