"""How many rows each layer computes in a turn."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from snugnet.graph.graph import Node
from snugnet.graph.window import LONG_WINDOW
from snugnet.kernels.kernel import RowKernel
from snugnet.schedule.cost import layer_cycles, streamed_steps, table_entries
from snugnet.schedule.dataflow import Dataflow

_TABLE_ENTRIES = 2000
"""What a layer may take of the step table, unless its rows are larger still."""
_FEWEST_TURNS, _FEW_ROWS = 8, 5
"""Speed alone never makes a layer take fewer turns than about this, once a turn has a few rows."""
_SHARE_OF_AVERAGE = 0.25
"""A cheap layer may slow down as much as this part of an average one, since that costs little."""
_MANY_POINTERS = 100_000
"""Rows that straddle two blocks are as many as the taps, and each takes a pointer for every tap."""


def choose_rows_per_turn(
    flow: Dataflow, kernels: Sequence[RowKernel], slowdown: float, waits: Sequence[float] = ()
) -> list[int]:
    """For each layer, the fewest rows that slow it by at most a share of its time.

    `waits` has the cycles that each further turn of a layer waits for its constants.
    """
    pairs = list(zip(flow.nodes, kernels, strict=True))
    fastest = [layer_cycles(node, kernel, node.domain.rows) for node, kernel in pairs]
    leeway = _SHARE_OF_AVERAGE * sum(fastest) / len(fastest)
    chosen = [
        _fewest_rows(
            node, partial(_is_fast, node, kernel, cycles + slowdown * (cycles + leeway), wait)
        )
        for (node, kernel), cycles, wait in zip(
            pairs, fastest, waits or [0] * len(pairs), strict=True
        )
    ]
    return _in_blocks(flow, chosen)


def finest_rows_per_turn(flow: Dataflow) -> list[int]:
    """For each layer, the fewest rows that the step table allows, however slow that is."""
    return _in_blocks(flow, [_fewest_rows(node, lambda rows: True) for node in flow.nodes])


def _in_blocks(flow: Dataflow, chosen: list[int]) -> list[int]:
    may_hold = not (flow.graph.streams_input or flow.graph.streams_long_windows)

    # A window can only slide over several rows in one call if they were written as one block.
    for layer in reversed(range(len(chosen))):
        node, rows = flow.nodes[layer], chosen[layer]
        block = _sliding_bytes(node, rows)
        if block and may_hold and _is_slow_to_stream(node, rows):
            block = node.inputs[0].bytes
        for producer in flow.needs[layer]:
            chosen[producer] = max(chosen[producer], _rows_writing(flow.nodes[producer], block))
    return chosen


def _is_slow_to_stream(node: Node, rows: int) -> bool:
    access = node.row_access(0)
    taps = access.window.size if access else 0
    return taps > LONG_WINDOW and taps * streamed_steps(node, rows) > _MANY_POINTERS


def _is_fast(node: Node, kernel: RowKernel, most_cycles: float, wait: float, rows: int) -> bool:
    total = node.domain.rows
    is_coarse = 2 * rows > total // _FEWEST_TURNS + _FEW_ROWS
    waiting = wait * ((total - 1) // rows)
    return is_coarse or layer_cycles(node, kernel, rows) + waiting <= most_cycles


def _fewest_rows(node: Node, is_fast: Callable[[int], bool]) -> int:
    total = node.domain.rows

    def suits(rows: int) -> bool:
        most_entries = max(_TABLE_ENTRIES, 2 * rows * node.domain.row_bytes)
        return is_fast(rows) and table_entries(node, rows) <= most_entries

    return min(next(rows for rows in _ladder() if rows >= total or suits(rows)), total)


def _sliding_bytes(node: Node, rows: int) -> int:
    """How far the first input's window slides in a turn, if those bytes must be contiguous."""
    access = node.row_access(0) if node.inputs else None
    if access is None or access.window.size == 1 or rows == 1:
        return 0
    return rows * access.window.stride * node.inputs[0].row_bytes


def _rows_writing(node: Node, block_bytes: int) -> int:
    least = 1 if node.operator.accumulates else block_bytes / node.output.row_bytes
    return min(next(rows for rows in _ladder() if rows >= least), node.domain.rows)


def _ladder() -> Iterator[int]:
    """The choices of rows per turn. Each divides the next, so that neighbours' blocks line up."""
    yield 1
    rows = 3
    while True:
        yield rows
        rows *= 2
