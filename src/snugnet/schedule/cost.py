"""What a layer costs, in modelled cycles and in the step table, in turns of `grain` rows."""

from snugnet.graph.graph import Node
from snugnet.graph.window import Window
from snugnet.targets.kernel import Kernel

_CYCLES_PER_STEP, _CYCLES_PER_TAP = 40, 8
_ENTRIES_PER_STEP, _ENTRIES_PER_SPLIT_WINDOW = 4, 3


def layer_cycles(node: Node, kernel: Kernel, grain: int) -> float:
    per_step = _CYCLES_PER_STEP + _CYCLES_PER_TAP * taps_of(node)

    def turn(rows: int) -> float:
        singles = _steps_in_turn(node, rows) - 1
        return (singles + 1) * per_step + singles * kernel.cycles(1) + kernel.cycles(rows - singles)

    turns, rest = divmod(node.domain.rows, grain)
    return turns * turn(grain) + (turn(rest) if rest else 0)


def table_entries(node: Node, grain: int) -> float:
    """A window within two blocks takes a few entries, and any other one for each tap."""
    taps = taps_of(node)
    pointers = taps if grain < taps else min(taps, _ENTRIES_PER_SPLIT_WINDOW)
    return node.domain.rows / grain * _steps_in_turn(node, grain) * (_ENTRIES_PER_STEP + pointers)


def _steps_in_turn(node: Node, rows: int) -> int:
    """A row whose window straddles two blocks, or an edge, is a step of its own."""
    return min(rows, max((-(-w.span // w.stride) for w in _windows(node)), default=1))


def taps_of(node: Node) -> int:
    return sum(window.size for window in _windows(node))


def _windows(node: Node) -> list[Window]:
    accesses = map(node.row_access, range(len(node.inputs)))
    return [access.window for access in accesses if access is not None]
