"""The import rules for non-maximum suppression, and for the masks around it."""

import numpy as np

from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.onnx.counts import Counted
from snugnet.importers.onnx.operation import OnnxOp, OnnxRule
from snugnet.importers.onnx.types import INT64
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.ops.detection.selection import FIELDS, SelectBoxes, TruePositions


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
    settings = _boxes_in_use(op), limit, overlap, *filter(None, [_setting(op, 4)])
    line = net.add(selection, boxes, scores, *settings)
    selected, count = _before_count(op, line, (selection.capacity(scores), FIELDS))
    return op.interpreter.counts.marked(selected, Counted(0, count))


def true_positions(op: OnnxOp) -> Value:
    counts, mask, net = op.interpreter.counts, op.input(), op.net
    if not mask.rank:
        raise NotSupportedError("its input is a scalar")
    if mask not in counts.of_masks:
        line = net.add(TruePositions(), net.numbers(counts.filled(mask)))
        counts.of_masks[mask] = _before_count(op, line, (mask.rank, mask.count))
    positions, count = counts.of_masks[mask]
    return counts.marked(positions, Counted(1, count))


def _before_count(op: OnnxOp, line: Tensor, shape: Shape) -> tuple[Value, Value]:
    results = op.net.view(line, op.net.tensor(shape, line))
    return Value.of(results), Value.of(op.net.view(line, op.net.tensor((1,), line), results.bytes))


def _boxes_in_use(op: OnnxOp) -> Tensor:
    """After a mask, they are fewer than there are places."""
    boxes, scores, *others = map(op.interpreter.counts.counted, op.items)
    if not (boxes or scores or any(others)):
        return Tensor.constant("boxes", np.array(op.input(1).shape[-1:], INT64))
    if not boxes or boxes.axis != 1 or scores != Counted(2, boxes.count) or any(others):
        raise NotSupportedError("its boxes and its scores are not filtered by the same mask")
    return boxes.count.stored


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
    ),
    "NonZero": OnnxRule(
        true_positions, "Only around NonMaxSuppression, with a capacity and a count"
    ),
}
