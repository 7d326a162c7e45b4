"""Planners that are told of each buffer as it is claimed and released. One arena, no alignment."""

from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from snugnet.support.arguments import expect
from snugnet.support.errors import InputError
from snugnet.support.text import quoted


class ByteRange(NamedTuple):
    offset: int
    size: int


class ClaimPlanner(ABC):
    """Use one of the three kinds or `ClaimPlanner.named`, or subclass it and define `place`."""

    def __init__(self) -> None:
        self._plans: dict[Hashable, ByteRange] = {}
        self._live: set[Hashable] = set()
        self._taken: list[ByteRange] = []
        """The live buffers that have bytes, by rising offset."""

    @staticmethod
    def named(name: str) -> "ClaimPlanner":
        """A new planner: `bump`, `first_fit` or `wic`."""
        kinds = {"bump": BumpPlanner, "firstfit": FirstFitPlanner, "wic": WICPlanner}
        kind = kinds.get(
            expect.text("a planner's name", name).lower().replace("_", "").replace("-", "")
        )
        if kind is None:
            raise InputError(f"there is no planner {quoted(name)}. Use bump, first_fit or wic.")
        return kind()  # type: ignore[abstract]

    @abstractmethod
    def place(self, id: Hashable, size: int) -> int:
        """The offset for a new claim. `claim` checks that it is clear of the live buffers."""

    def holes(self) -> Iterator[ByteRange]:
        """The free ranges below `top`, by rising offset."""
        end = 0
        for offset, size in self._taken:
            if offset > end:
                yield ByteRange(end, offset - end)
            end = offset + size

    def top(self) -> int:
        """The highest end of a live buffer. All from there on is free."""
        return sum(self._taken[-1]) if self._taken else 0

    def claim(self, id: Hashable, size: int) -> None:
        """Ask for `size` bytes. An id stands for one buffer, and is claimed only once."""
        size = expect.whole("a size", size)
        if expect.key("an id", id) in self._plans:
            raise InputError(f"the id {id!r} has been claimed before. Give each claim its own.")
        if size < 0:
            raise InputError(f"the id {id!r} claims {size} bytes. Give 0 or more.")

        placer = f"{type(self).__name__}.place"
        new = ByteRange(expect.whole(f"the result of {placer}", self.place(id, size)), size)
        if fault := self._fault(new):
            raise InputError(f"{placer} put the {size} bytes of {id!r} at {new.offset}, {fault}.")
        self._plans[id] = new
        self._live.add(id)
        if size:
            insort(self._taken, new)

    def release(self, id: Hashable) -> None:
        """Say that a buffer's bytes are no longer needed."""
        if expect.key("an id", id) not in self._live:
            raise InputError(f"the id {id!r} is released but is not live. Claim it first, once.")
        self._live.remove(id)
        if self._plans[id].size:
            del self._taken[bisect_left(self._taken, self._plans[id])]

    def memory_plans(self) -> dict[Hashable, ByteRange]:
        """The place of every buffer claimed so far, released or not."""
        return dict(self._plans)

    def capacity(self) -> int:
        """The highest end of any buffer."""
        return max((offset + size for offset, size in self.memory_plans().values()), default=0)

    def _fault(self, new: ByteRange) -> str | None:
        if new.offset < 0:
            return "which is before the arena"
        before_its_end = bisect_left(self._taken, ByteRange(sum(new), 0))
        last = self._taken[before_its_end - 1] if before_its_end else ByteRange(0, 0)
        if new.size and sum(last) > new.offset:
            owner = next(id for id in self._live if self._plans[id] == last)
            return f"but {owner!r} is live from {last.offset} to {sum(last)}"
        return None


class BumpPlanner(ClaimPlanner):
    """Places each claim above all earlier ones, and never reuses a byte."""

    def place(self, id: Hashable, size: int) -> int:
        return self.top()

    def release(self, id: Hashable) -> None:
        pass


class FirstFitPlanner(ClaimPlanner):
    """Places each claim at once, in the lowest hole among the live buffers."""

    def place(self, id: Hashable, size: int) -> int:
        return _lowest_hole(self._taken, size)


class WICPlanner(BumpPlanner):
    """Weighted interval colouring: waits for a query, then places the largest buffers first.

    A claim after a query plans everything afresh, so earlier offsets may change.
    """

    def __init__(self) -> None:
        super().__init__()
        self._unreleased: set[Hashable] = set()
        self._interfering: dict[Hashable, list[Hashable]] = {}
        self._packed: dict[Hashable, ByteRange] = {}

    def claim(self, id: Hashable, size: int) -> None:
        super().claim(id, size)
        self._interfering[id] = list(self._unreleased)
        for other in self._unreleased:
            self._interfering[other].append(id)
        self._unreleased.add(id)
        self._packed.clear()

    def release(self, id: Hashable) -> None:
        self._unreleased.discard(expect.key("an id", id))

    def memory_plans(self) -> dict[Hashable, ByteRange]:
        claims, packed = super().memory_plans(), self._packed
        if not packed:
            for id in sorted(claims, key=lambda id: -claims[id].size):
                in_the_way = sorted(packed[x] for x in self._interfering[id] if x in packed)
                packed[id] = ByteRange(_lowest_hole(in_the_way, claims[id].size), claims[id].size)
        return {id: packed[id] for id in claims}


def _lowest_hole(taken: list[ByteRange], size: int) -> int:
    """The ranges `taken` are sorted by offset, and may overlap each other."""
    offset = 0
    for other in taken:
        if offset + size <= other.offset:
            break
        offset = max(offset, other.offset + other.size)
    return offset
