"""The report of a build: what its `.json` file holds."""

from dataclasses import asdict
from typing import Any

from snugnet.codegen.c.code_bound import step_code_bound
from snugnet.codegen.program import CpuCode, PoolArray
from snugnet.codegen.stack import other_core_stack_bound, stack_bound
from snugnet.gpu.kernels import FusedKernel
from snugnet.gpu.placement import PlacedKernels
from snugnet.gpu.program import ARENA, GpuProgram, Launch
from snugnet.graph.tensor import Tensor, describe_type
from snugnet.ir.types import INT32
from snugnet.pipeline import Compilation
from snugnet.report.timing import modelled_time
from snugnet.schedule.memories import Memories
from snugnet.schedule.peak import Peak
from snugnet.schedule.placed import ControlKernel, PlacedSchedule, extra_multiplies
from snugnet.schedule.steps import Layer

FORMAT = 1
_KEYS = """
    format name target ram_bytes stack_bytes other_core_stack_bytes constant_bytes
    estimated_code_bytes flash_bytes auxiliary_bytes kernels multiplies extra_multiplies
    dropped_multiplies unread_multiplies steps stepping inputs pushed_rows window outputs pools
    layers peak avoidable_flash_wait flash_slowdown modelled_time
"""
"""In the order of the file. A few are only a CPU's or a GPU's."""
_GPU_STACK_BYTES = 4096
"""For the frames of a GPU's host code. The device driver's come on top."""


def summarize(compilation: Compilation) -> dict[str, Any]:
    code, schedule = compilation.code, compilation.schedule
    if isinstance(schedule, PlacedKernels):
        report = _of_gpu(code.program, schedule)
    else:
        report = _of_cpu(code, schedule, compilation.memories) | _flash_wait(compilation, schedule)
        report |= _flash(compilation, schedule)
        if time := modelled_time(compilation, schedule):
            report["modelled_time"] = time

    report |= {
        "format": FORMAT,
        "name": code.name,
        "target": code.target.name,
        "ram_bytes": code.program.ram_bytes,
        "constant_bytes": code.program.constant_bytes,
        "kernels": len(report["layers"]),
        "dropped_multiplies": compilation.model.dropped_multiplies,
        "unread_multiplies": compilation.model.unread_multiplies,
        "inputs": list(map(_tensor, code.program.inputs)),
        "window": _window(compilation),
        "outputs": list(map(_tensor, code.program.outputs)),
    }
    ordered = {key: report[key] for key in _KEYS.split() if key in report}
    return {**ordered, **asdict(code.provenance), "build_id": code.build_id}


def _window(compilation: Compilation) -> dict[str, Any] | None:
    """Its multiplies are those of a build without the hop."""
    if (signal := compilation.signal) is None:
        return None
    return {
        "rows": signal.rows,
        "hop": signal.hop,
        "row_bytes": signal.window.bytes // signal.rows,
        "is_planar": signal.is_planar,
        "multiplies": compilation.model.trimmed.multiplies,
        "kept_bytes": sum(state.current.bytes for state in compilation.graph.state),
        "smallest": _smallest(compilation),
    }


def _smallest(compilation: Compilation) -> dict[str, Any] | None:
    """The estimates for the least RAM, unless the user or the target has asked for a goal."""
    options, chooser, schedule = compilation.options, compilation.chooser, compilation.schedule
    is_asked = options.optimize or options.goal_on(compilation.code.target.goal) != "balanced"
    if is_asked or chooser is None or not isinstance(schedule, PlacedSchedule):
        return None
    least = chooser.curve[-1]
    relative_cycles = round(least.cycles / schedule.cycles, 1) if schedule.cycles else 1
    return {"ram_bytes": least.live_bytes, "relative_cycles": relative_cycles}


def _tensor(tensor: Tensor) -> dict[str, Any]:
    is_quantized = tensor.quantization is not None
    return {
        "name": tensor.name,
        "dtype": tensor.dtype.name,
        "shape": list(tensor.shape),
        "bytes": tensor.bytes,
        "scale": tensor.scale if is_quantized else None,
        "zero_point": tensor.zero_point if is_quantized else None,
        **({"labels": list(tensor.labels)} if tensor.labels else {}),
    }


def _of_cpu(code: CpuCode, schedule: PlacedSchedule, memories: Memories) -> dict[str, Any]:
    program, frame = code.program, code.target.frame
    other_core = {"other_core_stack_bytes": other_core_stack_bound(program.run, frame)}
    return {
        "stack_bytes": stack_bound(program.run, frame),
        **(other_core if code.target.has_other_core else {}),
        "multiplies": schedule.multiplies,
        "extra_multiplies": schedule.extra_multiplies,
        "steps": len(schedule.steps),
        "stepping": _stepping(code),
        "pushed_rows": program.pushed and asdict(program.pushed),
        "pools": [_pool(pool, memories) for pool in program.pools],
        "layers": _layers(schedule),
        "peak": _peak(schedule.peak),
    }


def _stepping(code: CpuCode) -> dict[str, Any]:
    program, stepping = code.program, code.program.stepping
    assert stepping is not None
    *earlier, last = program.cycles.of_pushes if program.pushed else [0]
    other = max(earlier, default=0)
    pushes = {"longest_push_cycles": max(other, last), "longest_other_push_cycles": other}
    return {
        "longest_step_cycles": stepping.longest_cycles,
        **(pushes if program.pushed else {}),
        "ram_bytes": stepping.progress_words * INT32.bytes,
        "stack_bytes": stack_bound(stepping.step or program.run, code.target.frame),
        "estimated_code_bytes": step_code_bound(program, stepping, code.target),
    }


def _flash(compilation: Compilation, schedule: PlacedSchedule) -> dict[str, Any]:
    """Nothing is measured, so that the file is the same on every machine."""
    sizes = {"estimated_code_bytes": compilation.code_bytes, "flash_bytes": compilation.flash_bytes}
    layers = (layer for each in schedule.with_subgraphs() for layer in each.layers)
    if compilation.chooser is None or not any(layer.kernel.saves_flash for layer in layers):
        return sizes
    fastest = compilation.chooser.fastest.cycles
    return {**sizes, "flash_slowdown": round(schedule.cycles / fastest, 2) if fastest else 1}


def _flash_wait(compilation: Compilation, schedule: PlacedSchedule) -> dict[str, Any]:
    """The modelled share of a run that goes to fetches which the fastest schedule avoids."""
    flash, chooser = compilation.code.target.flash_cache, compilation.chooser
    if flash is None or chooser is None or not schedule.cycles:
        return {}
    avoidable = max(schedule.own_fetched_bytes - chooser.fastest.fetched_bytes, 0)
    share = avoidable * flash.cycles_per_byte / compilation.code.program.cycles.of_run
    return {"avoidable_flash_wait": round(share, 2)}


def _peak(peak: Peak) -> dict[str, Any]:
    return {
        "live_bytes": peak.live_bytes,
        "index": peak.origin and peak.origin.index,
        "operator": peak.origin and peak.origin.name,
        "holders": [asdict(holder) for holder in peak.holders],
    }


def _pool(array: PoolArray, memories: Memories) -> dict[str, Any]:
    shared = {"stack": memories.stack_pool, "code": memories.code_pool}
    return {
        "name": array.name,
        "kind": "workspace" if array.image is None else "constants",
        "used_bytes": array.used_bytes,
        "size_bytes": array.pool and array.pool.size_bytes,
        "moved_bytes": array.moved_bytes,
        "alignment": array.alignment,
        "section": array.section,
        "owner": "caller" if array.is_callers else "generated",
        "shared_with": next((x for x, pool in shared.items() if pool and pool == array.pool), None),
    }


def _layers(schedule: PlacedSchedule) -> list[dict[str, Any]]:
    return [_layer(layer, schedule) for layer in schedule.pieces]


def _layer(layer: Layer, schedule: PlacedSchedule) -> dict[str, Any]:
    node, kernel, pieces = layer.node.whole, schedule.kernels[layer], schedule.pieces[layer]
    described = {
        "index": node.origin.index,
        "operator": node.origin.name,
        "writes": describe_type(node.output.dtype, node.output.shape),
        "kernel": layer.kernel.name,
        "declined": list(layer.kernel.declined),
        "multiplies": sum(each.node.operator.multiplies(each.node) for each in pieces),
        **({"extra_multiplies": extra_multiplies(pieces)} if len(pieces) > 1 else {}),
        "scratch_bytes": max(schedule.kernels[each].scratch_bytes for each in pieces),
        **({"saves_flash": True} if layer.kernel.saves_flash else {}),
        **({"threads": kernel.sharing.threads} if kernel.sharing.team else {}),
    }
    if isinstance(layer.kernel, ControlKernel):
        return {**described, "subgraphs": list(map(_layers, layer.kernel.schedules))}
    return described


def _of_gpu(program: GpuProgram, schedule: PlacedKernels) -> dict[str, Any]:
    layers = list(map(_kernel, schedule.kernels, program.launches, program.symbols))
    pools = [
        ("arena", "workspace", program.sizes[ARENA]),
        ("tensors", "workspace", program.ram_bytes - program.sizes[ARENA]),
        ("constants", "constants", program.constant_bytes),
    ]
    return {
        "stack_bytes": _GPU_STACK_BYTES,
        "auxiliary_bytes": program.sizes[ARENA],
        "multiplies": sum(layer["multiplies"] for layer in layers),
        "extra_multiplies": 0,
        "pushed_rows": None,
        "pools": [
            {"name": name, "kind": kind, "used_bytes": size, "size_bytes": None}
            for name, kind, size in pools
        ],
        "layers": layers,
    }


def _kernel(kernel: FusedKernel, launch: Launch, symbol: str) -> dict[str, Any]:
    group, first = kernel.group, kernel.group.first
    origins = dict.fromkeys(node.origin for node in group.members)
    return {
        "index": first.origin.index,
        "operator": " + ".join(origin.name for origin in origins),
        "fused": [origin.index for origin in origins],
        "writes": describe_type(group.nodes[-1].output.dtype, group.nodes[-1].output.shape),
        "kernel": kernel.grid.kind,
        "symbol": symbol,
        "blocks": launch.blocks,
        "threads": launch.threads,
        "buffers": list(map(str, launch.buffers)),
        "offsets": list(launch.offsets),
        "multiplies": sum(node.operator.multiplies(node) for node in group.members),
        "stores": [{"name": node.output.name, "reason": why} for node, why in group.stored.items()],
    }
