"""From the heads of YOLO and FOMO networks to a list of detections.

Each candidate first shrinks to its best class, while the head streams by. Only the candidates that
are good enough are ever decoded.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator, RowAccess, Site, reader
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import ElementType, Quantization, Shape, Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.types import FLOAT32, INT32, UINT16, DType
from snugnet.ops.detection.boxes import CORNERS, around_centre
from snugnet.ops.detection.contest import ByCandidate, Contest
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.elementwise.quantize import real
from snugnet.ops.movement.slice import Slice

_SCORE, _LABEL = range(2)
_MOST_CLASSES = 2**16


class BestClass(Operator):
    """For each candidate, a line of its best score and that class. Among equals the first wins.

    A head of bytes gives uint16, which holds the product of two scores exactly.
    """

    name = "best_class"
    converts = True

    first: int
    """Where the scores start among a candidate's values."""
    has_objectness: bool = False
    """The value before the scores is a factor of each."""
    is_transposed: bool = False
    """The head is [item, value, candidate]. Otherwise a candidate's values are its last axis."""

    def classes(self, head: Tensor) -> int:
        return head.shape[1 if self.is_transposed else -1] - self.first

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        shape = inputs[0].shape
        if not 0 < self.classes(inputs[0]) <= _MOST_CLASSES:
            raise MisfitError(f"a head of {shape} must have from 1 to {_MOST_CLASSES:,} classes")
        return (shape[0], shape[2], 2) if self.is_transposed else (*shape[:-1], 2)

    def result_type(self, head: Tensor) -> ElementType:
        if head.dtype.itemsize > 1:
            return ElementType(np.dtype(np.float32))
        step = head.scale * head.scale if self.has_objectness else head.scale
        return ElementType(np.dtype(np.uint16), Quantization.of(step))

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return None if self.is_transposed else RowAccess()

    def with_batch(self, node: Node, axes: int, batch: Shape) -> Operator | None:
        return self if axes < len(node.output.shape) and not self.is_transposed else None

    def define(self, node: Node, site: Site) -> None:
        b, read, (head,) = site.builder, reader(node, site, 0), node.inputs
        *outer, candidate = site.index

        def value(at: Expr | int) -> Expr:
            return read([*outer, at, candidate] if self.is_transposed else [*outer, candidate, at])

        def probability(stored: Expr) -> Expr:
            if node.output.is_float:
                return real(stored, head)
            return maximum(stored.cast(INT32) - head.zero_point, 0)

        best, label = b.variable("best", value(self.first)), b.variable("label", 0)
        with b.serial("rival", self.classes(head), start=1) as rival:
            other = b.bind("other", value(rival + self.first))
            with b.when(other > best.value):
                b.assign(best, other)
                b.assign(label, rival)

        score, dtype = probability(best.value), DType.of(node.output.dtype)
        if self.has_objectness:
            score *= probability(value(self.first - 1))
        b.store(site.line, _SCORE, score.cast(dtype))
        b.store(site.line, _LABEL, label.value.cast(dtype))


class _Detector(Operator):
    """The first input is what `BestClass` gives, as [1, candidate, 2].

    The output holds end to end the place of each detection, the scores, the classes and the count.
    The best come first, and unused places are zero.
    """

    gives = "float32"

    least_score: float
    capacity: int
    numbers: int
    """How many give a detection's place."""

    def sizes(self) -> tuple[int, ...]:
        return (self.capacity * self.numbers, self.capacity, self.capacity, 1)

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (sum(self.sizes()),)

    def results(self, g: GraphBuilder, *inputs: Tensor) -> list[Tensor]:
        line = g.add(self, *inputs)
        shapes = (self.capacity, self.numbers), (self.capacity,), (self.capacity,), (1,)
        places, scores, *wholes = (
            g.view(line, g.tensor(shape, line), start * line.dtype.itemsize)
            for shape, start in zip(shapes, accumulate(self.sizes(), initial=0), strict=False)
        )
        as_integer, like = Formula("cast", lambda x: x.cast(INT32)), ElementType(np.dtype(np.int32))
        return [places, scores, *(g.add(as_integer, each, like=like) for each in wholes)]

    def detect(
        self, node: Node, site: Site, settle: Callable[[Contest, Expr, ByCandidate], list[Expr]]
    ) -> None:
        """`settle` closes some rivals of a winner, which are of its class, and gives its place."""
        b, best, output = site.builder, site.whole(0), site.line
        _, scores, labels, total = accumulate(self.sizes()[:-1], initial=0)
        least = self._least_stored(node.inputs[0])

        def score(candidate: Expr) -> Expr:
            return best[0, candidate, _SCORE]

        def enters(candidate: Expr) -> Expr:
            return score(candidate).cast(FLOAT32 if node.inputs[0].is_float else INT32) >= least

        with b.serial("i", node.output.count) as i:
            b.store(output, i, 0.0)
        contest, count = Contest(b, node.inputs[0].shape[1]), b.variable("count", 0)
        with contest.winners(enters, score, self.capacity) as winner:
            label = b.bind("label", best[0, winner, _LABEL])
            place = settle(contest, winner, lambda other: best[0, other, _LABEL].equals(label))
            for at, number in enumerate(place):
                b.store(output, count.value * self.numbers + at, number)
            b.store(output, count.value + scores, real(score(winner), node.inputs[0]))
            b.store(output, count.value + labels, label.cast(FLOAT32))
            b.assign(count, count.value + 1)
        b.store(output, total, count.value.cast(FLOAT32))

    def _least_stored(self, best: Tensor) -> float:
        if best.is_float:
            return self.least_score
        reals = np.arange(2**16, dtype=np.float32) * np.float32(best.scale)
        return int(reals.searchsorted(np.float32(self.least_score)))


class SuppressBoxes(_Detector):
    """The second input has each box's centre and size. A place is the least and greatest corner."""

    name = "suppress_boxes"

    greatest_overlap: float
    is_by_class: bool
    is_transposed: bool
    """The boxes are [1, 4, candidate], and not [1, candidate, 4]."""

    def define(self, node: Node, site: Site) -> None:
        b, boxes = site.builder, site.whole(1)

        def corners(box: Expr) -> list[Expr]:
            places = [(0, at, box) if self.is_transposed else (0, box, at) for at in range(CORNERS)]
            return around_centre(b, [real(boxes[place], node.inputs[1]) for place in places])

        def settle(contest: Contest, winner: Expr, is_of_class: ByCandidate) -> list[Expr]:
            is_rival = is_of_class if self.is_by_class else None
            return contest.close_overlapping(winner, corners, self.greatest_overlap, is_rival)

        self.detect(node, site, settle)


class MergeCells(_Detector):
    """Cells of one class that touch, also at a corner, are one object. Its place is their centroid.

    That is x and y, as shares of the grid's width and height.
    """

    name = "merge_cells"

    height: int
    width: int

    def define(self, node: Node, site: Site) -> None:
        b, cells = site.builder, self.height * self.width
        members = b.scratch("members", UINT16 if cells <= 2**16 else INT32, (cells,))

        def settle(contest: Contest, winner: Expr, is_of_class: ByCandidate) -> list[Expr]:
            found, visited = b.variable("found", 1), b.variable("visited", 0)
            across, down = b.variable("across", 0.0), b.variable("down", 0.0)
            b.store(members, 0, winner.cast(members.dtype))

            with b.while_(visited.value < found.value):
                cell = b.bind("cell", members[visited.value].cast(INT32))
                y = b.bind("y", cell / self.width)
                x = b.bind("x", cell - y * self.width)
                b.assign(across, across.value + x.cast(FLOAT32))
                b.assign(down, down.value + y.cast(FLOAT32))
                b.assign(visited, visited.value + 1)

                with (
                    b.serial("row", minimum(y + 2, self.height), start=maximum(y - 1, 0)) as row,
                    b.serial(
                        "column", minimum(x + 2, self.width), start=maximum(x - 1, 0)
                    ) as column,
                ):
                    other = b.bind("other", row * self.width + column)
                    with b.when(contest.is_open(other) & is_of_class(other)):
                        contest.close(other)
                        b.store(members, found.value, other.cast(members.dtype))
                        b.assign(found, found.value + 1)

            means = (total.value / found.value.cast(FLOAT32) + 0.5 for total in (across, down))
            return [
                mean / float(extent)
                for mean, extent in zip(means, (self.width, self.height), strict=True)
            ]

        self.detect(node, site, settle)


def yolo_boxes(
    g: GraphBuilder,
    head: Tensor,
    least_score: float,
    greatest_overlap: float,
    capacity: int,
    *,
    has_objectness: bool,
    is_by_class: bool,
) -> list[Tensor]:
    """With objectness the head is [1, box, 5 + class], and without it [1, 4 + class, box]."""
    is_transposed = not has_objectness
    ranking = BestClass(CORNERS + has_objectness, has_objectness, is_transposed)
    best = g.add(ranking, head, like=ranking.result_type(head))

    taken = list(map(range, head.shape))
    taken[1 if is_transposed else 2] = range(CORNERS)
    suppression = SuppressBoxes(
        least_score, capacity, CORNERS, greatest_overlap, is_by_class, is_transposed
    )
    return suppression.results(g, best, g.add(Slice(tuple(taken)), head))


def fomo_centroids(
    g: GraphBuilder, head: Tensor, least_score: float, capacity: int
) -> list[Tensor]:
    """The head is [1, height, width, 1 + class], with the background first."""
    ranking, (_, height, width, _) = BestClass(1), head.shape
    best = g.reshape(g.add(ranking, head, like=ranking.result_type(head)), (1, height * width, 2))
    return MergeCells(least_score, capacity, 2, height, width).results(g, best)
