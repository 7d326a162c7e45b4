"""The strategies that pack in one pass, again and again, learning which buffers should go first."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count
from random import Random

from snugnet.memory.packing.best_packing import BestPacking, Strategy
from snugnet.memory.packing.layout import Layout
from snugnet.memory.packing.native import UNLIMITED, Ints, filled, ints
from snugnet.memory.packing.occupancy import Occupancy
from snugnet.memory.packing.priorities import ONE, Priorities
from snugnet.memory.packing.skyline import Skyline

_PASSES_WITHOUT_GAIN = 12
_STEPS_TO_SORT = 80  # For each buffer.
_STEPS_PER_PASS = 10_000
_MANY_BUFFERS, _BRIEF_LIVES_IN_ALL = 1000, 100

# Packs by the given priorities, and returns the offsets and the steps taken.
_Pass = Callable[[Ints], tuple[Ints, int]]


def plain_orders(best: BestPacking, priorities: Priorities) -> Strategy:
    """First fit in each of the classic orders."""
    layout = best.layout
    first_fit = _FirstFit(layout)
    for keys in _classic_keys(layout, priorities):
        offsets, steps = first_fit.pack(keys)
        best.offer(offsets)
        yield steps


def first_fit_with_feedback(best: BestPacking, priorities: Priorities) -> Strategy:
    random = Random(1)
    weights = chain([(1, 1024)], ((int(random.random() * 1024), 1024) for _ in count()))
    yield from _with_feedback(best, priorities, _FirstFit(best.layout).pack, weights, random)


def skyline_with_feedback(best: BestPacking, priorities: Priorities, *, from_top: bool) -> Strategy:
    """`from_top` packs downwards, which suits a buffer whose first bytes die first."""
    random = Random(2 + from_top)
    weights = chain([(1024, 1024)], ((1024, int(random.random() * 1024)) for _ in count()))
    layout = best.layout
    if not from_top:
        yield from _with_feedback(best, priorities, _SkylinePass(layout).pack, weights, random)
        return

    mirror = layout.mirrored()
    one_pass = _SkylinePass(mirror).pack
    first_fit = _FirstFit(layout)
    mirror_best = BestPacking(mirror)
    settled_peak = UNLIMITED
    for steps in _with_feedback(mirror_best, priorities, one_pass, weights, random):
        if mirror_best.peak < settled_peak:
            settled_peak = mirror_best.peak
            upright = layout.unmirrored(mirror_best.offsets)
            best.offer(upright)
            best.offer(first_fit.pack([-offset for offset in upright])[0])
        yield steps


def settle(best: BestPacking, hints: Sequence[int]) -> None:
    """First fit from the lowest hint up. If the hints are a sound plan, this is no worse."""
    best.offer(_FirstFit(best.layout).pack([-hint for hint in hints])[0])


def _with_feedback(
    best: BestPacking,
    priorities: Priorities,
    one_pass: _Pass,
    weights: Iterator[tuple[int, int]],
    random: Random,
) -> Strategy:
    for restart, (duration_weight, size_weight) in enumerate(weights):
        current = priorities.initial(duration_weight, size_weight)
        if restart > 0:
            priorities.jitter(current, int(ONE * 0.5 * random.random() ** 2))

        lowest, stalled = UNLIMITED, 0
        while stalled < _PASSES_WITHOUT_GAIN:
            offsets, steps = one_pass(current)
            peak = best.offer(offsets)
            stalled = 0 if peak < lowest else stalled + 1
            lowest = min(lowest, peak)
            yield steps + _STEPS_PER_PASS

            threshold = best.bound + int((peak - best.bound) * 0.7 * random.random())
            amount = int(ONE * (0.3 + 0.7 * random.random()))
            priorities.promote(current, offsets, threshold, amount)
            priorities.jitter(current, ONE // 32)


def _classic_keys(layout: Layout, priorities: Priorities) -> Iterator[Sequence[object]]:
    sizes, alignments = layout.sizes, layout.alignments
    yield sizes
    if len(set(alignments)) > 1 or any(size % alignments[0] for size in sizes):
        # Padding is saved by the strictest first, and by what needs the most going on top.
        yield [(step, -(-size % step)) for size, step in zip(sizes, alignments, strict=True)]
    yield priorities.initial(1024, 1024)
    yield priorities.initial(1024, 1)

    births, deaths = layout.extents()
    yield [(size, -birth) for size, birth in zip(sizes, births, strict=True)]
    yield [(size, death) for size, death in zip(sizes, deaths, strict=True)]
    yield [(-birth, death) for birth, death in zip(births, deaths, strict=True)]
    yield [(death, -birth) for birth, death in zip(births, deaths, strict=True)]

    if len(layout) >= _MANY_BUFFERS:
        # Rows of a stored tensor that lie side by side leave one gap as they die, and not many.
        brief, shaped = layout.section_count // _BRIEF_LIVES_IN_ALL, set(layout.shaped)
        in_turn = [
            (1, -birth) if death - birth > brief else (0, size * (death - birth))
            for size, birth, death in zip(sizes, births, deaths, strict=True)
        ]
        yield in_turn
        yield [(key[0], key[0] * size, key[1]) for key, size in zip(in_turn, sizes, strict=True)]
        yield [(2, sizes[at]) if at in shaped else key for at, key in enumerate(in_turn)]


def _descending(buffers: Sequence[int], keys: Sequence[object]) -> Ints:
    return ints(sorted(buffers, key=keys.__getitem__, reverse=True))  # type: ignore[arg-type]


class _FirstFit:
    def __init__(self, layout: Layout) -> None:
        self._buffers = range(len(layout))
        self._occupancy = Occupancy(layout)

    def pack(self, keys: Sequence[object]) -> tuple[Ints, int]:
        before = self._occupancy.steps
        offsets = filled(len(self._buffers))
        self._occupancy.reset()
        self._occupancy.fill(_descending(self._buffers, keys), offsets)
        return offsets, 3 * (self._occupancy.steps - before) + _STEPS_TO_SORT * len(offsets)


class _SkylinePass:
    """Places pinned buffers and those with gaps by first fit, and the skyline around them."""

    def __init__(self, layout: Layout) -> None:
        self._count = len(layout)
        self._awkward = sorted({*layout.pinned, *layout.shaped})
        self._obstacles = Occupancy(layout) if self._awkward else None

        plain: Sequence[int] = range(len(layout))
        if self._awkward:
            plain = sorted(set(plain).difference(self._awkward))
        self._skyline = Skyline(layout, plain)

    def pack(self, priorities: Ints) -> tuple[Ints, int]:
        offsets = filled(self._count)
        steps = _STEPS_TO_SORT * self._count
        if self._obstacles is None:
            return offsets, steps + self._skyline.pack(priorities, offsets, None)

        before = self._obstacles.steps
        self._obstacles.reset()
        self._obstacles.fill(_descending(self._awkward, priorities), offsets)
        steps += self._skyline.pack(priorities, offsets, self._obstacles)
        return offsets, steps + 3 * (self._obstacles.steps - before)
