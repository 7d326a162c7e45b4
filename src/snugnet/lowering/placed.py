"""A candidate schedule made real: its steps, its kernels' IR, and a place for every byte."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from snugnet.graph.control import Control
from snugnet.graph.graph import Graph, Node
from snugnet.graph.regions import Span
from snugnet.lowering.kernels import ControlKernel, KernelWriter, LoweredKernel
from snugnet.lowering.step_table import Phase, build_phases
from snugnet.schedule.blocks import cut_into_steps
from snugnet.schedule.lifetimes import Piece, find_lifetimes
from snugnet.schedule.peak import Peak, find_peak
from snugnet.schedule.search import Candidate
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.storage import Scratch, Workspace, plan_workspace


@dataclass(frozen=True, eq=False)
class PlacedSchedule:
    graph: Graph
    steps: Sequence[Step]
    kernels: Mapping[Layer, LoweredKernel]
    scratch: Mapping[Layer, Sequence[Scratch]]
    workspace: Workspace
    peak: Peak
    own_cycles: float
    """As modelled, with every buffer in the fastest memory."""
    lifetimes: Mapping[Span, Sequence[Piece]]

    @cached_property
    def phases(self) -> list[Phase]:
        return build_phases(self.steps, self.kernels, self.workspace)

    @property
    def layers(self) -> list[Layer]:
        """Those that compute something, in the order in which they start."""
        return [layer for layer in self.kernels if layer.node.inputs]

    def with_subgraphs(self) -> Iterator["PlacedSchedule"]:
        """This schedule, and those that run inside it at any depth."""
        yield self
        for layer in self.kernels:
            if isinstance(layer.kernel, ControlKernel):
                for inner in layer.kernel.schedules:
                    yield from inner.with_subgraphs()

    @property
    def multiplies(self) -> int:
        """Counted from the rows that the steps compute, so a row computed twice counts twice."""
        rows: Counter[Node] = Counter()
        for step in self.steps:
            rows[step.layer.node] += step.count
        return sum(n.operator.multiplies(n) * count // n.domain.rows for n, count in rows.items())

    @property
    def ram_bytes(self) -> int:
        return self.workspace.used_bytes

    @property
    def cycles(self) -> float:
        return self.own_cycles + self.workspace.placed.waiting_cycles


def control_kernel(operator: Control, schedules: Sequence[PlacedSchedule]) -> ControlKernel:
    """Only one of the subgraphs runs at a time, so they share their workspace."""
    size = max(schedule.ram_bytes for schedule in schedules)
    alignment = max(schedule.workspace.alignment for schedule in schedules)
    cycles = operator.runs * max(schedule.cycles for schedule in schedules)
    return ControlKernel(
        operator.name,
        write=lambda frame: None,
        cycles=lambda rows: cycles,
        scratch_bytes=lambda rows: size,
        schedules=schedules,
        workspace=Scratch(size, alignment),
    )


def place(candidate: Candidate, writer: KernelWriter, alignment: int) -> PlacedSchedule:
    graph, regions = candidate.flow.graph, candidate.flow.regions
    steps, blocks = cut_into_steps(graph, regions, candidate.turns())
    kernels = writer.lower(steps)
    scratch = {layer: kernel.scratch for layer, kernel in kernels.items()}

    lifetimes = find_lifetimes(graph, regions, steps, blocks)
    workspace = plan_workspace(graph, regions, blocks, lifetimes, steps, scratch, alignment)
    peak = find_peak(graph, workspace, steps, lifetimes, scratch)
    return PlacedSchedule(
        graph, steps, kernels, scratch, workspace, peak, candidate.cycles, lifetimes
    )
