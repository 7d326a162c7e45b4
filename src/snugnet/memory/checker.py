"""Verifies plans. It reads the requests themselves, and shares no code with the planners."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from snugnet.memory.pools import Pool
from snugnet.memory.request import Request
from snugnet.memory.table import RequestTable
from snugnet.text import quoted


class Clash(NamedTuple):
    """Two buffers on the same byte. `time` is `None` if they are declared to conflict."""

    first: int
    second: int
    time: int | None

    @property
    def when(self) -> str:
        return "although they conflict" if self.time is None else f"at time {self.time}"


def find_fault(
    table: RequestTable, pools: Sequence[Pool], pool_of: Sequence[int], offsets: Sequence[int]
) -> str | None:
    """What is wrong with a plan, or `None` if it is sound."""
    if not len(table) == len(pool_of) == len(offsets) or not set(pool_of) <= set(range(len(pools))):
        return "some buffers have no place"

    for number, pool in enumerate(pools):
        members = [buffer for buffer, chosen in enumerate(pool_of) if chosen == number]
        for buffer, cause in _misplaced(table, pool, members, offsets):
            name = quoted(table.names[buffer])
            return f"{name} is at {offsets[buffer]} in pool {quoted(pool.name)}, {cause}"

        if clash := find_clash(table, members, offsets):
            first, second = quoted(table.names[clash.first]), quoted(table.names[clash.second])
            return f"{first} and {second} overlap in pool {quoted(pool.name)} {clash.when}"
    return None


def find_clash(table: RequestTable, members: Sequence[int], offsets: Sequence[int]) -> Clash | None:
    """Two of `members`, which share a pool, that overlap when they must not."""
    return _clash_in_time(table, members, offsets) or _clash_by_name(table, members, offsets)


def _misplaced(
    table: RequestTable, pool: Pool, members: Sequence[int], offsets: Sequence[int]
) -> Iterator[tuple[int, str]]:
    sizes, alignments, details = table.sizes, table.alignments, table.details
    for buffer in members:
        offset = offsets[buffer]
        if offset < 0:
            yield buffer, "before the pool's start"
        if offset % alignments[buffer] or offset % pool.alignment:
            yield buffer, "which is not aligned"
        if pool.size_bytes is not None and offset + sizes[buffer] > pool.size_bytes:
            yield buffer, "where it passes the pool's end"

        request = details.get(buffer)
        if request is None:
            continue
        if request.offset not in (None, offset):
            yield buffer, f"but is pinned at {request.offset}"
        if request.pools and pool.name not in request.pools:
            yield buffer, "which is not among its pools"
        if request.target is not None and pool.targets and request.target not in pool.targets:
            yield buffer, "which its target cannot reach"


def _clash_in_time(
    table: RequestTable, members: Sequence[int], offsets: Sequence[int]
) -> Clash | None:
    """Replay every birth and death, keeping the live byte ranges in address order."""
    owners, births, deaths, firsts, ends = _live_ranges(table, members, offsets)
    dying = iter(sorted(range(len(owners)), key=deaths.__getitem__))
    next_to_die = next(dying, 0)

    live_firsts: list[int] = []
    live: list[int] = []
    for born in sorted(range(len(owners)), key=births.__getitem__):
        now = births[born]
        while deaths[next_to_die] <= now:
            at = bisect_right(live_firsts, firsts[next_to_die]) - 1
            del live_firsts[at], live[at]
            next_to_die = next(dying)

        first = firsts[born]
        at = bisect_right(live_firsts, first)
        if at > 0 and ends[live[at - 1]] > first:
            return Clash(owners[live[at - 1]], owners[born], now)
        if at < len(live) and live_firsts[at] < ends[born]:
            return Clash(owners[live[at]], owners[born], now)
        live_firsts.insert(at, first)
        live.insert(at, born)
    return None


def _live_ranges(
    table: RequestTable, members: Sequence[int], offsets: Sequence[int]
) -> tuple[list[int], list[int], list[int], list[int], list[int]]:
    """The owner, birth, death, first byte and end of every range of bytes that is ever live."""
    sizes, lowers, uppers = table.sizes, table.lowers, table.uppers
    with_gaps = {buffer for buffer, request in table.details.items() if request.gaps}
    ever_live = [b for b in members if sizes[b] > 0 and lowers[b] < uppers[b]]

    owners = [buffer for buffer in ever_live if buffer not in with_gaps]
    births = [lowers[buffer] for buffer in owners]
    deaths = [uppers[buffer] for buffer in owners]
    firsts = [offsets[buffer] for buffer in owners]
    ends = [offsets[buffer] + sizes[buffer] for buffer in owners]

    for buffer in sorted(with_gaps.intersection(ever_live)):
        request = table.details[buffer]
        for birth, death, first, end in _around_gaps(request, lowers[buffer], uppers[buffer]):
            owners.append(buffer)
            births.append(birth)
            deaths.append(death)
            firsts.append(offsets[buffer] + first)
            ends.append(offsets[buffer] + end)
    return owners, births, deaths, firsts, ends


def _around_gaps(request: Request, lower: int, upper: int) -> Iterator[tuple[int, int, int, int]]:
    changes = [(upper, 0)]
    for gap in request.gaps:
        changes += [(gap.lower, +1), (gap.upper, -1)]
        if gap.window is not None and gap.window[0] < gap.window[1]:
            yield gap.lower, gap.upper, *gap.window

    open_gaps, previous = 0, lower
    for time, change in sorted(changes):
        if open_gaps == 0 and previous < time:
            yield previous, time, 0, request.size
        open_gaps, previous = open_gaps + change, time


def _clash_by_name(
    table: RequestTable, members: Sequence[int], offsets: Sequence[int]
) -> Clash | None:
    if not any(request.conflicts for request in table.details.values()):
        return None

    by_name = {table.names[buffer]: buffer for buffer in members}
    for buffer in members:
        for name in table.request(buffer).conflicts or ():
            other = by_name.get(name, buffer)
            start = max(offsets[buffer], offsets[other])
            end = min(offsets[buffer] + table.sizes[buffer], offsets[other] + table.sizes[other])
            if other != buffer and start < end:
                return Clash(buffer, other, None)
    return None
