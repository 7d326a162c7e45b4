"""The passes for a GPU in order, from a simplified graph to its source."""

from dataclasses import replace

from snugnet.codegen.provenance import Provenance
from snugnet.gpu.dialects import DIALECTS
from snugnet.gpu.fusion import fuse
from snugnet.gpu.kernels import write_kernel
from snugnet.gpu.placement import PlacedKernels
from snugnet.gpu.printing.files import print_gpu_program
from snugnet.gpu.printing.kernels import print_kernels
from snugnet.gpu.program import DeviceBuffer, Feedback, GpuCode, GpuProgram
from snugnet.gpu.traits import traits_of
from snugnet.graph.graph import Graph, Node, Origin
from snugnet.graph.passes.separate_joins import separate_joins
from snugnet.graph.regions import Regions
from snugnet.graph.structure import Copy, is_layout
from snugnet.options import Options
from snugnet.sliding.signal import Signal
from snugnet.support.errors import DoesNotFitError, InputError, UnsupportedError
from snugnet.targets.target import Target

_ORIGIN = Origin(-1, "output")
_LARGEST_BUFFER = 2**31 - 1
"""Offsets and positions are int32."""


def compile_kernels(
    graph: Graph,
    target: Target,
    name: str,
    options: Options,
    provenance: Provenance,
    *,
    fuses: bool,
    auxiliary: int,
    signal: Signal | None,
) -> tuple[GpuCode, PlacedKernels]:
    """The graph either has state, or its last `auxiliary` outputs stay in the arena."""
    for option in ("board", "flash", "layer_hooks", "self_test", "stream_input"):
        if getattr(options, option) is not getattr(Options, option):
            flag = "--board, or `pools`," if option == "board" else f"--{option.replace('_', '-')}"
            raise InputError(f"{flag} is not for {target.name}. Leave it out.")

    # State becomes the last inputs and outputs, and the host code copies it back after a run.
    # Like any input, it then has a buffer of just its size, and cannot be extended in place.
    inputs, state = graph.inputs, graph.state
    currents = (each.current for each in state)
    stop = len(graph.results) - len(state)
    given, in_arena = graph.results[: stop - auxiliary], graph.results[stop - auxiliary : stop]
    results = (*given, *graph.results[stop:], *in_arena)
    graph = separate_joins(Graph(graph.nodes, (*inputs, *currents), results))
    graph = _with_own_outputs(graph)
    traits = {node: traits_of(node) for node in graph.nodes if not is_layout(node)}
    if reasons := [f"\n  {n.origin}: {t.refusal}" for n, t in traits.items() if t.refusal]:
        listed = "".join(dict.fromkeys(reasons))
        raise UnsupportedError(f"these parts of the model do not run on {target.name}:{listed}")

    regions = Regions(graph)
    outputs = graph.outputs[: len(graph.outputs) - len(state) - auxiliary]
    roles = ["an output"] * len(outputs) + ["state"] * len(state)
    kept = dict(zip(graph.outputs, roles + ["an auxiliary tensor"] * auxiliary, strict=True))
    groups = fuse(graph, traits, across_operators=fuses, kept=kept)
    dialect = DIALECTS[target.gpu_dialect or ""]
    kernels = [write_kernel(group, regions, traits, dialect) for group in groups]
    placed = PlacedKernels(graph, kernels, auxiliary)
    for buffer, size in placed.sizes.items():
        if size > _LARGEST_BUFFER:
            raise UnsupportedError(
                f"the {buffer} would take {size:,} bytes, but a kernel reaches only "
                f"{_LARGEST_BUFFER:,}. Use smaller tensors."
            )

    feedback = tuple(
        Feedback(
            DeviceBuffer("output", len(outputs) + n),
            DeviceBuffer("input", len(inputs) + n),
            s.initial,
        )
        for n, s in enumerate(state)
    )
    launches = tuple(map(placed.launch, kernels))
    printed = print_kernels([x.function for x in launches], name, dialect)
    program = GpuProgram(
        launches, placed.sizes, placed.constants, inputs, outputs, feedback, *printed, signal
    )
    if options.ram is not None and (need := program.ram_bytes) > options.ram:
        raise DoesNotFitError(
            f"the model needs {need:,} bytes of device memory besides its weights, which is "
            f"{need - options.ram:,} more than {options.ram:,}. Allow at least --ram {need}."
        )
    return print_gpu_program(program, name, target, provenance), placed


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
    """A copy that fuses with its producer, which is safe since no GPU kernel works in place."""

    is_elementwise = True
