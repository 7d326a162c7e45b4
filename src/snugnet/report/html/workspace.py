"""A placed schedule's workspace as boxes, each of which holds part of one tensor."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from snugnet.graph.regions import Span
from snugnet.report.html.picture import SCRATCH, Box, PoolMap, Working
from snugnet.schedule.live_ranges import LiveRange
from snugnet.schedule.placed import PlacedSchedule
from snugnet.schedule.workspace import CURSOR

_CURSOR = Working("cursor", "how far the pushed input has come")


class _Tenant(NamedTuple):
    """From a turn on, these bytes of a region lie so far into a block."""

    time: int
    start: int
    span: Span

    @property
    def stop(self) -> int:
        return self.start + self.span.stop - self.span.start


def map_pools(schedule: PlacedSchedule) -> list[PoolMap]:
    boxes = [*_tensor_boxes(schedule), *_working_boxes(schedule)]
    return [
        PoolMap(
            bank.pool.name,
            bank.used_bytes,
            [
                box._replace(offset=box.offset - bank.start)
                for box in boxes
                if bank.start <= box.offset < bank.stop
            ],
        )
        for bank in schedule.workspace.banks
    ]


def _working_boxes(schedule: PlacedSchedule) -> Iterator[Box]:
    offsets = schedule.workspace.offsets
    layers = {step.time: step.layer for step in schedule.steps}
    for time, layer in layers.items():
        for scratch in schedule.kernels[layer].scratch:
            yield Box(SCRATCH, time, time + 1, offsets[scratch, time], scratch.bytes)
    if CURSOR in offsets:
        yield Box(_CURSOR, 0, len(layers) + 2, offsets[CURSOR], CURSOR.bytes)


def _tensor_boxes(schedule: PlacedSchedule) -> Iterator[Box]:
    overwrites = _overwrites(schedule)
    for block, ranges in schedule.workspace.live_ranges.items():
        for number, live in enumerate(ranges):
            tenants = [_Tenant(live.born, 0, block), *overwrites.get((block, number), ())]
            yield from _cut(live, tenants, schedule.workspace.offsets[block])


def _overwrites(schedule: PlacedSchedule) -> dict[tuple[Span, int], list[_Tenant]]:
    """By block and number of live range: the results that overwrite their inputs, in order."""
    workspace = schedule.workspace
    found = defaultdict(list)
    writes = ((step, span) for step in schedule.steps for span in step.writes(workspace.regions))
    for step, span in writes:
        block, start = workspace.blocks.find(span)
        if block.region is not span.region:
            tenant, ranges = _Tenant(step.time, start, span), workspace.live_ranges[block]
            first = bisect_right(ranges, tenant.start, key=lambda live: live.stop)
            stop = bisect_left(ranges, tenant.stop, key=lambda live: live.start)
            for number in range(first, stop):
                found[block, number].append(tenant)
    return found


def _cut(live: LiveRange, tenants: Sequence[_Tenant], offset: int) -> Iterator[Box]:
    edges = {min(max(edge, live.start), live.stop) for t in tenants for edge in (t.start, t.stop)}
    for start, stop in pairwise(sorted(edges)):
        here = [tenant for tenant in tenants if tenant.start <= start < tenant.stop]
        for tenant, dead in zip(here, [*(t.time for t in here[1:]), live.dead], strict=True):
            first_byte = tenant.span.start + start - tenant.start
            yield Box(
                tenant.span.region, tenant.time, dead, offset + start, stop - start, first_byte
            )
