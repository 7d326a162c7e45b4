"""The passes for a GPU in order, from a simplified graph to its source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from snugnet.errors import UnsupportedError
from snugnet.gpu.arena import Arena
from snugnet.gpu.fusion import fuse
from snugnet.gpu.kernels import FusedKernel, write_kernel
from snugnet.gpu.traits import traits_of
from snugnet.graph.graph import Graph, Node, Origin, State
from snugnet.graph.regions import Regions
from snugnet.graph.structure import Copy, is_layout
from snugnet.targets.gpu.files import print_gpu_program
from snugnet.targets.gpu.program import DeviceBuffer, Feedback, GpuCode, GpuProgram

_ORIGIN = Origin(-1, "output")
_LARGEST_BUFFER = 2**31 - 1
"""Offsets and positions are int32."""


@dataclass(frozen=True)
class GpuCompilation:
    code: GpuCode
    kernels: Sequence[FusedKernel]
    """One for each launch."""
    arena: Arena
    graph: Graph
    dropped_multiplies: int = 0


def with_state_at_the_edges(graph: Graph) -> Graph:
    """State becomes the last inputs and outputs. The host copies from those to these."""
    inputs = (*graph.inputs, *(state.current for state in graph.state))
    return Graph(graph.nodes, inputs, graph.results)


def compile_kernels(
    graph: Graph,
    target: str,
    name: str,
    *,
    state: Sequence[State] = (),
    fuses: bool = True,
    auxiliary: int = 0,
) -> GpuCompilation:
    """The graph's last outputs are either its `state`, or so many that stay in the arena."""
    graph = _with_own_outputs(graph)
    traits = {node: traits_of(node) for node in graph.nodes if not is_layout(node)}
    if reasons := [f"\n  {n.origin}: {t.refusal}" for n, t in traits.items() if t.refusal]:
        listed = "".join(dict.fromkeys(reasons))
        raise UnsupportedError(f"these parts of the model do not run on {target}:{listed}")

    regions = Regions(graph)
    outputs = graph.outputs[: len(graph.outputs) - len(state) - auxiliary]
    others = "state" if state else "an auxiliary tensor"
    kept = {tensor: "an output" if tensor in outputs else others for tensor in graph.results}
    groups = fuse(graph, traits, across_operators=fuses, kept=kept)
    kernels = [write_kernel(group, regions, traits) for group in groups]
    arena = Arena(graph, kernels, auxiliary)
    for buffer, size in arena.sizes.items():
        if size > _LARGEST_BUFFER:
            raise UnsupportedError(
                f"the {buffer} would take {size:,} bytes, but a kernel reaches only "
                f"{_LARGEST_BUFFER:,}. Use smaller tensors."
            )

    inputs = graph.inputs[: len(graph.inputs) - len(state)]
    feedback = tuple(
        Feedback(
            DeviceBuffer("output", len(outputs) + n),
            DeviceBuffer("input", len(inputs) + n),
            s.initial,
        )
        for n, s in enumerate(state)
    )
    launches = tuple(map(arena.launch, kernels))
    program = GpuProgram(launches, arena.sizes, arena.constants, inputs, outputs, feedback)
    return GpuCompilation(print_gpu_program(program, name, target), kernels, arena, graph)


def _with_own_outputs(graph: Graph) -> Graph:
    """Each output is placed by itself, so it must be all of a region of its own."""
    regions, nodes, outputs = Regions(graph), list(graph.nodes), list(graph.outputs)
    origins = {node.output: node.origin for node in nodes}
    taken = {regions.span(tensor).region for tensor in graph.inputs}
    for number, tensor in enumerate(graph.outputs):
        region = regions.span(tensor).region
        if not tensor.count:
            outputs[number] = replace(tensor)
        elif region in taken or region.data is not None or region.bytes != tensor.bytes:
            outputs[number] = replace(tensor, data=None)
            origin = origins.get(tensor, _ORIGIN)
            nodes.append(Node(_CopyOut(), (tensor,), outputs[number], origin))
        else:
            taken.add(region)
    return replace(graph, nodes=tuple(nodes), outputs=tuple(outputs))


class _CopyOut(Copy):
    """It joins the kernel of what it copies. No GPU kernel works in place."""

    is_elementwise = True
