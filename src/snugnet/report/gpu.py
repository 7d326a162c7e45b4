"""The report of a GPU build: its kernels, and why each tensor between them is stored."""

from typing import Any

from snugnet.gpu.compilation import GpuCompilation
from snugnet.gpu.kernels import FusedKernel
from snugnet.graph.tensor import describe_type
from snugnet.report.common import FORMAT, describe_tensor
from snugnet.targets.gpu.program import ARENA, Launch

_HOST_STACK_BYTES = 4096
"""For the host code's own frames. The driver's come on top."""


def summarize_gpu(compilation: GpuCompilation) -> dict[str, Any]:
    code, program = compilation.code, compilation.code.program
    kernels = zip(compilation.kernels, program.launches, code.symbols, strict=True)
    layers = [_kernel(*kernel) for kernel in kernels]
    pools = [
        ("arena", "workspace", program.sizes[ARENA]),
        ("tensors", "workspace", program.ram_bytes - program.sizes[ARENA]),
        ("constants", "constants", program.constant_bytes),
    ]
    return {
        "format": FORMAT,
        "name": code.name,
        "target": code.target,
        "ram_bytes": program.ram_bytes,
        "stack_bytes": _HOST_STACK_BYTES,
        "constant_bytes": program.constant_bytes,
        "auxiliary_bytes": program.sizes[ARENA],
        "kernels": len(layers),
        "multiplies": sum(layer["multiplies"] for layer in layers),
        "dropped_multiplies": compilation.dropped_multiplies,
        "inputs": list(map(describe_tensor, program.inputs)),
        "pushed_rows": None,
        "outputs": list(map(describe_tensor, program.outputs)),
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
