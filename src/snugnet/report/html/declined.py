"""Where a build does without a tuned kernel or without streaming, and why."""

from collections import defaultdict
from collections.abc import Sequence

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.report.html.layers import LayerCost
from snugnet.report.html.picture import Box
from snugnet.schedule.peak import Holder, why_held
from snugnet.schedule.placed import ControlKernel, PlacedSchedule
from snugnet.targets.target import Target

_NOTABLE_SHARE = 0.05
"""Of the RAM. A smaller tensor would gain little from streaming."""


def slower_kernels(costs: Sequence[LayerCost], target: Target) -> dict[str, list[LayerCost]]:
    """The layers without the target's best kind of kernel, by reason, the dearest first."""
    groups = defaultdict(list)
    for cost in costs:
        if reason := _why_slower(cost, target):
            groups[reason].append(cost)
    return dict(sorted(groups.items(), key=lambda group: -sum(cost.cycles for cost in group[1])))


def _why_slower(cost: LayerCost, target: Target) -> str | None:
    node, name = cost.layer.node, cost.layer.kernel.name
    if not node.inputs or isinstance(cost.layer.kernel, ControlKernel):
        return None

    if cost.layer.kernel.saves_flash:
        return f"It takes a smaller and slower '{name}' kernel, so that the build fits the flash."
    best = target.kernels_for(node)[0].name
    if name != best:
        return f"'{name}' takes less scratch than the faster '{best}', which would not fit."
    if declined := cost.layer.kernel.declined:
        return f"It takes '{name}'. Declined by {'; '.join(declined)}."
    if name == "portable":
        types = " and ".join(dict.fromkeys(tensor.dtype.name for tensor in node.inputs))
        return f"No tuned kernel suits this {node.origin.name} of {types}."
    return None


def whole_tensors(schedule: PlacedSchedule, boxes: Sequence[Box]) -> list[Holder]:
    """The notable tensors that have all their bytes alive at once, the largest first."""
    parts: dict[Tensor, list[Box]] = defaultdict(list)
    for box in boxes:
        content = box.content
        if isinstance(content, Tensor) and content.bytes >= _NOTABLE_SHARE * schedule.ram_bytes:
            parts[content].append(box)

    graph, regions, readers = schedule.graph, schedule.workspace.regions, _readers(schedule)
    whole = [
        Holder(t.name, t.bytes, why_held(t, t.bytes, readers.get(t), graph, regions))
        for t, its in parts.items()
        if max(box.born for box in its) < min(box.dead for box in its)
    ]
    return sorted(whole, key=lambda holder: -holder.bytes)


def _readers(schedule: PlacedSchedule) -> dict[Tensor, Node]:
    """For each region, a node that cannot take it by rows, or else the last to start on it."""
    last, at_once = {}, {}
    for node in (layer.node for layer in schedule.layers):
        for operand, tensor in enumerate(node.inputs):
            region = schedule.workspace.regions.span(tensor).region
            last[region] = node
            if node.row_access(operand) is None:
                at_once[region] = node
    return last | at_once
