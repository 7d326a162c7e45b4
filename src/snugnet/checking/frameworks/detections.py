"""The places that a framework's detection operator leaves unwritten."""

import numpy as np

from snugnet.checking.frameworks.one_operator import OperatorCall
from snugnet.checking.frameworks.request import MICRO, Arrays
from snugnet.importers.tflite.detection_options import read_detection_options


def with_unused_cleared(call: OperatorCall, results: Arrays, framework: str) -> Arrays:
    """They hold whatever was in memory, and snugnet's are zero."""
    options = read_detection_options(bytes(call.operator.customOptions))
    asked = 1 if options.is_regular else options.classes_per_box
    written = min(asked, options.classes)

    # LiteRT keeps room for classes that the model lacks.
    boxes, classes, scores, count = results
    box, rank = np.divmod(np.arange(scores.size), written if framework == MICRO else asked)
    is_used = ((box < count.item()) & (rank < written)).reshape(scores.shape)
    boxes = np.where(is_used.repeat(4).reshape(boxes.shape), boxes, 0)
    return [boxes, np.where(is_used, classes, 0), np.where(is_used, scores, 0), count]
