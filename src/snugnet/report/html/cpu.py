"""What the page tells of a build for a CPU, beyond its summary."""

from collections.abc import Sequence
from typing import Any

from snugnet.lowering.placed import PlacedSchedule
from snugnet.pipeline import Compilation
from snugnet.report.html.declined import slower_kernels, whole_tensors
from snugnet.report.html.layers import LayerCost, layer_costs
from snugnet.report.html.picture import Actor, Picture
from snugnet.report.html.trade import trade_of
from snugnet.report.html.workspace import map_pools


def describe_cpu(compilation: Compilation) -> dict[str, Any]:
    schedule, target = compilation.schedule, compilation.code.target
    costs = layer_costs(schedule)
    outermost = [cost for cost in costs if not cost.depth]
    picture = _picture(schedule, outermost)
    return {
        "picture": picture,
        "peak": schedule.peak,
        "trade": trade_of(compilation),
        "costs": [cost for cost in costs if cost.node.inputs],
        "cycles": sum(cost.cycles for cost in outermost),
        "waiting_cycles": schedule.workspace.placed.waiting_cycles,
        "slower_kernels": slower_kernels(costs, target) if target.offers else None,
        "streams": len(picture.turns) > len(picture.actors),
        "whole_tensors": whole_tensors(schedule, picture.boxes),
    }


def _picture(schedule: PlacedSchedule, costs: Sequence[LayerCost]) -> Picture:
    actors = [
        Actor(
            cost.node.origin.index,
            cost.node.origin.name,
            [schedule.workspace.regions.span(cost.node.output).region],
            cost.node.domain.rows,
            cost.grain,
            cost.cycles,
        )
        for cost in costs
    ]
    numbers = {cost.layer: number for number, cost in enumerate(costs)}
    turns = {step.time: numbers[step.layer] for step in schedule.steps}
    return Picture(map_pools(schedule), actors, list(turns.values()))
