"""The constant tables that drive a run. They hold only what changes from step to step.

A step's number gives its layer, and which of that layer's calls it is. Each argument is a column,
by call. A window's taps read one column of rows, which is often what another layer's output has.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, repeat

from snugnet.graph.graph import Node
from snugnet.graph.structure import Receive
from snugnet.graph.window import LONG_WINDOW
from snugnet.kernels.kernel import Port, Role
from snugnet.schedule.columns import Column, Numbers, column_of, table_of
from snugnet.schedule.layer_functions import Argument, Constant, LoweredKernel, Scratch
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.workspace import Workspace
from snugnet.support.errors import InternalError

_MOST_LISTED_TAPS = 3
"""A longer window whose rows are two runs is quicker to find by those."""

_Runs = list[tuple[int | None, int]]
"""An argument in one call: the first of some evenly spaced numbers or of padding, and how many."""


@dataclass(frozen=True)
class Field:
    """How the driver finds one argument of a layer's kernel: an offset, a count, or some rows."""

    values: frozenset[int]
    """Every value that the argument takes. Of a window's rows, the first in each block."""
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
            argument: _runs(steps, number, argument, workspace)
            for argument in kernels[step.layer].arguments
            if not isinstance(argument, Constant) and argument != Port(Role.THREAD)
        }
        for number, step in enumerate(steps)
    ]
    by_layer: dict[Layer, list[dict[Port | Scratch, _Runs]]] = {}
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


def _runs(
    steps: Sequence[Step], number: int, argument: Port | Scratch, workspace: Workspace
) -> _Runs:
    if isinstance(argument, Scratch) or argument.role != Role.ROWS:
        return [(_number(steps, number, argument, workspace), 1)]
    return [
        (None if run.row is None else workspace.row_offset(run.tensor, run.row), run.taps)
        for run in workspace.taps(steps[number], argument.operand)
    ]


def _number(
    steps: Sequence[Step], number: int, argument: Port | Scratch, workspace: Workspace
) -> int:
    step = steps[number]
    if isinstance(argument, Scratch):
        return workspace.offsets[argument, step.time]

    node = step.layer.node
    match argument.role:
        case Role.OUTPUT:
            return workspace.row_offset(node.output, step.output_rows[0])
        case Role.WHOLE:
            return workspace.row_offset(node.inputs[argument.operand], 0)
        case Role.CARRIED:
            return workspace.row_offset(node.carried[argument.operand], 0)
        case Role.COUNT:
            return step.count
        case Role.FIRST_ROW:
            return step.first_row
        case Role.ROWS_INSIDE:
            return sum(run.taps for run in step.taps(argument.operand) if run.row is not None)
        case Role.STEPS_AFTER:
            after = range(number + 1, len(steps))
            return (
                next((n for n in after if steps[n].layer == step.layer), len(steps)) - after.start
            )
    raise InternalError(f"no table holds the {argument.role.name} of {node.origin}")


def _field(node: Node, argument: Port | Scratch, calls: Sequence[_Runs]) -> Field:
    pitch, taps = 0, sum(count for _, count in calls[0])
    if isinstance(argument, Port) and taps > 1:
        access = node.row_access(argument.operand)
        assert access is not None
        pitch = access.window.dilation * node.inputs[argument.operand].row_bytes

    values = frozenset(first for runs in calls for first, _ in runs if first is not None)
    has_padding = any(first is None for runs in calls for first, _ in runs)
    calls = [_joined(runs, pitch) for runs in calls]
    if (most := max(map(len, calls))) > 2 or (most == 2 and taps <= _MOST_LISTED_TAPS):
        rows, starts = _listed(calls, pitch, taps)
        return Field(values, has_padding, rows, starts=starts)

    split = None
    if most == 2:
        seconds = (
            runs[1][0] if runs[1:] else _after(runs[0][0], taps - 1, pitch) for runs in calls
        )
        split = column_of(runs[0][1] for runs in calls), column_of(seconds)
    return Field(values, has_padding, column_of(runs[0][0] for runs in calls), pitch, split=split)


def _after(first: int | None, taps: int, pitch: int) -> int | None:
    return None if first is None else first + taps * pitch


def _joined(runs: _Runs, pitch: int) -> _Runs:
    """Blocks may happen to lie end to end."""
    joined = runs[:1]
    for first, count in runs[1:]:
        if first == _after(*joined[-1], pitch):
            joined[-1] = joined[-1][0], joined[-1][1] + count
        else:
            joined.append((first, count))
    return joined


def _listed(calls: Sequence[_Runs], pitch: int, taps: int) -> tuple[Column, Column]:
    """The windows' rows, and where each starts. They overlap if that takes less."""

    def window_of(runs: _Runs) -> Numbers:
        parts = (repeat(x, n) if x is None else range(x, x + n * pitch, pitch) for x, n in runs)
        return tuple(chain.from_iterable(parts))

    rows, starts = list(window_of(calls[0])), [0]
    for earlier, window in pairwise(map(window_of, calls)):
        alike = (n for n in range(taps) if earlier[n] == window[0] and earlier[-1] == window[~n])
        further = next((n for n in alike if earlier[n:] == window[: taps - n]), taps)
        starts.append(starts[-1] + further)
        rows += window[taps - further :]

    forms = [(column_of(rows), column_of(starts))]
    if taps <= LONG_WINDOW:
        apart = chain.from_iterable(map(window_of, calls))
        forms.append((column_of(apart), column_of(range(0, len(calls) * taps, taps))))
    return min(forms, key=lambda form: sum(column.flash_bytes for column in form))
