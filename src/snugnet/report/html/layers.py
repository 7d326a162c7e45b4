"""What each layer costs, in constants and in modelled time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from snugnet.codegen.cycles import ModelledCycles
from snugnet.graph.control import Control
from snugnet.graph.graph import Node
from snugnet.report.floors import fewest_instructions
from snugnet.schedule.cost import layer_cycles
from snugnet.schedule.placed import PlacedSchedule, subgraphs_of
from snugnet.schedule.steps import Layer
from snugnet.targets.target import Floor


@dataclass(frozen=True)
class LayerCost:
    layer: Layer
    depth: int
    """How many branches and loops enclose the layer."""
    runs: int
    """How often it is taken to run. `cycles` and `multiplies` are for all those runs."""
    rows_per_turn: int
    estimate: float
    """The scheduler's, which is nearer than `cycles` to a count of instructions."""
    cycles: float
    scratch_bytes: int
    constant_bytes: int
    multiplies: int

    @property
    def node(self) -> Node:
        return self.layer.node.whole

    def times_floor(self, floor: Floor | None) -> float | None:
        fewest = fewest_instructions(self.node, floor)
        return self.estimate / (self.runs * fewest) if fewest else None


class ConstantTally:
    """Equal constants are stored once, so they count for the first layer that reads them."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()

    def added_bytes(self, arrays: Iterable[NDArray[Any] | None]) -> int:
        new = {array.tobytes() for array in arrays if array is not None} - self._seen
        self._seen |= new
        return sum(map(len, new))


def layer_costs(schedule: PlacedSchedule, cycles: ModelledCycles) -> list[LayerCost]:
    """In the order in which the layers start. A subgraph's layers follow the one that runs it."""
    return list(_costs(schedule, cycles, ConstantTally(), depth=0, runs=1))


def with_pieces_added(costs: Sequence[LayerCost], schedule: PlacedSchedule) -> list[LayerCost]:
    """One cost for each of the model's layers. Only the outermost graph has any in pieces."""
    outermost = {cost.layer: cost for cost in costs if not cost.depth}
    leaders = {pieces[0]: leader for leader, pieces in schedule.pieces.items()}

    def added(leader: Layer) -> LayerCost:
        own = [outermost[piece] for piece in schedule.pieces[leader]]
        return replace(
            outermost[leader],
            estimate=sum(cost.estimate for cost in own),
            cycles=sum(cost.cycles for cost in own),
            scratch_bytes=max(cost.scratch_bytes for cost in own),
            constant_bytes=sum(cost.constant_bytes for cost in own),
            multiplies=sum(cost.multiplies for cost in own),
        )

    shown = (cost for cost in costs if cost.depth or cost.layer in leaders)
    return [cost if cost.depth else added(leaders[cost.layer]) for cost in shown]


def _costs(
    schedule: PlacedSchedule, cycles: ModelledCycles, tally: ConstantTally, depth: int, runs: int
) -> Iterator[LayerCost]:
    turns: Counter[tuple[Layer, int]] = Counter()
    for step in schedule.steps:
        turns[step.layer, step.time] += step.count
    rows_per_turn = {layer: rows for (layer, _), rows in reversed(turns.items())}

    for layer, kernel in schedule.kernels.items():
        constants = [
            *(constant.data for constant in kernel.constants),
            *(schedule.workspace.regions.span(tensor).region.data for tensor in layer.node.inputs),
        ]
        estimate = layer_cycles(layer.node, layer.kernel, rows_per_turn[layer])
        yield LayerCost(
            layer,
            depth,
            runs,
            rows_per_turn[layer],
            runs * estimate,
            runs * (estimate + cycles.added_by_layer(schedule)[layer]),
            kernel.scratch_bytes,
            tally.added_bytes(constants),
            runs * layer.node.operator.multiplies(layer.node),
        )
        if isinstance(operator := layer.node.operator, Control):
            for inner in subgraphs_of(layer):
                yield from _costs(inner, cycles, tally, depth + 1, runs * operator.runs)
