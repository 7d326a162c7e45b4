"""A candidate schedule made real: its steps, its kernels' IR, and a place for every byte."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from snugnet.graph.graph import Graph, Node
from snugnet.kernels.kernel import Port, Role, input_port
from snugnet.schedule.blocks import cut_into_steps
from snugnet.schedule.layer_functions import DriverKernel, KernelWriter, LoweredKernel, Scratch
from snugnet.schedule.peak import Peak, find_peak
from snugnet.schedule.search import Candidate
from snugnet.schedule.step_table import Phase, build_phases
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.workspace import Workspace, plan_workspace, row_alignments


@dataclass(frozen=True, eq=False)
class PlacedSchedule:
    graph: Graph
    steps: Sequence[Step]
    kernels: Mapping[Layer, LoweredKernel]
    workspace: Workspace
    own_cycles: float
    """As modelled, with every buffer in the fastest memory."""
    own_fetched_bytes: float
    """As modelled, from slow flash."""

    @cached_property
    def peak(self) -> Peak:
        return find_peak(self.graph, self.steps, self.kernels, self.workspace)

    @cached_property
    def phases(self) -> list[Phase]:
        return build_phases(self.steps, self.kernels, self.workspace)

    @property
    def layers(self) -> list[Layer]:
        """The layers that compute something, in the order in which they start."""
        return [layer for layer in self.kernels if layer.node.inputs]

    @cached_property
    def pieces(self) -> dict[Layer, list[Layer]]:
        """The layers as reports show them. The piece with most multiplies stands for its others."""
        groups: dict[Hashable, list[Layer]] = defaultdict(list)
        for layer in self.layers:
            groups[layer.identity].append(layer)
        return {max(own, key=_weight): own for own in groups.values()}

    @property
    def extra_multiplies(self) -> int:
        return sum(map(extra_multiplies, self.pieces.values()))

    def with_subgraphs(self) -> Iterator["PlacedSchedule"]:
        """This schedule, and those that run inside it at any depth."""
        yield self
        for layer in self.kernels:
            for inner in subgraphs_of(layer):
                yield from inner.with_subgraphs()

    @property
    def multiplies(self) -> int:
        """Counted from the rows that the steps compute, so a row computed twice counts twice."""
        rows: Counter[Node] = Counter()
        for step in self.steps:
            rows[step.layer.node] += step.count
        return sum(n.operator.multiplies(n) * count // n.domain.rows for n, count in rows.items())

    @property
    def fetched_bytes(self) -> int:
        """Each subgraph counts once."""
        return round(sum(schedule.own_fetched_bytes for schedule in self.with_subgraphs()))

    @property
    def ram_bytes(self) -> int:
        return self.workspace.used_bytes

    @property
    def cycles(self) -> float:
        return self.own_cycles + self.workspace.waiting_cycles


def _weight(layer: Layer) -> tuple[bool, int]:
    node = layer.node
    return not node.operator.only_moves, node.operator.multiplies(node)


def extra_multiplies(pieces: Sequence[Layer]) -> int:
    """Those that a layer's pieces do beyond its own."""
    nodes = [pieces[0].node.whole, *(layer.node for layer in pieces)]
    own, *done = (node.operator.multiplies(node) for node in nodes)
    return max(sum(done) - own, 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class ControlKernel(DriverKernel):
    """Stands for a node's subgraphs, which the driver runs itself. Their workspace is scratch."""

    schedules: Sequence[PlacedSchedule]
    workspace: Scratch


def subgraphs_of(layer: Layer) -> Sequence[PlacedSchedule]:
    return layer.kernel.schedules if isinstance(layer.kernel, ControlKernel) else ()


def control_kernel(node: Node, runs: int, schedules: Sequence[PlacedSchedule]) -> ControlKernel:
    """Only one of the subgraphs runs at a time, so they share their workspace."""
    size = max(schedule.ram_bytes for schedule in schedules)
    alignment = max(bank.alignment for schedule in schedules for bank in schedule.workspace.banks)
    cycles = runs * max(schedule.cycles for schedule in schedules) / node.domain.rows

    workspace = Scratch(size, alignment)
    ports = (
        *map(Port, (Role.OUTPUT, Role.COUNT, Role.FIRST_ROW)),
        *(input_port(node, operand) for operand in range(len(node.inputs))),
        *(Port(Role.CARRIED, number) for number in range(len(node.carried))),
    )
    return ControlKernel(
        node.operator.name,
        write=lambda frame: None,
        cycles=lambda rows: rows * cycles,
        scratch_bytes=lambda rows: size,
        arguments=(*ports, workspace) if size else ports,
        schedules=schedules,
        workspace=workspace,
    )


def place(candidate: Candidate, writer: KernelWriter, alignment: int) -> PlacedSchedule:
    regions = candidate.flow.regions
    graph, steps, blocks = cut_into_steps(candidate.flow.graph, regions, candidate.turns())
    in_place = {
        node
        for node in graph.nodes
        if node.operator.patches
        and blocks.coincide(regions.span(node.inputs[0]), regions.span(node.output))
    }
    kernels = writer.lower(steps, row_alignments(graph, regions, blocks, alignment), in_place)
    workspace = plan_workspace(graph, regions, blocks, steps, kernels, alignment)
    return PlacedSchedule(
        graph, steps, kernels, workspace, candidate.cycles, candidate.fetched_bytes
    )
