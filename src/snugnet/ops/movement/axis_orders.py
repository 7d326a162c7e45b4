"""The arithmetic of transpositions, apart from the shapes that a model happens to give them."""

import math
from dataclasses import dataclass
from itertools import pairwise

from snugnet.graph.boxes import strides_of
from snugnet.graph.shapes import least_divisor, with_extent
from snugnet.graph.tensor import Shape

Order = tuple[int, ...]


@dataclass(frozen=True)
class Permutation:
    shape: Shape
    """The source's."""
    order: Order
    """The source's axis that each axis of the result is."""

    @property
    def result(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.order)

    def inverse(self) -> "Permutation":
        return Permutation(self.result, tuple(map(self.order.index, range(len(self.order)))))

    def merged(self) -> "Permutation":
        """The same move with the fewest axes, of which the first stays first, if only as a one."""
        long = [axis for axis, extent in enumerate(self.shape) if extent > 1]
        order = [0, *(long.index(axis) + 1 for axis in self.order if axis in long)]
        shape = (1, *(self.shape[axis] for axis in long))

        starts = [0, *(axis for before, axis in pairwise(order) if axis != before + 1)]
        edges = [*sorted(starts), len(shape)]
        extents = tuple(math.prod(shape[start:stop]) for start, stop in pairwise(edges))
        return Permutation(extents, tuple(map(edges.index, starts)))

    def split(self, axis: int, parts: int) -> "Permutation":
        """With an axis of the source cut into equal parts."""
        shape = with_extent(self.shape, axis, parts, self.shape[axis] // parts)
        moved = ([old, old + 1] if old == axis else [old + (old > axis)] for old in self.order)
        return Permutation(shape, tuple(new for axes in moved for new in axes))

    def in_rows(self, rows: int) -> "Permutation":
        """With a source whose first two axes number about so many rows, if two axes can."""
        move = self.merged()
        if move.shape[0] >= rows or len(move.shape) == 1:
            return move.split(0, 1).split(1, least_divisor(move.shape[0], rows))
        if move.shape[0] == 1 and 2 * move.shape[1] <= rows:
            move = Permutation(move.shape[1:], tuple(axis - 1 for axis in move.order[1:]))
        return move.split(1, least_divisor(move.shape[1], rows / move.shape[0]))

    def refined(self, shape: Shape) -> "Permutation":
        """With a source of a finer shape, which only splits its long axes."""
        groups = groups_of(self.shape, shape)
        return Permutation(shape, tuple(new for old in self.order for new in groups[old]))

    def then(self, later: "Permutation") -> "Permutation | None":
        """Both as one, whatever shape the first result is given, unless their axes cross."""
        if (between := common_shape(self.result, later.shape)) is None:
            return None
        first, second = self.inverse().refined(between).inverse(), later.refined(between)
        return Permutation(first.shape, tuple(first.order[axis] for axis in second.order))


def common_shape(one: Shape, other: Shape) -> Shape | None:
    """The coarsest shape whose neighbouring axes make up the axes of both."""
    pitches = sorted({math.prod(one), 1, *strides_of(one), *strides_of(other)}, reverse=True)
    if any(outer % inner for outer, inner in pairwise(pitches)):
        return None
    return tuple(outer // inner for outer, inner in pairwise(pitches))


def groups_of(coarse: Shape, fine: Shape) -> list[list[int]]:
    """The fine axes that make up each coarse one."""
    return [
        [axis for axis, own in enumerate(strides_of(fine)) if pitch <= own < pitch * extent]
        for pitch, extent in zip(strides_of(coarse), coarse, strict=True)
    ]
