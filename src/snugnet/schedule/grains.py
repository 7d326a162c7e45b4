"""How many rows each layer takes in a turn: its grain."""

from collections.abc import Iterator, Sequence

from snugnet.graph.graph import Node
from snugnet.schedule.cost import layer_cycles, table_entries
from snugnet.schedule.dataflow import Dataflow
from snugnet.targets.kernel import Kernel

_TABLE_ENTRIES = 2000
"""What a layer may take of the step table, unless its rows are larger still."""
_FEWEST_TURNS, _SMALL_GRAIN = 8, 5
"""Speed alone does not make a layer take fewer turns than about this, beyond a small grain."""
_SHARE_OF_AVERAGE = 0.25
"""A cheap layer may slow down as much as this part of an average one, since that costs little."""


def choose_grains(flow: Dataflow, kernels: Sequence[Kernel], slowdown: float) -> list[int]:
    """The fewest rows that slow no layer by more than a share of its time."""
    pairs = list(zip(flow.nodes, kernels, strict=True))
    fastest = [layer_cycles(node, kernel, node.domain.rows) for node, kernel in pairs]
    leeway = _SHARE_OF_AVERAGE * sum(fastest) / len(fastest)
    grains = [
        _smallest_grain(node, kernel, cycles + slowdown * (cycles + leeway))
        for (node, kernel), cycles in zip(pairs, fastest, strict=True)
    ]

    # A window can only slide over several rows in one call if they were written as one block.
    for layer in reversed(range(len(grains))):
        block = _sliding_bytes(flow.nodes[layer], grains[layer])
        for producer in flow.needs[layer]:
            grains[producer] = max(grains[producer], _grain_writing(flow.nodes[producer], block))
    return grains


def _smallest_grain(node: Node, kernel: Kernel, most_cycles: float) -> int:
    rows = node.domain.rows

    def suits(grain: int) -> bool:
        most_entries = max(_TABLE_ENTRIES, 2 * grain * node.domain.row_bytes)
        is_coarse = 2 * grain > rows // _FEWEST_TURNS + _SMALL_GRAIN
        is_fast = is_coarse or layer_cycles(node, kernel, grain) <= most_cycles
        return is_fast and table_entries(node, grain) <= most_entries

    return min(next(grain for grain in _ladder() if grain >= rows or suits(grain)), rows)


def _sliding_bytes(node: Node, grain: int) -> int:
    """How far the first input's window slides in a turn, where the turn needs that in one piece."""
    access = node.row_access(0) if node.inputs else None
    if access is None or access.window.size == 1 or grain == 1:
        return 0
    return grain * access.window.stride * node.inputs[0].row_bytes


def _grain_writing(node: Node, block_bytes: int) -> int:
    rows = 1 if node.operator.accumulates else block_bytes / node.output.row_bytes
    return min(next(grain for grain in _ladder() if grain >= rows), node.domain.rows)


def _ladder() -> Iterator[int]:
    """Each divides the next, so that neighbouring layers' blocks of rows line up."""
    yield 1
    grain = 3
    while True:
        yield grain
        grain *= 2
