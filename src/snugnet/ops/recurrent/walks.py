"""Turn a loop over a sequence into a layer with a row for each trip."""

from collections.abc import Sequence
from dataclasses import replace

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.control import FoldingWalk, Loop, Walk
from snugnet.graph.graph import Node
from snugnet.graph.operator import Carry
from snugnet.graph.passes.protect_carried import with_own_outputs
from snugnet.graph.passes.remove_unused import remove_unused
from snugnet.graph.passes.separate_joins import separate_joins
from snugnet.graph.regions import Regions
from snugnet.graph.subgraphs import pack
from snugnet.graph.tensor import Tensor
from snugnet.ops.movement.slice import Slice
from snugnet.ops.recurrent.results import ReadResults, Results
from snugnet.ops.recurrent.sequences import sequences_of
from snugnet.ops.recurrent.trips import carried_for


def loop_by_rows(node: Node, loop: Loop, reads: ReadResults) -> Results | None:
    if (found := sequences_of(loop, node)) is None:
        return None
    (body,), trips = loop.subgraphs, found.trips
    body = replace(body, nodes=tuple(each for each in body.nodes if each not in found.read))

    # Of a list whose last item alone is read, that item is carried.
    stacked: dict[int, Tensor] = {}
    finals: dict[int, Tensor] = {}
    for slot, offset in enumerate(loop.offsets):
        item = found.filled.get(slot, body.outputs[slot])
        count = trips if slot in found.filled else 1
        last = offset + (count - 1) * item.bytes
        if reads.any_of(offset, count * item.bytes, but=(last, item)):
            stacked[offset] = item
        elif reads.any_of(last, item.bytes):
            finals[last] = item

    wanted = [*stacked.values(), *finals.values()]
    slots, needed = carried_for(replace(loop, subgraphs=(body,)), wanted)
    used = {*needed.outputs, *(tensor for each in needed.nodes for tensor in each.inputs)}
    picks = {each.output: span for each, span in found.read.items() if each.output in used}
    if any(slot in found.filled for slot in slots) or not (picks or stacked):
        return None

    g, outside = GraphBuilder.replacing(node), dict(zip(body.inputs, node.inputs, strict=True))
    sequences = [
        g.view(outside[span.region], replace(item, shape=(1, trips, item.count)), span.start)
        for item, span in picks.items()
    ]
    currents = [body.inputs[slot] for slot in slots]
    others = [*currents, *(tensor for tensor in body.inputs[loop.carried :] if tensor in used)]

    # Each carried tensor with its next value. A final value that is one of those shares it.
    regions, name = Regions(body), f"state of {node.origin}"
    followings = [body.outputs[slot] for slot in slots]
    for item in finals.values():
        if regions.span(item) not in map(regions.span, followings):
            followings.append(item)
    carried = [g.tensor((item.count,), item, name) for item in followings]
    holders = dict(zip(map(regions.span, followings), carried, strict=True))
    parts = [(offset, holders[regions.span(item)]) for offset, item in finals.items()]
    handed_on = tuple(
        Carry(tensor, len(picks) + number if number < len(slots) else None)
        for number, tensor in enumerate(carried)
    )

    items = [replace(item) for item in stacked.values()]
    row, offsets = pack(items, node.origin) if stacked else (None, ())
    output = g.tensor((1, trips, row.count), row, f"steps of {node.origin}") if row else carried[0]
    body = replace(body, inputs=(*picks, *others), outputs=(*followings, *stacked.values()))
    body = with_own_outputs(separate_joins(remove_unused(body)), currents, node.origin)
    walk = (Walk if row else FoldingWalk)((body,), offsets, trips, len(picks), handed_on)
    g.nodes.append(Node(walk, (*sequences, *map(outside.__getitem__, others)), output, node.origin))
    parts += zip(stacked, _columns(g, output, items, offsets), strict=True)
    return Results(g.nodes, parts)


def _columns(
    g: GraphBuilder, rows: Tensor, items: Sequence[Tensor], offsets: Sequence[int]
) -> list[Tensor]:
    """Each list by itself, from rows that hold an item of every one."""
    lists = []
    for item, offset in zip(items, offsets, strict=True):
        size = item.dtype.itemsize
        typed = g.view(rows, g.tensor((*rows.row_grid, rows.row_bytes // size), item, rows.name))
        own = range(offset // size, offset // size + item.count)
        lists.append(g.add(Slice((*map(range, rows.row_grid), own)), typed))
    return lists
