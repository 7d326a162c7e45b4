"""The loop that every kind of suppression shares: take the best candidate, and close its rivals."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand
from snugnet.ir.types import UINT8
from snugnet.ops.detection.boxes import overlap

ByCandidate = Callable[[Expr], Expr]


class Contest:
    """Nothing is sorted, so a candidate takes one byte."""

    def __init__(self, b: Builder, candidates: int) -> None:
        self._b, self._candidates = b, candidates
        self._is_open = b.scratch("is_open", UINT8, (candidates,))

    def is_open(self, candidate: Expr) -> Expr:
        return self._is_open[candidate] > 0

    def close(self, candidate: Expr) -> None:
        self._b.store(self._is_open, candidate, 0)

    @contextmanager
    def winners(self, enters: ByCandidate, score: ByCandidate, most: Operand) -> Iterator[Expr]:
        """Yield the best open candidate, again and again. Among equals, that is the first."""
        b = self._b
        with b.serial("box", self._candidates) as box:
            b.store(self._is_open, box, enters(box).cast(UINT8))

        remaining = b.variable("remaining", most)
        with b.while_(remaining.value > 0):
            best = b.variable("best", -1)
            with self._open() as box, b.when((best.value < 0) | (score(box) > score(best.value))):
                b.assign(best, box)

            with b.when(best.value < 0):
                b.assign(remaining, 0)
            with b.otherwise():
                b.assign(remaining, remaining.value - 1)
                self.close(best.value)
                yield best.value

    def close_overlapping(
        self,
        winner: Expr,
        corners: Callable[[Expr], list[Expr]],
        greatest_overlap: Operand,
        is_rival: ByCandidate | None = None,
    ) -> list[Expr]:
        """Gives the winner's corners."""
        b, own = self._b, corners(winner)
        with (
            self._open(is_rival) as box,
            b.when(overlap(b, own, corners(box)) > greatest_overlap),
        ):
            self.close(box)
        return own

    @contextmanager
    def _open(self, counts: ByCandidate | None = None) -> Iterator[Expr]:
        with self._b.serial("box", self._candidates) as box:
            is_open = self.is_open(box)
            with self._b.when(is_open if counts is None else is_open & counts(box)):
                yield box
