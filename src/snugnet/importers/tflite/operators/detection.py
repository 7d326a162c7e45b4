"""The import rule for the operator that ends single-shot object detectors."""

from itertools import accumulate

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.detection_options import (
    DETECTION,
    DetectionOptions,
    read_detection_options,
)
from snugnet.importers.tflite.operation import QUANTIZED, Operation, Rule
from snugnet.ops.boxes import CORNERS, DecodeBoxes
from snugnet.ops.suppression import SuppressAcrossClasses, SuppressWithinClasses, result_sizes

_TYPES = ("float32", *QUANTIZED)
_FLOAT = np.dtype("float32")


def detection(op: Operation) -> list[Node]:
    options = read_detection_options(op.custom_options)
    encodings, scores, anchors = op.input(0, rank=3), op.input(1, rank=3), op.input(2, rank=2)
    if len(op.outputs) != 4 or any(output.dtype != _FLOAT for output in op.outputs):
        raise MalformedError("it must have four outputs of float32")
    for tensor in (encodings, scores, anchors):
        op.expect_types([tensor], *((name, "float32") for name in _TYPES))

    batch, count, length = encodings.shape
    if batch != 1:
        raise NotSupportedError("its batch must be 1")
    if length < CORNERS or scores.shape[:2] != (1, count) or anchors.shape != (count, CORNERS):
        raise MalformedError("its boxes, scores and anchors do not fit each other")

    places = op.outputs[1].count
    sizes = result_sizes(places)
    if tuple(output.count for output in op.outputs) != sizes:
        raise MalformedError("its outputs do not fit each other")

    boxes = Tensor(f"boxes of {op.output.name}", (1, count, CORNERS), _FLOAT)
    results = Tensor(f"results of {op.output.name}", (sum(sizes),), _FLOAT)
    starts = accumulate(sizes, initial=0)
    return [
        op.node(DecodeBoxes(options.divisors), encodings, anchors, output=boxes),
        op.node(_suppression(options, scores.shape[2], places), scores, boxes, output=results),
        *(
            op.node(View(start * _FLOAT.itemsize), results, output=output)
            for start, output in zip(starts, op.outputs, strict=False)
        ),
    ]


def _suppression(options: DetectionOptions, columns: int, places: int) -> Operator:
    # A surplus first column is the background.
    if options.classes < 1 or columns - options.classes not in (0, 1):
        raise MalformedError(f"it has scores for {columns} classes, not {options.classes}")
    limit = options.most_per_class if options.is_regular else options.classes_per_box
    if min(limit, options.most_boxes, *options.divisors) <= 0:
        raise MalformedError("a count or a scale among its options is not positive")
    if not 0 < options.greatest_overlap <= 1:
        raise MalformedError(f"its overlap threshold of {options.greatest_overlap} is out of range")

    per_box = 1 if options.is_regular or options.classes == 1 else options.classes_per_box
    if places < options.most_boxes * per_box:
        raise MalformedError(f"its outputs lack room for {options.most_boxes * per_box} detections")

    classes = range(columns - options.classes, columns)
    shared = (classes, options.least_score, options.greatest_overlap, options.most_boxes)
    if options.is_regular:
        return SuppressWithinClasses(*shared, options.most_per_class)
    return SuppressAcrossClasses(*shared, per_box)


RULES = {
    DETECTION: Rule(
        detection,
        _TYPES,
        "Fast and regular suppression; unused places are zero.",
        has_several_outputs=True,
    ),
}
