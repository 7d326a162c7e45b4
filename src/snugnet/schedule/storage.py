"""Give each stored tensor and each kernel's scratch a lifetime, and a place in the workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from snugnet.graph.graph import Graph
from snugnet.graph.tensor import Tensor
from snugnet.memory import Request, WorkspacePool, plan
from snugnet.schedule.steps import Layer, Step

WORKSPACE = WorkspacePool("workspace")


@dataclass(frozen=True, eq=False)
class Scratch:
    """Bytes that a kernel needs during each of its calls."""

    bytes: int
    alignment: int


@dataclass(frozen=True)
class Workspace:
    """Where everything that is written at run time lies."""

    owners: Mapping[Tensor, Tensor]
    """For each view, the tensor whose bytes it shows."""
    offsets: Mapping[Tensor | Scratch, int]
    used_bytes: int
    alignment: int

    def owner(self, tensor: Tensor) -> Tensor:
        return self.owners.get(tensor, tensor)

    def row_offset(self, tensor: Tensor, row: int) -> int:
        """Where a row starts in the workspace, or for a constant within its own data."""
        owner = self.owner(tensor)
        return (0 if owner.data is not None else self.offsets[owner]) + row * tensor.row_bytes


def plan_workspace(
    graph: Graph, steps: Sequence[Step], scratch: Mapping[Layer, Sequence[Scratch]], alignment: int
) -> Workspace:
    owners = _view_owners(graph)
    lifetimes: dict[Tensor | Scratch, tuple[int, int]] = {}

    def use(item: Tensor | Scratch, time: int) -> None:
        if isinstance(item, Tensor):
            item = owners.get(item, item)
            if item.data is not None:
                return
        lifetimes[item] = (lifetimes.get(item, (time,))[0], time + 1)

    # The caller writes the inputs at time 0, and reads the outputs after the last step.
    for tensor in graph.inputs:
        use(tensor, 0)
    for time, step in enumerate(steps, start=1):
        for tensor in (*step.layer.node.inputs, step.layer.node.output):
            use(tensor, time)
        for item in scratch[step.layer]:
            use(item, time)
    for tensor in graph.outputs:
        use(tensor, len(steps) + 1)

    def request(number: int, item: Tensor | Scratch) -> Request:
        needed = max(item.dtype.itemsize, alignment) if isinstance(item, Tensor) else item.alignment
        return Request(str(number), item.bytes, lifetime=lifetimes[item], alignment=needed)

    requests = {item: request(number, item) for number, item in enumerate(lifetimes)}
    placed = plan(list(requests.values()), [WORKSPACE])
    return Workspace(
        owners,
        {item: placed.placements[request.name].offset for item, request in requests.items()},
        placed.used_bytes(WORKSPACE.name),
        max((request.alignment for request in requests.values()), default=1),
    )


def _view_owners(graph: Graph) -> dict[Tensor, Tensor]:
    owners: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if node.operator.is_view:
            owners[node.output] = owners.get(node.inputs[0], node.inputs[0])
    return owners
