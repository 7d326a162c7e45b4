"""ONNX's suppression and masks. They give the positions of the boxes that stay, and a count."""

import math
from collections.abc import Sequence

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator, Site
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.types import BOOL, INT32, INT64
from snugnet.ops.detection.boxes import CORNERS, around_centre
from snugnet.ops.detection.contest import Contest
from snugnet.ops.elementwise.quantize import real

FIELDS = 3
"""A selected box is its item of the batch, its class and its number."""


class SelectBoxes(Operator):
    """The inputs are boxes of [item, box, 4] and scores of [item, class, box], float or quantized.

    Four of one element follow: how many boxes are in use, the most to select of a class, the
    greatest overlap, and optionally the score to exceed. The output holds `capacity` selections,
    unused ones zero, and their count.
    """

    name = "select_boxes"
    gives = "int64"

    most_per_class: int
    """A bound on the fourth input."""
    is_centred: bool
    """A box is its centre and its size, and not two opposite corners."""

    def capacity(self, scores: Tensor) -> int:
        return scores.shape[0] * scores.shape[1] * self.most_per_class

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        boxes, scores = inputs[0].shape, inputs[1].shape
        if len(scores) != 3 or boxes != (scores[0], scores[2], CORNERS):
            raise MisfitError(f"boxes of {list(boxes)} do not fit scores of {list(scores)}")
        return (self.capacity(inputs[1]) * FIELDS + 1,)

    def define(self, node: Node, site: Site) -> None:
        b, boxes, scores, output = site.builder, site.whole(0), site.whole(1), site.line
        items, classes, candidates = node.inputs[1].shape
        settings = (site.whole(n)[0] for n in range(2, len(node.inputs)))
        in_use, limit, greatest_overlap, *least = settings
        most = b.bind("most", minimum(maximum(limit, 0), self.most_per_class).cast(INT32))

        def corners(box: Expr) -> list[Expr]:
            given = [
                b.bind("given", real(boxes[item, box, at], node.inputs[0])) for at in range(CORNERS)
            ]
            if self.is_centred:
                return around_centre(b, given)
            ends = (pick(given[at], given[at + 2]) for pick in (minimum, maximum) for at in (0, 1))
            return [b.bind("corner", end) for end in ends]

        def score(box: Expr) -> Expr:
            return scores[item, label, box]

        def enters(box: Expr) -> Expr:
            is_used = box < in_use.cast(INT32)
            return is_used & (real(score(box), node.inputs[1]) > least[0]) if least else is_used

        with b.serial("i", node.output.count) as i:
            b.store(output, i, 0)
        contest, count = Contest(b, candidates), b.variable("count", 0)
        with (
            b.serial("item", items) as item,
            b.serial("label", classes) as label,
            contest.winners(enters, score, most) as winner,
        ):
            contest.close_overlapping(winner, corners, greatest_overlap)
            for at, field in enumerate((item, label, winner)):
                b.store(output, count.value * FIELDS + at, field.cast(INT64))
            b.assign(count, count.value + 1)
        b.store(output, node.output.count - 1, count.value.cast(INT64))


class TruePositions(Operator):
    """For each axis, where the elements that are not zero lie. Zeros follow, and last the count."""

    name = "true_positions"
    gives = "int64"

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (len(inputs[0].shape) * inputs[0].count + 1,)

    def define(self, node: Node, site: Site) -> None:
        b, mask, output, (source,) = site.builder, site.whole(0).flatten(), site.line, node.inputs
        with b.serial("i", node.output.count) as i:
            b.store(output, i, 0)

        count = b.variable("count", 0)
        with b.serial("i", source.count) as i, b.when(mask[i].cast(BOOL)):
            for axis, extent in enumerate(source.shape):
                position = i / math.prod(source.shape[axis + 1 :]) % extent
                b.store(output, count.value + axis * source.count, position.cast(INT64))
            b.assign(count, count.value + 1)
        b.store(output, node.output.count - 1, count.value.cast(INT64))
