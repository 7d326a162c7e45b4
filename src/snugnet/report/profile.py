"""The report of `snugnet profile`: what each layer costs, and how far that is from the best."""

from dataclasses import asdict
from typing import Any

from snugnet.gpu.compilation import GpuCompilation
from snugnet.graph.graph import Node
from snugnet.pipeline import Compilation
from snugnet.report.summary import summarize
from snugnet.runners.measurements import Cost, Profile
from snugnet.targets.target import Floor


def describe_profile(compilation: Compilation | GpuCompilation, profile: Profile) -> dict[str, Any]:
    build = summarize(compilation)
    floors: list[float | None] = [None] * len(build["layers"])
    if isinstance(compilation, Compilation):
        floor = compilation.code.target.floor
        floors = [_floor(layer.node, floor) for layer in compilation.schedule.layers]

    layers = [
        {
            **{key: layer[key] for key in ("index", "operator", "writes", "kernel")},
            **_figures(cost, layer["multiplies"], least),
        }
        for layer, cost, least in zip(build["layers"], profile.layers, floors, strict=True)
    ]
    return {
        **{key: build[key] for key in ("name", "target", "dropped_multiplies")},
        "method": profile.method,
        **_figures(profile.whole, build["multiplies"], None),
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
