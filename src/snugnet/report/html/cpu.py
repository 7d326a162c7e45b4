"""What the page tells of a build for a CPU, beyond its summary."""

from collections.abc import Sequence
from typing import Any

from snugnet.pipeline import Compilation
from snugnet.report.html.declined import slower_kernels, whole_tensors
from snugnet.report.html.layers import LayerCost, layer_costs, with_pieces_added
from snugnet.report.html.picture import Actor, Picture
from snugnet.report.html.trade import trade_of
from snugnet.report.html.workspace import map_pools
from snugnet.schedule.placed import PlacedSchedule


def describe_cpu(compilation: Compilation) -> dict[str, Any]:
    schedule, chooser, target = compilation.schedule, compilation.chooser, compilation.code.target
    assert isinstance(schedule, PlacedSchedule) and chooser is not None
    costs = layer_costs(schedule, compilation.code.program.cycles)
    outermost = [cost for cost in costs if not cost.depth]
    picture = _picture(schedule, outermost)
    shown = with_pieces_added(costs, schedule)
    return {
        "picture": picture,
        "peak": schedule.peak,
        "trade": trade_of(schedule, chooser, compilation.options.optimize or target.goal),
        "costs": shown,
        "cycles": sum(cost.cycles for cost in outermost),
        "floor": target.floor,
        "waiting_cycles": schedule.workspace.waiting_cycles,
        "slower_kernels": slower_kernels(shown, target),
        "streams": len(picture.turns) > len(picture.actors),
        "whole_tensors": whole_tensors(schedule, picture.boxes),
    }


def _picture(schedule: PlacedSchedule, costs: Sequence[LayerCost]) -> Picture:
    actors = [
        Actor(
            cost.node.origin.index,
            cost.node.origin.name,
            [schedule.workspace.regions.span(tensor).region for tensor in cost.layer.node.results],
            cost.layer.node.domain.rows,
            cost.rows_per_turn,
            cost.cycles,
        )
        for cost in costs
    ]
    numbers = {cost.layer: number for number, cost in enumerate(costs)}
    turns = {step.time: numbers[step.layer] for step in schedule.steps}
    return Picture(map_pools(schedule), actors, list(turns.values()))
