"""Non-maximum suppression as ONNX defines it, which gives the positions of the boxes that stay."""

from collections.abc import Sequence

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator, Site
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import const, maximum, minimum
from snugnet.ir.types import INT32, INT64
from snugnet.ops.detection.boxes import CORNERS, around_centre
from snugnet.ops.detection.contest import Contest
from snugnet.ops.elementwise.quantize import real

FIELDS = 3
"""A selected box is its item of the batch, its class and its number."""


class SelectBoxes(Operator):
    """The inputs are boxes of [item, box, 4] and scores of [item, class, box], float or quantized.

    Three of one element follow: the most boxes of a class, the greatest overlap, and optionally
    the score to exceed. The output holds `capacity` selections, unused ones zero, and their count.
    """

    name = "select_boxes"
    gives = "int64"

    most_per_class: int
    """A bound on the third input."""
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
        limit, greatest_overlap, *least = (site.whole(n)[0] for n in range(2, len(node.inputs)))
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
            return real(score(box), node.inputs[1]) > least[0] if least else const(True)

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
