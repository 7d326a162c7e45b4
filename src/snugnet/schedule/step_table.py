"""The constant tables that drive a run. They hold only what changes from step to step.

A step's number gives its layer, and which of that layer's calls it is. Each argument is a column,
by call. A window's taps read one column of rows, which is often what another layer's output has.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from snugnet.graph.graph import Node
from snugnet.graph.structure import Receive
from snugnet.kernels.kernel import Port, Role
from snugnet.schedule.columns import Column, Numbers, column_of, table_of
from snugnet.schedule.layer_functions import Argument, Constant, LoweredKernel, Scratch
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.workspace import Workspace
from snugnet.support.errors import InternalError

_MOST_LISTED_TAPS = 3
"""A longer window whose rows are two runs is quicker to find by those."""


@dataclass(frozen=True)
class Field:
    """How the driver finds one argument of a layer's kernel: an offset, a count, or some rows."""

    values: frozenset[int]
    """Every value that the argument takes, in any step and at any tap."""
    has_padding: bool
    column: Column
    """By call, the number or the first tap's offset. With `starts`, the offsets of all rows."""
    tap_pitch: int = 0
    """The bytes between a window's rows, where they are evenly spaced."""
    starts: Column | None = None
    """By call, where the window begins in the column."""
    split: tuple[Column, Column] | None = None
    """By call, the tap at which a second run of rows or of padding starts, and its offset."""

    @property
    def fixed(self) -> int | None:
        """The number, if every step has the same."""
        is_plain = not (self.starts or self.split or self.column.is_stored)
        is_level = not any(loop.stride for loop in self.column.loops)
        return self.column.entries[0] if is_plain and is_level else None

    @property
    def columns(self) -> list[Column]:
        return [self.column, *filter(None, [self.starts]), *(self.split or ())]


@dataclass(frozen=True)
class StepOrder:
    """By step, where several layers take turns."""

    layers: Column
    calls: Column
    """For each entry of `layers`: how many earlier entries have that layer."""
    calls_per_trip: tuple[Column, ...]
    """For each loop of `layers`, by layer."""

    @property
    def columns(self) -> list[Column]:
        return [self.layers, self.calls, *self.calls_per_trip]


@dataclass(frozen=True)
class Phase:
    """Consecutive steps that hold every step of their layers."""

    fields: Mapping[Layer, Mapping[Argument, Field]]
    steps: int
    order: StepOrder | None
    table: Constant | None
    starts: Mapping[Column, int]
    """Where each stored column is in the table, in bytes."""
    is_one_turn: bool
    """In one turn all that the steps touch is live, so threads need no barrier between steps."""
    arrivals: Column | None
    """Where a streamed input takes turns with other layers: the step of each block."""
    blocks: int
    """The calls of the first layer."""


def build_phases(
    steps: Sequence[Step], kernels: Mapping[Layer, LoweredKernel], workspace: Workspace
) -> list[Phase]:
    return [_phase(part, kernels, workspace) for part in _split(steps)]


def _split(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    last_steps = {step.layer: number for number, step in enumerate(steps)}
    start = end = 0
    for number, step in enumerate(steps):
        end = max(end, last_steps[step.layer])
        if number == end:
            yield steps[start : end + 1]
            start = end + 1


def _phase(
    steps: Sequence[Step], kernels: Mapping[Layer, LoweredKernel], workspace: Workspace
) -> Phase:
    values = [
        {
            argument: _numbers(steps, number, argument, workspace)
            for argument in kernels[step.layer].arguments
            if not isinstance(argument, Constant) and argument != Port(Role.THREAD)
        }
        for number, step in enumerate(steps)
    ]
    by_layer: dict[Layer, list[dict[Port | Scratch, Numbers]]] = {}
    for step, step_values in zip(steps, values, strict=True):
        by_layer.setdefault(step.layer, []).append(step_values)

    fields: dict[Layer, dict[Argument, Field]] = {
        layer: {key: _field(layer.node, key, [call[key] for call in calls]) for key in calls[0]}
        for layer, calls in by_layer.items()
    }
    columns = [x for own in fields.values() for field in own.values() for x in field.columns]

    first, order, arrivals = steps[0].layer, None, None
    if len(fields) > 1:
        numbers = {layer: number for number, layer in enumerate(fields)}
        order = _order([numbers[step.layer] for step in steps], len(fields))
        columns += order.columns
        if isinstance(first.node.operator, Receive):
            arrivals = column_of(n for n, step in enumerate(steps) if step.layer == first)
            columns.append(arrivals)

    is_one_turn, blocks = steps[0].time == steps[-1].time, len(by_layer[first])
    return Phase(fields, len(steps), order, *table_of(columns), is_one_turn, arrivals, blocks)


def _order(numbers: Sequence[int], count: int) -> StepOrder:
    def cost(layers: Column) -> int:
        return layers.flash_bytes + len(layers.entries) + 2 * count * len(layers.loops)

    layers, per_trip = column_of(numbers, has_strides=False, cost=cost), []
    for start, period, trips, *_ in layers.loops:
        in_trip = Counter(numbers[start : start + period])
        per_trip.append(Column(tuple(in_trip[number] for number in range(count))))
        numbers = [*numbers[: start + period], *numbers[start + trips * period :]]

    calls, so_far = [], [0] * count
    for number in numbers:
        calls.append(so_far[number])
        so_far[number] += 1
    return StepOrder(layers, Column(tuple(calls)), tuple(per_trip))


def _numbers(
    steps: Sequence[Step], number: int, argument: Port | Scratch, workspace: Workspace
) -> Numbers:
    step = steps[number]
    if isinstance(argument, Scratch):
        return (workspace.offsets[argument, step.time],)

    node = step.layer.node
    match argument.role:
        case Role.OUTPUT:
            return (workspace.row_offset(node.output, step.output_rows[0]),)
        case Role.WHOLE:
            return (workspace.row_offset(node.inputs[argument.operand], 0),)
        case Role.CARRIED:
            return (workspace.row_offset(node.carried[argument.operand], 0),)
        case Role.ROWS:
            tensor, rows = node.inputs[argument.operand], step.tap_rows(argument.operand)
            return tuple(None if row is None else workspace.row_offset(tensor, row) for row in rows)
        case Role.COUNT:
            return (step.count,)
        case Role.FIRST_ROW:
            return (step.first_row,)
        case Role.ROWS_INSIDE:
            return (sum(row is not None for row in step.tap_rows(argument.operand)),)
        case Role.STEPS_AFTER:
            after = range(number + 1, len(steps))
            return (
                next((n for n in after if steps[n].layer == step.layer), len(steps)) - after.start,
            )
    raise InternalError(f"no table holds the {argument.role.name} of {node.origin}")


def _field(node: Node, argument: Port | Scratch, calls: Sequence[Numbers]) -> Field:
    pitch, taps = 0, len(calls[0])
    if isinstance(argument, Port) and taps > 1:
        access = node.row_access(argument.operand)
        assert access is not None
        pitch = access.window.dilation * node.inputs[argument.operand].row_bytes

    values = frozenset(number for numbers in calls for number in numbers if number is not None)
    has_padding = any(None in numbers for numbers in calls)
    breaks = [_breaks(numbers, pitch) for numbers in calls]
    if (runs := max(map(len, breaks))) > 2 or (runs == 2 and taps <= _MOST_LISTED_TAPS):
        rows, starts = _listed(calls)
        return Field(values, has_padding, rows, starts=starts)

    split = None
    if runs == 2:
        seconds = (call[min(ends[0], taps - 1)] for call, ends in zip(calls, breaks, strict=True))
        split = column_of(ends[0] for ends in breaks), column_of(seconds)
    return Field(values, has_padding, column_of(call[0] for call in calls), pitch, split=split)


def _listed(windows: Sequence[Numbers]) -> tuple[Column, Column]:
    """The windows' rows, and where each starts. They overlap if that takes less."""
    taps, rows, starts = len(windows[0]), list(windows[0]), [0]
    for earlier, window in pairwise(windows):
        further = next(n for n in range(taps + 1) if earlier[n:] == window[: taps - n])
        starts.append(starts[-1] + further)
        rows += window[taps - further :]

    apart = (row for window in windows for row in window), range(0, len(windows) * taps, taps)
    forms = [(column_of(rows), column_of(starts)), (column_of(apart[0]), column_of(apart[1]))]
    return min(forms, key=lambda form: sum(column.flash_bytes for column in form))


def _breaks(numbers: Numbers, pitch: int) -> list[int]:
    """Where each run of evenly spaced rows, or of padding, ends."""
    pairs = enumerate(pairwise(numbers), start=1)
    ends = [tap for tap, (a, b) in pairs if b != (None if a is None else a + pitch)]
    return [*ends, len(numbers)]
