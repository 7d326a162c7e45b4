"""Fuse the layers that unpack, sample and normalise an image of bytes into one pass.

Apart, each would walk the image a byte or a pixel at a time, which costs more than its arithmetic.
Layers that move whole runs of a row stay as they are, since a core copies and maps those in bulk.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from snugnet.graph.graph import Graph, Node
from snugnet.graph.structure import is_layout
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.image.one_pass import PixelPass, computes
from snugnet.ops.image.pixels import (
    Cycles,
    Picks,
    Replacement,
    Wiring,
    is_image,
    is_same_for_all_pixels,
    selection_of,
    sources_of,
    taps_of,
    with_groups_replaced,
)
from snugnet.ops.movement.concatenate import Concatenate

_MOST_CHANNELS, _MOST_LINKS, _MOST_SAMPLES = 4, 32, 256
"""A pixel is unrolled, so these cap the code's size."""
_MOST_REPEATS = 1.75
"""How often a link may compute each of its elements. Not storing them saves about as much."""


def fuse_pixel_work(graph: Graph, cycles: Cycles) -> Graph:
    return with_groups_replaced(graph, _as_one_pass, cycles)


def _as_one_pass(wiring: Wiring, last: Node) -> Replacement | None:
    if not _can_link(last):
        return None
    for group in reversed(list(islice(wiring.groups_ending_in(last, _can_link), _MOST_LINKS))):
        source, *others = sources_of(group)
        if others or source.dtype.itemsize > 1 or not _is_worth_it(group):
            continue
        if _repeats_little(operator := PixelPass("pixel_pass", group)):
            return Replacement(group, [_fused(operator)])
    return None


def _can_link(node: Node) -> bool:
    operator, output = node.operator, node.output
    images = [output, *(tensor for tensor in node.inputs if tensor.data is None)]
    if len(images) < 2 or not all(is_image(t) and t.shape[3] <= _MOST_CHANNELS for t in images):
        return False
    if isinstance(operator, Concatenate):
        return operator.axis == 3 and len(images) > len(node.inputs)
    if isinstance(operator, Elementwise):
        constants = (tensor for tensor in node.inputs if tensor.data is not None)
        is_by_pixel = all(image.shape[:3] == output.shape[:3] for image in images)
        return is_by_pixel and all(map(is_same_for_all_pixels, constants))
    return bool(selection_of(node) or taps_of(node))


def _scatters(node: Node) -> bool:
    """Whether a node reads single pixels or channels."""
    if (taken := selection_of(node)) is None:
        return taps_of(node) is not None
    first, whole = taken.columns[0], Picks.whole(node.inputs[0])
    is_run = taken.columns == whole.columns[first : first + len(taken.columns)]
    return not is_run or taken.channels != whole.channels


def _is_worth_it(group: Sequence[Node]) -> bool:
    layers = [node for node in group if not is_layout(node)]
    return len(layers) > 1 and any(map(computes, layers)) and any(map(_scatters, layers))


def _repeats_little(operator: PixelPass) -> bool:
    """Not so where the links enlarge what they have computed."""
    if sum(map(bool, map(taps_of, operator.links))) > 1 or len(operator.operands) > _MOST_SAMPLES:
        return False
    samples, output = (
        Counter(sample.image for sample in operator.operands),
        operator.links[-1].output,
    )
    pixels = output.count // output.shape[3]
    computed = (link.output for link in operator.links if computes(link))
    return all(samples[image] * pixels <= _MOST_REPEATS * image.count for image in computed)


def _fused(operator: PixelPass) -> Node:
    """The layer has the first one's number, and all the names."""
    origins = list(dict.fromkeys(link.origin for link in operator.links if not is_layout(link)))
    origins.sort(key=lambda origin: origin.index)
    origin = replace(origins[0], name="+".join(origin.name for origin in origins))
    return Node(operator, tuple(sources_of(operator.links)), operator.links[-1].output, origin)
