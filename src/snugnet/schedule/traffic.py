"""A model of the bytes that a run reads and writes in each buffer, to tell the busy ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from snugnet.graph.graph import Node
from snugnet.graph.regions import Regions, Span
from snugnet.schedule.blocks import Blocks
from snugnet.schedule.steps import Layer, Step

if TYPE_CHECKING:
    from snugnet.schedule.storage import Item, Scratch

_MULTIPLIES_PER_LOAD = 3
"""A kernel's tile of registers uses each loaded element about this often."""


def elements_loaded(node: Node, rows: int) -> int:
    """Of each factor of its multiplies."""
    return node.operator.multiplies(node) * rows // node.domain.rows // _MULTIPLIES_PER_LOAD


def count_traffic(
    steps: Sequence[Step],
    regions: Regions,
    blocks: Blocks,
    scratch: Mapping[Layer, Sequence["Scratch"]],
) -> tuple[Counter["Item"], Counter["Item"]]:
    """The reads and the writes. A kernel with scratch multiplies out of that."""
    reads: Counter[Item] = Counter()
    writes: Counter[Item] = Counter()

    def note(counter: Counter["Item"], span: Span, least: int = 0) -> None:
        counter[blocks.find(span)[0]] += max(span.stop - span.start, least)

    for step in steps:
        node, own = step.layer.node, scratch[step.layer]
        loaded = sum(elements_loaded(node, step.count) * t.dtype.itemsize for t in node.inputs[:1])
        note(writes, step.written(regions))
        for item in own:
            reads[item, step.time] += max(item.bytes, loaded // len(own))
            writes[item, step.time] += item.bytes
        for operand in range(len(node.inputs)):
            for span in (spans := step.read(operand, regions)):
                note(reads, span, 0 if own else loaded // len(spans))
    return reads, writes
