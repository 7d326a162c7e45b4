"""A placed schedule with other kernels for some of its layers. Its steps stay as they are."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from snugnet.graph.control import Control
from snugnet.graph.tensor import Tensor
from snugnet.kernels.kernel import RowKernel
from snugnet.schedule.layer_functions import DriverKernel, KernelWriter, LoweredKernel
from snugnet.schedule.placed import PlacedSchedule, control_kernel, subgraphs_of
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.workspace import plan_workspace, row_alignments


@dataclass(frozen=True)
class LayerCalls:
    """How a schedule calls one layer's kernel."""

    layer: Layer
    lowered: LoweredKernel
    steps: list[Step]
    alignments: Mapping[Tensor, int]
    runs: int
    """Of the subgraph that holds the layer."""

    def cycles(self, kernel: RowKernel) -> float:
        return self.runs * sum(kernel.cycles(step.count) for step in self.steps)

    def lower(self, kernel: RowKernel, writer: KernelWriter) -> LoweredKernel:
        layer = Layer(self.layer.node, kernel)
        steps = [replace(step, layer=layer) for step in self.steps]
        in_place = {layer.node} if self.lowered.is_in_place else set()
        return writer.lower(steps, self.alignments, in_place)[layer]


def layer_calls(schedule: PlacedSchedule, runs: int = 1) -> Iterator[LayerCalls]:
    """Of every layer that has a function, in subgraphs too."""
    steps: dict[Layer, list[Step]] = defaultdict(list)
    for step in schedule.steps:
        steps[step.layer].append(step)

    alignments = _alignments(schedule)
    for layer, lowered in schedule.kernels.items():
        if isinstance(operator := layer.node.operator, Control):
            for inner in subgraphs_of(layer):
                yield from layer_calls(inner, runs * operator.runs)
        elif not isinstance(layer.kernel, DriverKernel):
            yield LayerCalls(layer, lowered, steps[layer], alignments, runs)


def with_kernels(
    schedule: PlacedSchedule, kernels: Mapping[Layer, RowKernel], writer: KernelWriter
) -> PlacedSchedule:
    """The workspace is planned anew, in one pool."""

    def kernel_of(layer: Layer) -> RowKernel:
        if not isinstance(operator := layer.node.operator, Control):
            return kernels.get(layer, layer.kernel)
        inner = [with_kernels(each, kernels, writer) for each in subgraphs_of(layer)]
        return control_kernel(layer.node, operator.runs, inner)

    layers = {layer: Layer(layer.node, kernel_of(layer)) for layer in schedule.kernels}
    steps = [replace(step, layer=layers[step.layer]) for step in schedule.steps]
    in_place = {layer.node for layer, lowered in schedule.kernels.items() if lowered.is_in_place}
    lowered = writer.lower(steps, _alignments(schedule), in_place)

    old = schedule.workspace
    workspace = plan_workspace(
        schedule.graph, old.regions, old.blocks, steps, lowered, old.preferred_alignment
    )
    added = sum(
        new.layer.kernel.cycles(new.count) - step.layer.kernel.cycles(step.count)
        for new, step in zip(steps, schedule.steps, strict=True)
        if new.layer != step.layer
    )
    cycles = schedule.own_cycles + added
    return replace(schedule, steps=steps, kernels=lowered, workspace=workspace, own_cycles=cycles)


def _alignments(schedule: PlacedSchedule) -> Mapping[Tensor, int]:
    own = schedule.workspace
    return row_alignments(schedule.graph, own.regions, own.blocks, own.preferred_alignment)
