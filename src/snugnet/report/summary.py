"""The report of a build: what its `.json` file holds."""

from dataclasses import asdict
from typing import Any

from snugnet.gpu.compilation import GpuCompilation
from snugnet.graph.tensor import describe_type
from snugnet.lowering.kernels import ControlKernel, LoweredKernel
from snugnet.lowering.placed import PlacedSchedule
from snugnet.pipeline import Compilation
from snugnet.report.common import FORMAT, describe_tensor
from snugnet.report.gpu import summarize_gpu
from snugnet.schedule.peak import Peak
from snugnet.schedule.steps import Layer
from snugnet.targets.program import PoolArray
from snugnet.targets.stack import stack_bound


def summarize(compilation: Compilation | GpuCompilation) -> dict[str, Any]:
    if isinstance(compilation, GpuCompilation):
        return summarize_gpu(compilation)

    code = compilation.code
    program, schedule = code.program, compilation.schedule
    layers = _layers(schedule)
    return {
        "format": FORMAT,
        "name": code.name,
        "target": code.target.name,
        "ram_bytes": program.ram_bytes,
        "stack_bytes": stack_bound(program.run, code.target.frame),
        "constant_bytes": program.constant_bytes,
        "kernels": len(layers),
        "multiplies": schedule.multiplies,
        "dropped_multiplies": compilation.dropped_multiplies,
        "steps": len(schedule.steps),
        "inputs": [describe_tensor(tensor) for tensor in program.inputs],
        "pushed_rows": program.pushed and asdict(program.pushed),
        "outputs": [describe_tensor(tensor) for tensor in program.outputs],
        "pools": [_pool(pool) for pool in program.pools],
        "layers": layers,
        "peak": describe_peak(schedule.peak),
    }


def describe_peak(peak: Peak) -> dict[str, Any]:
    return {
        "live_bytes": peak.live_bytes,
        "index": peak.origin and peak.origin.index,
        "operator": peak.origin and peak.origin.name,
        "holders": [asdict(holder) for holder in peak.holders],
    }


def _pool(array: PoolArray) -> dict[str, Any]:
    return {
        "name": array.name,
        "kind": "workspace" if array.image is None else "constants",
        "used_bytes": array.used_bytes,
        "size_bytes": array.pool and array.pool.size_bytes,
        "moved_bytes": array.moved_bytes,
        "alignment": array.alignment,
        "section": array.section,
        "owner": "caller" if array.is_callers else "generated",
    }


def _layers(schedule: PlacedSchedule) -> list[dict[str, Any]]:
    return [_layer(layer, schedule.kernels[layer]) for layer in schedule.layers]


def _layer(layer: Layer, kernel: LoweredKernel) -> dict[str, Any]:
    node = layer.node
    described = {
        "index": node.origin.index,
        "operator": node.origin.name,
        "writes": describe_type(node.output.dtype, node.output.shape),
        "kernel": layer.kernel.name,
        "multiplies": node.operator.multiplies(node),
        "scratch_bytes": sum(scratch.bytes for scratch in kernel.scratch),
    }
    if isinstance(layer.kernel, ControlKernel):
        return {**described, "subgraphs": list(map(_layers, layer.kernel.schedules))}
    return described
