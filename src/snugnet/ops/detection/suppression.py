"""Non-maximum suppression: keep the best boxes, and drop those that overlap a better one.

The inputs are scores of [1, box, class] and float boxes of [1, box, 4]. The float output holds,
end to end, the box of each detection, the class of each, the score of each, and their count. Unused
places are zero. Among equal scores the lower class wins, and then the lower box.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from snugnet.graph.graph import Node
from snugnet.graph.operator import Site
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.types import FLOAT32, DType
from snugnet.ops.detection.boxes import CORNERS, ReadsReals
from snugnet.ops.detection.contest import Contest
from snugnet.ops.elementwise.quantize import real


def result_sizes(places: int) -> tuple[int, ...]:
    """The elements in each part of an output with room for so many detections."""
    return (places * CORNERS, places, places, 1)


class _Frame:
    """The inputs and the parts of the output, as one kernel sees them."""

    def __init__(self, node: Node, site: Site) -> None:
        self.b: Builder = site.builder
        self.score_tensor, self.box_count = node.inputs[0], node.inputs[0].shape[1]
        self.scores, self._boxes, self._output = site.whole(0), site.whole(1), site.line
        self._places = (node.output.count - 1) // (CORNERS + 2)
        self.contest = Contest(self.b, self.box_count)

        with self.b.serial("i", node.output.count) as i:
            self.b.store(self._output, i, 0.0)

    def corners(self, box: Expr) -> list[Expr]:
        return [self.b.bind("corner", self._boxes[0, box, corner]) for corner in range(CORNERS)]

    def score_at(self, place: Expr) -> Expr:
        return self._output[self._fields(place)[-1]]

    def put(self, place: Expr, box: Expr, label: Expr, score: Expr) -> None:
        values = (*self.corners(box), label.cast(FLOAT32), score)
        for field, value in zip(self._fields(place), values, strict=True):
            self.b.store(self._output, field, value)

    def move(self, place: Expr, to: Expr) -> None:
        for source, target in zip(self._fields(place), self._fields(to), strict=True):
            self.b.store(self._output, target, self._output[source])

    def finish(self, count: Expr) -> None:
        self.b.store(self._output, self._places * (CORNERS + 2), count.cast(FLOAT32))

    def _fields(self, place: Expr) -> list[Expr]:
        corners = [place * CORNERS + corner for corner in range(CORNERS)]
        return [*corners, place + self._places * CORNERS, place + self._places * (CORNERS + 1)]


class _Suppression(ReadsReals):
    classes: range
    """The columns of the scores that count. The first is class 0."""
    least_score: float
    greatest_overlap: float
    most_boxes: int
    places: int
    """How many detections the output has room for."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        if inputs[0].shape[:2] != inputs[1].shape[:2]:
            raise MisfitError("its boxes and scores do not fit each other")
        return (sum(result_sizes(self.places)),)

    def define(self, node: Node, site: Site) -> None:
        frame = _Frame(node, site)
        count = frame.b.variable("detections", 0)
        self._detect(frame, count)
        frame.finish(count.value)

    @abstractmethod
    def _detect(self, frame: _Frame, count: Buffer) -> None: ...

    @contextmanager
    def _survivors(self, frame: _Frame, score: Callable[[Expr], Expr], most: int) -> Iterator[Expr]:
        """Yield each box that is kept, the best first. `score` gives a box's as it is stored."""

        def passes(box: Expr) -> Expr:
            return real(score(box), frame.score_tensor) >= self.least_score

        with frame.contest.winners(passes, score, most) as box:
            frame.contest.close_overlapping(box, frame.corners, self.greatest_overlap)
            yield box


class SuppressAcrossClasses(_Suppression):
    """Boxes compete by their best scores. Each one kept fills places with its best classes."""

    name = "suppress_across_classes"

    places_per_box: int = 1

    def _detect(self, frame: _Frame, count: Buffer) -> None:
        b, first = frame.b, self.classes.start
        tops = b.scratch("top_scores", DType.of(frame.score_tensor.dtype), (frame.box_count,))
        with b.serial("box", frame.box_count) as box:
            b.store(tops, box, frame.scores[0, box, first])
            with b.serial("column", self.classes.stop, start=first) as column:
                b.store(tops, box, maximum(tops[box], frame.scores[0, box, column]))

        with self._survivors(frame, lambda box: tops[box], self.most_boxes) as box:
            with b.serial("label", len(self.classes)) as label:
                score = b.bind("score", frame.scores[0, box, first + label])
                rank = b.variable("rank", 0)
                with b.serial("rival", len(self.classes)) as rival:
                    other = frame.scores[0, box, first + rival]
                    with b.when((other > score) | (other.equals(score) & (rival < label))):
                        b.assign(rank, rank.value + 1)
                with b.when(rank.value < self.places_per_box):
                    place = b.bind("place", count.value * self.places_per_box + rank.value)
                    frame.put(place, box, label, real(score, frame.score_tensor))
            b.assign(count, count.value + 1)


class SuppressWithinClasses(_Suppression):
    """Boxes compete in each class apart, and the best of all classes are the detections."""

    name = "suppress_within_classes"

    most_per_class: int

    def _detect(self, frame: _Frame, count: Buffer) -> None:
        b, most = frame.b, min(self.most_per_class, self.most_boxes)
        with b.serial("label", len(self.classes)) as label:

            def stored(box: Expr) -> Expr:
                return frame.scores[0, box, self.classes.start + label]

            with self._survivors(frame, stored, most) as box:
                score = b.bind("score", real(stored(box), frame.score_tensor))
                place = b.variable("place", count.value)
                with b.while_((place.value > 0) & (frame.score_at(place.value - 1) < score)):
                    with b.when(place.value < self.most_boxes):
                        frame.move(place.value - 1, to=place.value)
                    b.assign(place, place.value - 1)

                with b.when(place.value < self.most_boxes):
                    frame.put(place.value, box, label, score)
                b.assign(count, minimum(count.value + 1, self.most_boxes))
