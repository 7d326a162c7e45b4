"""What each layer costs, in constants and in modelled time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.lowering.kernels import ControlKernel
from snugnet.lowering.placed import PlacedSchedule
from snugnet.schedule.cost import layer_cycles
from snugnet.schedule.steps import Layer


@dataclass(frozen=True)
class LayerCost:
    layer: Layer
    depth: int
    """How many branches and loops it lies in. Its cycles are for one run of the innermost."""
    grain: int
    cycles: float
    scratch_bytes: int
    constant_bytes: int

    @property
    def node(self) -> Node:
        return self.layer.node

    @property
    def multiplies(self) -> int:
        return self.node.operator.multiplies(self.node)


class ConstantTally:
    """Equal constants are stored once, so they count for the first layer that reads them."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()

    def added_bytes(self, arrays: Iterable[NDArray[Any] | None]) -> int:
        new = {array.tobytes() for array in arrays if array is not None} - self._seen
        self._seen |= new
        return sum(map(len, new))


def layer_costs(schedule: PlacedSchedule) -> list[LayerCost]:
    """In the order in which they start. A subgraph's follow the layer that runs it."""
    return list(_costs(schedule, ConstantTally(), 0))


def _costs(schedule: PlacedSchedule, tally: ConstantTally, depth: int) -> Iterator[LayerCost]:
    turns: Counter[tuple[Layer, int]] = Counter()
    for step in schedule.steps:
        turns[step.layer, step.time] += step.count
    grains = {layer: rows for (layer, _), rows in reversed(turns.items())}

    for layer, kernel in schedule.kernels.items():
        constants = [
            *(constant.data for constant in kernel.constants),
            *(schedule.workspace.regions.span(tensor).region.data for tensor in layer.node.inputs),
        ]
        yield LayerCost(
            layer,
            depth,
            grains[layer],
            layer_cycles(layer.node, layer.kernel, grains[layer]),
            sum(scratch.bytes for scratch in kernel.scratch),
            tally.added_bytes(constants),
        )
        if isinstance(layer.kernel, ControlKernel):
            for inner in layer.kernel.schedules:
                yield from _costs(inner, tally, depth + 1)
