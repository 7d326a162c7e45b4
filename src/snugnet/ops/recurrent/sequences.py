"""Find the sequences that a loop's trips read, and the lists that they fill, an item at a time."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snugnet.graph.boxes import strides_of
from snugnet.graph.control import Loop
from snugnet.graph.graph import Node
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ops.movement.dynamic_slice import ReplaceSlice, SliceAt
from snugnet.ops.movement.gather import Gather
from snugnet.ops.movement.scatter import ScatterPoints, overwrite
from snugnet.ops.recurrent.trips import Trips, known_trips

_MOST_EFFORT = 320_000
"""In interpreted elements, over all trips. A longer loop keeps its sequences whole."""


@dataclass(frozen=True)
class Sequences:
    trips: int
    read: dict[Node, Span]
    """The nodes that pick each trip's item, with where in an input of the body all those lie."""
    filled: dict[int, Tensor]
    """The results of which each trip sets the next item, with that item."""


class _Pick(NamedTuple):
    """An item of a tensor, which starts where `place` says on each of the first axes."""

    item: Tensor
    whole: Shape
    place: Tensor
    block: Shape
    """The item's extent on each axis."""

    def first_in(self, trips: Trips) -> int | None:
        """The first element of the first trip's item, if all the items lie end to end."""
        if self.place not in trips.known:
            return None
        several = next((axis for axis, n in enumerate(self.block) if n > 1), len(self.block))
        if self.block[several + 1 :] != self.whole[several + 1 :]:
            return None

        # An axis that the item fills has one place for it. Beyond its range, operators differ.
        room = np.subtract(self.whole, self.block)[: self.place.count]
        starts = trips.known[self.place][:, : len(room)] * (room > 0)
        firsts = starts.astype(np.int64) @ strides_of(self.whole)[: len(room)]
        is_inside = np.all((starts >= 0) & (starts <= room))
        return int(firsts[0]) if is_inside and np.all(np.diff(firsts) == self.item.count) else None


def sequences_of(loop: Loop, node: Node) -> Sequences | None:
    """None unless constants decide the number of trips, and each of the loop's lists is filled."""
    (body,), regions = loop.subgraphs, Regions(loop.subgraphs[0])
    captured = body.inputs[loop.carried :]
    sources = {each: regions.span(each.inputs[0]) for each in body.nodes if each.inputs}
    reads = {
        each: pick
        for each, source in sources.items()
        if source.region in captured and (pick := _read_by(each))
    }

    writes = {}
    positions = body.outputs[len(loop.offsets) :]
    for (slot, items), position in zip(loop.lists.items(), positions, strict=True):
        item = body.outputs[slot]
        writes[slot] = _Pick(item, (items, item.count), position, (1, item.count))
    updates = {(source, regions.span(each.output)): each for each, source in sources.items()}
    for slot, ends in enumerate(zip(body.inputs[: loop.carried], body.outputs, strict=False)):
        update = updates.get((regions.span(ends[0]), regions.span(ends[1])))
        if slot not in writes and update and (pick := _written_by(update)):
            writes[slot] = pick

    if not (picks := [*reads.values(), *writes.values()]):
        return None
    trips = known_trips(loop, node, [pick.place for pick in picks], _MOST_EFFORT)
    if not (trips and trips.total):
        return None

    read = {}
    for each, pick in reads.items():
        if (first := pick.first_in(trips)) is not None:
            start = sources[each].start + first * pick.item.dtype.itemsize
            read[each] = Span(sources[each].region, start, start + trips.total * pick.item.bytes)
    filled = {
        slot: pick.item
        for slot, pick in writes.items()
        if pick.first_in(trips) == 0 and trips.total * pick.item.count == math.prod(pick.whole)
    }
    return Sequences(trips.total, read, filled) if filled.keys() >= loop.lists.keys() else None


def _read_by(node: Node) -> _Pick | None:
    whole = node.inputs[0].shape
    if isinstance(node.operator, SliceAt):
        return _Pick(node.output, whole, node.inputs[1], node.output.shape)
    if isinstance(node.operator, Gather) and node.output.count == whole[-1]:
        return _line(node.output, whole[2:], node.inputs[1])
    return None


def _written_by(node: Node) -> _Pick | None:
    whole = node.inputs[0].shape
    if isinstance(node.operator, ReplaceSlice):
        return _Pick(node.inputs[1], whole, node.inputs[2], node.inputs[1].shape)
    is_plain = isinstance(node.operator, ScatterPoints) and node.operator.merge is overwrite
    if is_plain and node.inputs[2].count == whole[-1]:
        return _line(node.inputs[2], whole, node.inputs[1])
    return None


def _line(item: Tensor, whole: Shape, place: Tensor) -> _Pick:
    return _Pick(item, whole, place, (*[1] * (len(whole) - 1), whole[-1]))
