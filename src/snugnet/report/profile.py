"""The report of `snugnet profile`: what each layer costs, and how far that is from the best."""

from dataclasses import asdict
from typing import Any

from snugnet.graph.graph import Node
from snugnet.graph.tensor import describe_type
from snugnet.pipeline import Compilation
from snugnet.runners.measurements import Cost, Profile
from snugnet.targets.target import Floor


def describe_profile(compilation: Compilation, profile: Profile) -> dict[str, Any]:
    schedule, target = compilation.schedule, compilation.code.target
    layers = [
        {
            "index": layer.node.origin.index,
            "operator": layer.node.origin.name,
            "writes": describe_type(layer.node.output.dtype, layer.node.output.shape),
            "kernel": layer.kernel.name,
            **_figures(
                cost, layer.node.operator.multiplies(layer.node), _floor(layer.node, target.floor)
            ),
        }
        for layer, cost in zip(schedule.layers, profile.layers, strict=True)
    ]
    return {
        "name": compilation.code.name,
        "target": target.name,
        "method": profile.method,
        **_figures(profile.whole, schedule.multiplies, None),
        "dropped_multiplies": compilation.dropped_multiplies,
        "layers": layers,
    }


def _figures(cost: Cost, multiplies: int, floor: float | None) -> dict[str, Any]:
    rate = cost.instructions / multiplies if cost.instructions and multiplies else None
    return {
        "multiplies": multiplies,
        **asdict(cost),
        "instructions_per_multiply": rate and round(rate, 3),
        "times_floor": rate and floor and round(rate / floor, 2),
    }


def _floor(node: Node, floor: Floor | None) -> float | None:
    """Only int8 filters have one."""
    if floor is None or not node.reads("int8") or node.operator.is_elementwise:
        return None
    return floor.depthwise if node.operator.is_depthwise(node) else floor.dense
