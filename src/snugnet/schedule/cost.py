"""Modelled cycles of a layer, and how many rows it takes in a turn."""

from collections.abc import Iterator

from snugnet.graph.graph import Node
from snugnet.targets.kernel import Kernel

_CYCLES_PER_STEP, _CYCLES_PER_TAP = 40, 8

_ENTRIES_PER_STEP = 4
_TABLE_ENTRIES = 2000
"""What a layer may take of the step table, unless its rows are larger still."""


def layer_cycles(node: Node, kernel: Kernel, grain: int) -> float:
    """For all of a layer's rows, in turns of `grain`."""

    def turn(rows: int) -> float:
        singles = _steps_in_turn(node, rows) - 1
        overhead = (singles + 1) * (_CYCLES_PER_STEP + _CYCLES_PER_TAP * _taps(node))
        return overhead + singles * kernel.cycles(1) + kernel.cycles(rows - singles)

    turns, rest = divmod(node.domain.rows, grain)
    return turns * turn(grain) + (turn(rest) if rest else 0)


def choose_grain(node: Node, kernel: Kernel, allowance: float, most: int) -> int:
    """The fewest rows a turn that cost at most `allowance` more cycles than one turn for all."""
    fastest = layer_cycles(node, kernel, node.domain.rows)
    for grain in _ladder():
        if grain >= node.domain.rows:
            break
        is_fast = layer_cycles(node, kernel, grain) <= fastest + allowance
        if _has_small_table(node, grain) and (is_fast or 2 * grain > most):
            return grain
    return node.domain.rows


def window_bytes(node: Node, grain: int) -> int:
    """How far the first input's window slides in a turn, where the turn needs that in one piece."""
    access = node.row_access(0) if node.inputs else None
    if access is None or access.window.size == 1 or grain == 1 or node.domain.rows == 1:
        return 0
    return grain * access.window.stride * node.inputs[0].row_bytes


def grain_for(node: Node, block_bytes: int) -> int:
    """The fewest rows a turn that write so many bytes."""
    rows = 1 if node.operator.accumulates else block_bytes / node.output.row_bytes
    return min(next(grain for grain in _ladder() if grain >= rows), node.domain.rows)


def _ladder() -> Iterator[int]:
    """Each divides the next, so that neighbouring layers' blocks of rows line up."""
    yield 1
    grain = 3
    while True:
        yield grain
        grain *= 2


def _has_small_table(node: Node, grain: int) -> bool:
    steps = node.domain.rows / grain * _steps_in_turn(node, grain)
    entries = steps * (
        _ENTRIES_PER_STEP + (_taps(node) if grain < _taps(node) else min(_taps(node), 3))
    )
    return entries <= max(_TABLE_ENTRIES, 2 * grain * node.domain.row_bytes)


def _steps_in_turn(node: Node, rows: int) -> int:
    """A row whose window straddles two blocks, or an edge, is a step of its own."""
    windows = [a.window for k in range(len(node.inputs)) if (a := node.row_access(k)) is not None]
    return min(rows, max((-(-window.span // window.stride) for window in windows), default=1))


def _taps(node: Node) -> int:
    return sum(a.window.size for k in range(len(node.inputs)) if (a := node.row_access(k)))
