"""What a whole-problem algorithm is given, and what it answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from snugnet.errors import InputError
from snugnet.memory.checker import find_clash
from snugnet.memory.lifetimes import lay_out
from snugnet.memory.packing.layout import Layout
from snugnet.memory.packing.native import UNLIMITED, Ints
from snugnet.memory.pools import Pool
from snugnet.memory.request import LARGEST_NUMBER, Request
from snugnet.memory.table import RequestTable
from snugnet.text import quoted


@dataclass(frozen=True)
class Solution:
    """A pool and an offset for every buffer. What does not fit lies past its pool's end.

    Attributes:
        proven: No plan is better or, if this one overflows, no plan fits.
    """

    pool_of: Ints
    offsets: Ints
    proven: bool = False


class Problem:
    """Buffers of one kind, workspace or constant, and the pools of that kind."""

    def __init__(self, table: RequestTable, pools: Sequence[Pool]) -> None:
        self.table = table
        self.pools = tuple(pools)
        self.limits = [UNLIMITED if pool.size_bytes is None else pool.size_bytes for pool in pools]
        self._refuse_huge_total()

        self.layout = lay_out(table)
        self._every_pool = tuple(range(len(pools)))
        self._candidates = {
            buffer: self._find_candidates(buffer, request)
            for buffer, request in table.details.items()
        }
        self._refuse_clashing_pins()

    def __len__(self) -> int:
        return len(self.table)

    def candidates(self, buffer: int) -> tuple[int, ...]:
        """The pools that a buffer may use, most preferred first. A pinned buffer has one."""
        return self._candidates.get(buffer, self._every_pool)

    def pool_layout(self, pool: int, members: Sequence[int]) -> Layout:
        """The packing problem of one pool, were it to hold `members`."""
        return self.layout.subset(members).aligned_to(self.pools[pool].alignment)

    def used_bytes(self, solution: Solution) -> list[int]:
        if len(self.pools) == 1:
            return [self.layout.peak(solution.offsets)]

        used = [0] * len(self.pools)
        ends = map(int.__add__, solution.offsets, self.layout.sizes)
        for pool, end in zip(solution.pool_of, ends, strict=True):
            used[pool] = max(used[pool], end)
        return used

    def overflow(self, solution: Solution) -> int:
        """The bytes by which the pools are too small, together."""
        pairs = zip(self.used_bytes(solution), self.limits, strict=True)
        return sum(max(used - limit, 0) for used, limit in pairs)

    def _refuse_huge_total(self) -> None:
        pool_alignment = max(pool.alignment for pool in self.pools)
        padding = max(math.lcm(own, pool_alignment) for own in {1, *self.table.alignments})
        if sum(self.table.sizes) + len(self.table) * padding > LARGEST_NUMBER:
            raise InputError(
                "the sizes and alignments add up to more than 2**60 bytes, which the planner "
                "cannot count. Check their unit."
            )

    def _find_candidates(self, buffer: int, request: Request) -> tuple[int, ...]:
        subject = f"buffer {quoted(request.name)}"
        names = [pool.name for pool in self.pools]
        for name in request.pools:
            if name not in names:
                nearest = get_close_matches(name, names, n=1) or names
                raise self.table.error(
                    buffer,
                    f"{subject} names the pool {quoted(name)}, but no pool of its kind has that "
                    f"name. Use {' or '.join(map(quoted, nearest))}.",
                )

        named = dict.fromkeys(map(names.index, request.pools or names))
        found = tuple(pool for pool in named if self.pools[pool].serves(request.target))
        if not found:
            raise self.table.error(
                buffer,
                f"{subject} is used by {quoted(request.target or '')}, which can reach none of its "
                "pools. Add that target to a pool.",
            )
        if request.offset is None:
            return found

        pool = self.pools[found[0]]
        if request.offset % pool.alignment:
            raise self.table.error(
                buffer,
                f"{subject} is pinned at {request.offset}, but pool {quoted(pool.name)} has "
                f"alignment {pool.alignment}. Move the pin.",
            )
        return found[:1]

    def _refuse_clashing_pins(self) -> None:
        for pool in self._every_pool:
            pinned = [buffer for buffer in self.layout.pinned if pool in self.candidates(buffer)]
            if clash := find_clash(self.table, pinned, self.layout.pins):
                earlier, later = sorted((clash.first, clash.second))
                raise self.table.error(
                    later,
                    f"buffer {quoted(self.table.names[later])} is pinned on the same bytes as "
                    f"{quoted(self.table.names[earlier])}{self.table.line_note(earlier)} "
                    f"{clash.when}. Move one of them, or leave its offset out.",
                )
