"""For a build that is too large: its largest layers, and what quantizing would save."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass

from snugnet.budget.offers import FlashPiece, Offers
from snugnet.graph.graph import Node, Origin
from snugnet.graph.tensor import Tensor
from snugnet.schedule.other_kernels import layer_calls
from snugnet.schedule.placed import PlacedSchedule
from snugnet.targets.target import Target

_LAYERS_SHOWN = 3
_CHANNEL_BYTES = 9
"""A bias, a multiplier and a shift."""
_NOTABLE_SAVING = 0.02


def flash_advice(schedule: PlacedSchedule, target: Target, need: int, room: int) -> str:
    offers, seen = Offers(target), set[FlashPiece]()
    sizes: Counter[Origin] = Counter()
    quantized, has_floats = {8: need, 4: need}, False
    for calls in layer_calls(schedule):
        node, pieces = calls.layer.node, offers.present(calls).pieces
        own = {piece: size for piece, size in pieces.items() if piece not in seen}
        seen.update(own)
        sizes[node.origin] += sum(own.values())

        constants = sum(size for piece, size in own.items() if not piece.is_code)
        if weights := list(dict.fromkeys(_weights_in(node.operator))):
            has_floats |= node.inputs[0].is_float
            for bits in quantized:
                quantized[bits] -= max(constants - _stored(node, weights, bits), 0)

    largest = (f"  {size:>9,}  {origin}" for origin, size in sizes.most_common(_LAYERS_SHOWN))
    lines = ["Its largest layers, with their code:", *largest] if sizes else []
    return "\n".join([*lines, _quantizing(quantized, need, room, has_floats)])


def _quantizing(sizes: Mapping[int, int], need: int, room: int, has_floats: bool) -> str:
    command = f"`snugnet quantize --flash {room}`"
    if need - sizes[4] < _NOTABLE_SAVING * need:
        return f"{command} would not help, since it finds no weights to narrow."

    start = command if has_floats else f"From the float model, {command}"
    if has_floats and sizes[8] <= room:
        return f"{start} would make it int8, in about {sizes[8]:,} bytes."
    if sizes[4] <= room:
        return f"{start} would give layers int4 weights until it fits, down to about {sizes[4]:,}."
    return f"{start} would not fit it either: with int4 weights it takes about {sizes[4]:,}."


def _stored(node: Node, weights: list[Tensor], bits: int) -> int:
    """Depthwise kernels take no fewer than eight bits."""
    bits = 8 if node.operator.is_depthwise(node) else bits
    return sum(each.count * bits // 8 + _CHANNEL_BYTES * each.shape[0] for each in weights)


def _weights_in(value: object) -> Iterator[Tensor]:
    """Operators, and the cells and dense layers inside them, all call theirs `weights`."""
    if isinstance(weights := getattr(value, "weights", None), Tensor):
        yield weights
    elif isinstance(value, Mapping | tuple | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _weights_in(part)
    elif is_dataclass(value):
        yield from _weights_in(vars(value))
