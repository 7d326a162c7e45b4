"""What a layer costs, in modelled cycles and in the step table, at some rows per turn."""

from snugnet.graph.graph import Node
from snugnet.graph.window import Window
from snugnet.kernels.kernel import RowKernel

_CYCLES_PER_STEP, _CYCLES_PER_TAP = 40, 8
_ENTRIES_PER_STEP, _ENTRIES_PER_SPLIT_WINDOW = 4, 3
_MULTIPLIES_PER_LOAD = 3
"""A kernel's register tile uses each loaded element about this often."""


def call_cycles(node: Node, kernel: RowKernel, rows: int) -> float:
    return _driver_cycles(node) + kernel.cycles(rows)


def _driver_cycles(node: Node) -> int:
    return _CYCLES_PER_STEP + _CYCLES_PER_TAP * taps_of(node)


def layer_cycles(node: Node, kernel: RowKernel, rows_per_turn: int) -> float:
    per_step = _driver_cycles(node)

    def turn(rows: int) -> float:
        singles = _steps_in_turn(node, rows) - 1
        return (singles + 1) * per_step + singles * kernel.cycles(1) + kernel.cycles(rows - singles)

    turns, rest = divmod(node.domain.rows, rows_per_turn)
    return turns * turn(rows_per_turn) + (turn(rest) if rest else 0)


def table_entries(node: Node, rows_per_turn: int) -> float:
    """A window within two blocks takes a few entries, and any other one for each tap."""
    taps = taps_of(node)
    pointers = taps if rows_per_turn < taps else min(taps, _ENTRIES_PER_SPLIT_WINDOW)
    return streamed_steps(node, rows_per_turn) * (_ENTRIES_PER_STEP + pointers)


def streamed_steps(node: Node, rows_per_turn: int) -> float:
    """Of a layer whose input lies in a block for each turn."""
    return node.domain.rows / rows_per_turn * _steps_in_turn(node, rows_per_turn)


def elements_loaded(node: Node, rows: int) -> int:
    """How many activations the multiplies of some rows load, and how many weights."""
    return node.operator.multiplies(node) * rows // node.domain.rows // _MULTIPLIES_PER_LOAD


def _steps_in_turn(node: Node, rows: int) -> int:
    """A row whose window straddles two blocks, or an edge, is a step of its own."""
    return min(rows, max((-(-w.span // w.stride) for w in _windows(node)), default=1))


def taps_of(node: Node) -> int:
    return sum(window.size for window in _windows(node))


def _windows(node: Node) -> list[Window]:
    accesses = map(node.row_access, range(len(node.inputs)))
    return [access.window for access in accesses if access is not None]
