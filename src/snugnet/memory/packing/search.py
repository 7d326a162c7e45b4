"""Exact search for a packing under a given capacity. Compiled by Cython.

The packing is built from the floor up. Each buffer has a *rest*, the lowest offset above all that
is placed in its lifetime, and a *low*, under which it is known not to lie. It is a *candidate*
while the two are equal. A node picks a candidate that nothing could still go under, and tries two
things: place it at its rest, or *bar* it from there, so that it must lie on some other buffer.

Every packing can be pushed down to one that is found this way, unless a window leaves room under
a buffer.
"""

from __future__ import annotations

from math import lcm
from typing import TYPE_CHECKING

import cython

from snugnet.memory.packing.native import UNLIMITED, IntArray, filled, ints

if cython.compiled:
    from cython.cimports.snugnet.memory.packing.native import Int, Ints
else:
    from snugnet.memory.packing.native import Int, Ints

if TYPE_CHECKING:
    from snugnet.memory.packing.layout import Layout

FOUND = 1
UNDECIDED = 0
IMPOSSIBLE = -1

_HIGH = cython.declare(Int, UNLIMITED)
_NONE = cython.declare(Int, -1)
_FAILURE_WEIGHT = cython.declare(Int, 16)


@cython.final
@cython.cclass
class _Stack:
    values: Ints
    length: Int

    def __init__(self) -> None:
        self.values = filled(64)
        self.length = 0

    @cython.cfunc
    @cython.inline
    def push(self, value: Int) -> None:
        if self.length == len(self.values):
            self._double()
        self.values[self.length] = value
        self.length += 1

    @cython.cfunc
    @cython.inline
    def pop(self) -> Int:
        self.length -= 1
        return self.values[self.length]

    @cython.cfunc
    def _double(self) -> None:
        longer: Ints = filled(2 * self.length)
        longer[: self.length] = self.values
        self.values = longer


@cython.final
@cython.cclass
class _Packing:
    """A partial packing that can be undone, and what it implies for each section."""

    capacity: Int
    ranks: Ints
    steps: Int

    sizes: Ints  # By buffer.
    alignments: Ints
    pins: Ints
    first_piece: Ints
    births: Ints
    deaths: Ints
    rest: Ints  # Once a buffer is placed, its offset.
    low: Ints  # Once a buffer is placed, _NONE.
    trail: _Stack
    blame: Ints  # How often it has been among those that did not fit.

    owners: Ints  # By piece.
    starts: Ints
    stops: Ints
    bottoms: Ints
    tops: Ints
    claims: Ints  # The room that it asks for while it is unplaced.

    first_entry: Ints  # By section.
    end_entry: Ints
    entries: Ints  # Each section's unplaced pieces, the highest `low` first, then the placed.
    crossing: Ints  # How many unplaced buffers join a section to the one before.
    level: Ints  # The least `low`, or _HIGH if all is placed.
    slack: Ints
    candidates: Ints  # How many there are at that level.
    favourite: Ints

    stale_start: Int  # The sections whose summaries are out of date.
    stale_stop: Int

    def __init__(self, layout: Layout) -> None:
        self.sizes = layout.sizes
        self.alignments = layout.alignments
        self.pins = layout.pins
        self.first_piece = layout.first_piece
        self.starts = layout.starts
        self.stops = layout.stops
        self.bottoms = layout.bottoms
        self.tops = layout.tops
        self.steps = 0

        self.rest = filled(len(layout))
        self.low = filled(len(layout), _NONE)  # As if all were placed, until `clear`.
        self.blame = filled(len(layout))
        self.claims = filled(len(layout.starts))
        self.trail = _Stack()
        self.crossing = filled(layout.section_count + 1)
        self.level = filled(layout.section_count)
        self.slack = filled(layout.section_count)
        self.candidates = filled(layout.section_count)
        self.favourite = filled(layout.section_count)
        self.stale_start = _HIGH
        self.stale_stop = 0
        self._find_extents(len(layout))
        self._list_entries(layout.section_count)

    @cython.cfunc
    def _find_extents(self, count: Int) -> None:
        self.owners = filled(len(self.starts))
        self.births = filled(count, _HIGH)
        self.deaths = filled(count)
        buffer: Int
        piece: Int
        for buffer in range(count):
            for piece in range(self.first_piece[buffer], self.first_piece[buffer + 1]):
                self.owners[piece] = buffer
                self.births[buffer] = min(self.births[buffer], self.starts[piece])
                self.deaths[buffer] = max(self.deaths[buffer], self.stops[piece])

    @cython.cfunc
    def _list_entries(self, sections: Int) -> None:
        self.first_entry = filled(sections + 1)
        piece: Int
        section: Int
        for piece in range(len(self.starts)):
            for section in range(self.starts[piece], self.stops[piece]):
                self.first_entry[section] += 1
        for section in range(sections):
            self.first_entry[section + 1] += self.first_entry[section]

        # Each section fills from its end, which leaves `first_entry` at its start.
        self.entries = filled(self.first_entry[sections])
        for piece in range(len(self.starts)):
            for section in range(self.starts[piece], self.stops[piece]):
                self.first_entry[section] -= 1
                self.entries[self.first_entry[section]] = piece
        self.end_entry = ints(self.first_entry)

    @cython.cfunc
    def clear(self, capacity: Int, reserve_ratio: Int) -> None:
        self.capacity = capacity
        piece: Int
        for piece in range(len(self.claims)):
            self.claims[piece] = self.tops[piece] - self.bottoms[piece]
            if reserve_ratio > 0:
                self.claims[piece] += self.claims[piece] // reserve_ratio

        buffer: Int
        for buffer in range(len(self.sizes)):
            if self.low[buffer] == _NONE:
                self._put_back(buffer)
            self._change(buffer, max(self.pins[buffer], 0), max(self.pins[buffer], 0))
            self.blame[buffer] = 0
        self.trail.length = 0

    @cython.cfunc
    def rank_by(self, ranks: Ints) -> None:
        self.ranks = ranks
        self.stale_start = 0
        self.stale_stop = len(self.level)

    @cython.cfunc
    def place(self, buffer: Int) -> None:
        offset: Int = self.rest[buffer]
        self._change(buffer, offset, _NONE)
        self._take_out(buffer)

        piece: Int
        section: Int
        entry: Int
        for piece in range(self.first_piece[buffer], self.first_piece[buffer + 1]):
            top: Int = offset + self.tops[piece]
            for section in range(self.starts[piece], self.stops[piece]):
                for entry in range(self.first_entry[section], self.end_entry[section]):
                    other: Int = self.owners[self.entries[entry]]
                    rest: Int = top - self.bottoms[self.entries[entry]]
                    if rest > self.rest[other]:
                        rest = self._aligned(other, rest)
                        self._change(other, rest, max(rest, self.low[other]))
                self.steps += 4 + self.end_entry[section] - self.first_entry[section]

    @cython.cfunc
    def bar(self, buffer: Int) -> None:
        """Raise a buffer's `low` to the lowest top of an unplaced buffer that it meets."""
        support: Int = _HIGH
        piece: Int
        section: Int
        entry: Int
        for piece in range(self.first_piece[buffer], self.first_piece[buffer + 1]):
            for section in range(self.starts[piece], self.stops[piece]):
                for entry in range(self.first_entry[section], self.end_entry[section]):
                    under: Int = self.entries[entry]
                    offset: Int = self.low[self.owners[under]] + self.tops[under]
                    offset -= self.bottoms[piece]
                    if self.owners[under] != buffer and offset > self.low[buffer]:
                        support = min(support, offset)
                self.steps += 4 + self.end_entry[section] - self.first_entry[section]
        self._change(buffer, self.rest[buffer], self._aligned(buffer, support))

    @cython.cfunc
    def undo_to(self, mark: Int) -> None:
        while self.trail.length > mark:
            buffer: Int = self.trail.pop()
            if self.low[buffer] == _NONE:
                self._put_back(buffer)
            self.low[buffer] = self.trail.pop()
            self.rest[buffer] = self.trail.pop()
            self._mark_stale(buffer)

    @cython.cfunc
    def find_overfull_section(self) -> Int:
        """Bring the summaries up to date, unless some section cannot hold what is left."""
        section: Int
        for section in range(self.stale_start, self.stale_stop):
            self._sort(section)
            if not self._summarise(section):
                self.stale_start = section
                return section
        self.stale_start = _HIGH
        self.stale_stop = 0
        return _NONE

    @cython.cfunc
    @cython.inline
    def _sort(self, section: Int) -> None:
        """Little has moved since the last time, so insertion is quickest."""
        first: Int = self.first_entry[section]
        end: Int = self.end_entry[section]
        least: Int = _HIGH
        entry: Int
        for entry in range(first, end):
            piece: Int = self.entries[entry]
            low: Int = self.low[self.owners[piece]]
            if low <= least:
                least = low
                continue
            at: Int = entry
            while at > first and self.low[self.owners[self.entries[at - 1]]] < low:
                self.entries[at] = self.entries[at - 1]
                at -= 1
            self.entries[at] = piece
            self.steps += entry - at
        self.steps += 8 + end - first

    @cython.cfunc
    @cython.inline
    def _summarise(self, section: Int) -> cython.bint:
        """The pieces that must start at or above some height have to fit above it."""
        room: Int = self.capacity
        level: Int = _HIGH
        first: Int = self.first_entry[section]
        entry: Int
        for entry in range(first, self.end_entry[section]):
            piece: Int = self.entries[entry]
            level = self.low[self.owners[piece]]
            room -= self.claims[piece]
            if level > room:
                self._blame(first, entry + 1)
                return False

        candidates: Int = 0
        favourite: Int = _NONE
        entry = self.end_entry[section]
        while entry > first and self.low[self.owners[self.entries[entry - 1]]] == level:
            entry -= 1
            buffer: Int = self.owners[self.entries[entry]]
            if self.rest[buffer] == level:
                candidates += 1
                if favourite == _NONE or self.ranks[buffer] > self.ranks[favourite]:
                    favourite = buffer

        self.level[section] = level
        self.slack[section] = room - level
        self.candidates[section] = candidates
        self.favourite[section] = favourite
        return True

    @cython.cfunc
    def _blame(self, first: Int, end: Int) -> None:
        entry: Int
        for entry in range(first, end):
            self.blame[self.owners[self.entries[entry]]] += 1

    @cython.cfunc
    @cython.inline
    def _highest_offset(self, buffer: Int) -> Int:
        if self.pins[buffer] >= 0:
            return self.pins[buffer]
        return self.capacity - self.sizes[buffer]

    @cython.cfunc
    @cython.inline
    def _aligned(self, buffer: Int, offset: Int) -> Int:
        alignment: Int = self.alignments[buffer]
        if alignment == 1 or offset == _HIGH:
            return offset
        return offset + (alignment - offset % alignment) % alignment

    @cython.cfunc
    @cython.inline
    def _change(self, buffer: Int, rest: Int, low: Int) -> None:
        self.trail.push(self.rest[buffer])
        self.trail.push(self.low[buffer])
        self.trail.push(buffer)
        self.rest[buffer] = rest
        self.low[buffer] = low if low <= self._highest_offset(buffer) else _HIGH
        self._mark_stale(buffer)

    @cython.cfunc
    @cython.inline
    def _mark_stale(self, buffer: Int) -> None:
        self.stale_start = min(self.stale_start, self.births[buffer])
        self.stale_stop = max(self.stale_stop, self.deaths[buffer])
        self.steps += 4

    @cython.cfunc
    def _take_out(self, buffer: Int) -> None:
        """Move a buffer's entries to just past the unplaced ones, where `_put_back` finds them."""
        piece: Int
        section: Int
        for piece in range(self.first_piece[buffer], self.first_piece[buffer + 1]):
            for section in range(self.starts[piece], self.stops[piece]):
                self.end_entry[section] -= 1
                end: Int = self.end_entry[section]
                at: Int = end
                while self.entries[at] != piece:
                    at -= 1
                self.entries[at] = self.entries[end]
                self.entries[end] = piece
        for section in range(self.births[buffer] + 1, self.deaths[buffer]):
            self.crossing[section] -= 1

    @cython.cfunc
    def _put_back(self, buffer: Int) -> None:
        piece: Int
        section: Int
        for piece in range(self.first_piece[buffer], self.first_piece[buffer + 1]):
            for section in range(self.starts[piece], self.stops[piece]):
                self.end_entry[section] += 1
        for section in range(self.births[buffer] + 1, self.deaths[buffer]):
            self.crossing[section] += 1


@cython.final
@cython.cclass
class Search:
    """Backtracks over `_Packing`, one *part* at a time: sections that unplaced buffers join."""

    packing: _Packing
    sections: Int
    shapes: Ints  # Equal for buffers that are interchangeable.
    is_plain: cython.bint  # No buffer has gaps.
    can_restack: cython.bint
    weights: Ints  # How often each section has failed lately.
    lowest_first: cython.bint

    part_start: Int
    part_stop: Int

    # One entry for each decision in force.
    alternatives: _Stack  # The buffer to bar if the decision fails, or _NONE.
    trail_marks: _Stack
    part_starts: _Stack
    part_stops: _Stack

    def __init__(self, layout: Layout) -> None:
        self.packing = _Packing(layout)
        self.sections = layout.section_count
        self.weights = filled(self.sections, _FAILURE_WEIGHT)
        self.is_plain = not any(map(layout.pieces, layout.shaped))
        is_padded = layout.grain % lcm(*set(layout.alignments)) != 0
        self.can_restack = self.is_plain and not layout.pinned and not is_padded

        known: dict[object, int] = {}
        self.shapes = filled(len(layout))
        buffer: Int
        for buffer in range(len(layout)):
            own = (layout.sizes[buffer], layout.alignments[buffer], layout.pins[buffer])
            self.shapes[buffer] = known.setdefault((*own, *layout.pieces(buffer)), buffer)

        self.alternatives = _Stack()
        self.trail_marks = _Stack()
        self.part_starts = _Stack()
        self.part_stops = _Stack()

    @property
    def steps(self) -> int:
        return self.packing.steps

    def aim_at(self, capacity: Int, reserve_ratio: Int) -> None:
        """Start on a new capacity.

        Unless `reserve_ratio` is 0, one byte stays free for every so many that are unplaced. That
        stops the slack being wasted near the floor, but a failure then proves nothing.
        """
        self.packing.clear(capacity, reserve_ratio)
        self._drop_decisions()

    def restart(self, ranks: Ints, lowest_first: cython.bint, percent_remembered: Int) -> None:
        """Undo the open decisions. Candidates of higher rank will be tried first."""
        self.packing.undo_to(0)
        self.packing.rank_by(ranks)
        self._drop_decisions()
        self.lowest_first = lowest_first

        section: Int
        for section in range(self.sections):
            learnt: Int = self.weights[section] - _FAILURE_WEIGHT
            self.weights[section] = _FAILURE_WEIGHT + learnt * percent_remembered // 100

    def promote_blamed(self, ranks: Ints, amount: Int) -> None:
        """Raise by up to `amount` the buffers that did not fit since this was last called."""
        blame: Ints = self.packing.blame
        most: Int = 1
        buffer: Int
        for buffer in range(len(ranks)):
            most = max(most, blame[buffer])
        for buffer in range(len(ranks)):
            ranks[buffer] += amount * blame[buffer] // most
            blame[buffer] = 0

    def offsets(self) -> IntArray:
        """The packing, once it is FOUND."""
        return ints(self.packing.rest)

    def explore(self, nodes: Int) -> int:
        """Go on for at most so many nodes."""
        while nodes > 0:
            nodes -= 1
            overfull: Int = self.packing.find_overfull_section()
            if overfull != _NONE:
                self.weights[overfull] += _FAILURE_WEIGHT
                if not self._backtrack(overfull):
                    return IMPOSSIBLE
            elif self._enter_part():
                self._decide()
            else:
                return FOUND
        return UNDECIDED

    @cython.cfunc
    def _drop_decisions(self) -> None:
        self.packing.trail.length = 0
        self.alternatives.length = 0
        self.trail_marks.length = 0
        self.part_starts.length = 0
        self.part_stops.length = 0

    @cython.cfunc
    def _enter_part(self) -> cython.bint:
        """Go on within the innermost part that is not finished."""
        start: Int = _NONE
        stop: Int = _NONE
        depth: Int
        for depth in range(self.part_starts.length - 1, -1, -1):
            if self.part_starts.values[depth] != start or self.part_stops.values[depth] != stop:
                start = self.part_starts.values[depth]
                stop = self.part_stops.values[depth]
                if self._enter_part_within(start, stop):
                    return True

        # What has been solved is independent of the rest, so it is kept over restarts.
        self._drop_decisions()
        return self._enter_part_within(0, self.sections)

    @cython.cfunc
    def _enter_part_within(self, start: Int, stop: Int) -> cython.bint:
        """Take the part with the section that fails most, so as to fail early."""
        heaviest: Int = 0
        weight: Int = 0
        begin: Int = start
        section: Int
        for section in range(start, stop):
            if self.packing.level[section] != _HIGH:
                weight = max(weight, self.weights[section])
            if self.packing.crossing[section + 1] == 0:
                if weight > heaviest:
                    heaviest = weight
                    self.part_start = begin
                    self.part_stop = section + 1
                weight = 0
                begin = section + 1
        self.packing.steps += stop - start
        return heaviest > 0

    @cython.cfunc
    def _decide(self) -> None:
        section: Int = self._lowest_section() if self.lowest_first else self._tightest_section()
        self.packing.steps += 40 + 2 * (self.part_stop - self.part_start)

        buffer: Int = self.packing.favourite[section]
        if buffer == _NONE:
            self._push_decision(_NONE)
            self._bar_all_at_level(section)
            return

        foundation: Int = self._foundation(section)
        if foundation != _NONE:
            self._push_decision(_NONE)
            self.packing.place(foundation)
        else:
            self._push_decision(buffer)
            self.packing.place(buffer)

    @cython.cfunc
    def _lowest_section(self) -> Int:
        """The lowest section with the candidate of highest rank."""
        packing: _Packing = self.packing
        best: Int = self.part_start
        section: Int
        for section in range(self.part_start + 1, self.part_stop):
            if packing.level[section] < packing.level[best] or (
                packing.level[section] == packing.level[best]
                and self._rank_at(section) > self._rank_at(best)
            ):
                best = section
        return best

    @cython.cfunc
    @cython.inline
    def _rank_at(self, section: Int) -> Int:
        buffer: Int = self.packing.favourite[section]
        return _HIGH if buffer == _NONE else self.packing.ranks[buffer]

    @cython.cfunc
    def _tightest_section(self) -> Int:
        """Of the sections on the floor of a valley, the one with the fewest options by weight."""
        packing: _Packing = self.packing
        # A buffer with gaps reaches beyond its valley, so then only the lowest ones are safe.
        highest: Int = _HIGH if self.is_plain else packing.level[self._lowest_section()]
        best: Int = _NONE
        best_options: Int = 0
        start: Int = self.part_start
        section: Int
        while start < self.part_stop:
            stop: Int = start + 1
            while stop < self.part_stop and packing.level[stop] == packing.level[start]:
                stop += 1

            if packing.level[start] <= highest and self._is_valley(start, stop):
                for section in range(start, stop):
                    options: Int = self._options(section)
                    if best == _NONE or (
                        options * self.weights[best] < best_options * self.weights[section]
                    ):
                        best = section
                        best_options = options
            start = stop
        return best

    @cython.cfunc
    @cython.inline
    def _is_valley(self, start: Int, stop: Int) -> cython.bint:
        level: Int = self.packing.level[start]
        if start > self.part_start and self.packing.level[start - 1] < level:
            return False
        return stop == self.part_stop or self.packing.level[stop] > level

    @cython.cfunc
    @cython.inline
    def _options(self, section: Int) -> Int:
        """In 64ths. With slack, the place may also stay empty: the more slack, the likelier."""
        options: Int = 64 * self.packing.candidates[section]
        if options > 0 and self.packing.slack[section] > 0:
            options += 64 + self.packing.slack[section] // (self.packing.capacity // 1024 + 1)
        return options

    @cython.cfunc
    def _foundation(self, section: Int) -> Int:
        """A candidate that spans the whole part. Any packing can be restacked to start with it."""
        packing: _Packing = self.packing
        if not self.can_restack:
            return _NONE
        entry: Int
        for entry in range(packing.first_entry[section], packing.end_entry[section]):
            buffer: Int = packing.owners[packing.entries[entry]]
            if (
                packing.low[buffer] == packing.rest[buffer] == packing.level[section]
                and packing.births[buffer] == self.part_start
                and packing.deaths[buffer] == self.part_stop
            ):
                return buffer
        return _NONE

    @cython.cfunc
    def _bar_all_at_level(self, section: Int) -> None:
        """Nothing has come for these barred buffers to lie on, so they must lie higher still."""
        packing: _Packing = self.packing
        entry: Int
        for entry in range(packing.first_entry[section], packing.end_entry[section]):
            buffer: Int = packing.owners[packing.entries[entry]]
            if packing.low[buffer] == packing.level[section]:
                packing.bar(buffer)

    @cython.cfunc
    def _bar_with_twins(self, buffer: Int) -> None:
        packing: _Packing = self.packing
        low: Int = packing.low[buffer]
        section: Int = packing.births[buffer]
        entry: Int
        for entry in range(packing.first_entry[section], packing.end_entry[section]):
            twin: Int = packing.owners[packing.entries[entry]]
            if self.shapes[twin] == self.shapes[buffer] and packing.low[twin] == low:
                packing.bar(twin)

    @cython.cfunc
    def _push_decision(self, alternative: Int) -> None:
        self.alternatives.push(alternative)
        self.trail_marks.push(self.packing.trail.length)
        self.part_starts.push(self.part_start)
        self.part_stops.push(self.part_stop)

    @cython.cfunc
    def _backtrack(self, failed: Int) -> cython.bint:
        """Bar the latest placement that bears on the failure. Other parts had no hand in it."""
        self.part_start = failed
        self.part_stop = failed + 1
        while self.alternatives.length > 0:
            alternative: Int = self.alternatives.pop()
            start: Int = self.part_starts.pop()
            stop: Int = self.part_stops.pop()
            self.packing.undo_to(self.trail_marks.pop())
            if start <= self.part_start and self.part_stop <= stop:
                self.part_start = start
                self.part_stop = stop
                if alternative != _NONE:
                    self._push_decision(_NONE)
                    self._bar_with_twins(alternative)
                    return True
        return False
