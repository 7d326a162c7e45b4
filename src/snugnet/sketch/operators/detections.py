"""From the head of a detector to a list of what it has found."""

from collections.abc import Sequence
from typing import Literal

from snugnet.graph.tensor import Tensor
from snugnet.ops.detection import heads
from snugnet.sketch import checks
from snugnet.sketch.builder import FLOAT, SketchBuilder
from snugnet.sketch.operators.windows import expect_axes
from snugnet.sketch.tensors import SketchTensor, describe
from snugnet.support.errors import InputError

_YOLO_AXES = {"v5": ("1", "boxes", "5 + classes"), "v8": ("1", "4 + classes", "boxes")}
_MOST_DETECTIONS = 65_536


def yolo_boxes(
    g: SketchBuilder,
    head: SketchTensor,
    style: Literal["v5", "v8"],
    *,
    min_score: float = 0.25,
    max_overlap: float = 0.45,
    capacity: int = 20,
    by_class: bool = True,
) -> Sequence[Tensor]:
    """The boxes (left, top, right, bottom), scores, classes and count, with the best first."""
    axes = _YOLO_AXES[checks.choice("style", style, *_YOLO_AXES)]
    return heads.yolo_boxes(
        g,
        _head(g, head, *axes),
        _share("min_score", min_score),
        _share("max_overlap", max_overlap),
        checks.integer("capacity", capacity, most=_MOST_DETECTIONS),
        has_objectness=style == "v5",
        is_by_class=checks.flag("by_class", by_class),
    )


def fomo_centroids(
    g: SketchBuilder, head: SketchTensor, *, min_score: float = 0.5, capacity: int = 20
) -> Sequence[Tensor]:
    """The centroids (x, y, from 0 to 1), scores, classes and count, with the best first."""
    return heads.fomo_centroids(
        g,
        _head(g, head, "1", "height", "width", "1 + classes"),
        _share("min_score", min_score),
        checks.integer("capacity", capacity, most=_MOST_DETECTIONS),
    )


def _head(g: SketchBuilder, head: SketchTensor, *axes: str) -> Tensor:
    (source,) = g.reals(head)
    if expect_axes("head", source, *axes)[0] != 1:
        raise InputError(f"the head must be of one image, not {describe(source)}.")
    return g.converted(source, FLOAT)


def _share(name: str, given: object) -> float:
    if not 0 <= (value := checks.number(name, given)) <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {given}.")
    return value
