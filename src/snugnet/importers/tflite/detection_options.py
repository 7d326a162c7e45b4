"""The options of the detection post-processing operator, which also decide its outputs' shapes."""

import math
import struct
from dataclasses import dataclass

from flatbuffers import flexbuffers

from snugnet.importers.refusals import MalformedError

DETECTION = "CUSTOM:TFLite_Detection_PostProcess"

_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": 0, "max_classes_per_detection": 1}
_LARGEST_NUMBER = 2**31


@dataclass(frozen=True)
class DetectionOptions:
    classes: int
    most_boxes: int
    classes_per_box: int
    most_per_class: int
    is_regular: bool
    least_score: float
    greatest_overlap: float
    divisors: tuple[float, ...]

    @property
    def output_shapes(self) -> tuple[tuple[int, ...], ...]:
        places = self.most_boxes * max(self.classes_per_box, 1)
        return ((1, places, 4), (1, places), (1, places), (1,))


def read_detection_options(content: bytes) -> DetectionOptions:
    def number(name: str) -> float:
        try:
            options = flexbuffers.GetRoot(content).AsMap
            value = float(options[name].AsFloat)
        except KeyError:
            value = _DEFAULTS.get(name, math.nan)
        except (struct.error, IndexError, OverflowError, TypeError, ValueError):
            raise MalformedError("its options are not a FlexBuffers map of numbers") from None
        if math.isnan(value):
            raise MalformedError(f"it lacks the option {name}")
        return min(max(value, -_LARGEST_NUMBER), _LARGEST_NUMBER)

    return DetectionOptions(
        classes=int(number("num_classes")),
        most_boxes=int(number("max_detections")),
        classes_per_box=int(number("max_classes_per_detection")),
        most_per_class=int(number("detections_per_class")),
        is_regular=bool(number("use_regular_nms")),
        least_score=number("nms_score_threshold"),
        greatest_overlap=number("nms_iou_threshold"),
        divisors=tuple(number(f"{axis}_scale") for axis in "yxhw"),
    )
