"""The constant tables that drive a run. They hold only what changes from step to step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import Receive
from snugnet.ir.types import INT32, UINT16
from snugnet.kernels.kernel import Port, Role
from snugnet.schedule.layer_functions import Argument, Constant, LoweredKernel, Scratch
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.workspace import Workspace
from snugnet.support.errors import InternalError

_SPLIT_ENTRIES = 3

Numbers = tuple[int | None, ...]
"""An argument's value at one step: an offset or a count, or for a window the offset of each
tap's row, where None is padding."""


@dataclass(frozen=True)
class Field:
    """How the driver finds one argument of a layer's kernel."""

    values: frozenset[int]
    """Every value that the argument takes, in any step and at any tap."""
    fixed: int | None = None
    """The number, if every step has the same."""
    position: int = 0
    """Otherwise, the argument's position in the step's record."""
    tap_pitch: int | None = None
    """The bytes between a window's rows, if they are always evenly spaced. If not, each tap has
    its own number in the record."""
    has_padding: bool = False
    is_split: bool = False
    """The taps are two evenly spaced runs, each perhaps padding. The record holds the first's
    offset, the tap at which the second starts, and the second's offset."""

    def entries(self, numbers: Numbers) -> Numbers:
        if self.fixed is not None:
            return ()
        if self.tap_pitch is None:
            return numbers
        if not self.is_split:
            return numbers[:1]
        split = _breaks(numbers, self.tap_pitch)[0]
        return numbers[0], split, numbers[min(split, len(numbers) - 1)]


@dataclass(frozen=True)
class RecordLayout:
    fields: Mapping[Argument, Field]
    length: int


@dataclass(frozen=True)
class Phase:
    """Consecutive steps that hold every step of their layers.

    Where there are several layers, a step's record starts with its layer's number.
    """

    layouts: Mapping[Layer, RecordLayout]
    steps: int
    table: Constant | None
    is_one_turn: bool
    """In one turn all that the steps touch is live, so threads need no barrier between steps."""
    arrivals: Constant | None = None
    """Where a streamed input takes turns with other layers: the position of each block's record."""

    @property
    def padding_mark(self) -> int:
        assert self.table is not None
        return int(np.iinfo(self.table.data.dtype).max)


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

    header = int(len(by_layer) > 1)
    layouts = {layer: _layout(layer.node, calls, header) for layer, calls in by_layer.items()}
    layer_numbers = {layer: number for number, layer in enumerate(layouts)}

    entries: list[int | None] = []
    arrivals: list[int] = []
    for step, step_values in zip(steps, values, strict=True):
        if header and isinstance(step.layer.node.operator, Receive):
            arrivals.append(len(entries))
        entries += [layer_numbers[step.layer]] * header
        for argument, numbers in step_values.items():
            entries += layouts[step.layer].fields[argument].entries(numbers)
    table = _table(entries) if entries else None
    is_one_turn = steps[0].time == steps[-1].time
    return Phase(layouts, len(steps), table, is_one_turn, _table(arrivals) if arrivals else None)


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


def _layout(
    node: Node, calls: Sequence[Mapping[Port | Scratch, Numbers]], header: int
) -> RecordLayout:
    fields: dict[Argument, Field] = {}
    length = header
    for argument, numbers in calls[0].items():
        pitch = 0
        if isinstance(argument, Port) and len(numbers) > 1:
            access = node.row_access(argument.operand)
            assert access is not None
            pitch = access.window.dilation * node.inputs[argument.operand].row_bytes

        fields[argument] = _field({call[argument] for call in calls}, pitch, length)
        length += len(fields[argument].entries(numbers))
    return RecordLayout(fields, length)


def _field(seen: set[Numbers], pitch: int, position: int) -> Field:
    """The shortest form that holds every value seen."""
    values = frozenset(number for numbers in seen for number in numbers if number is not None)
    has_padding = any(None in numbers for numbers in seen)
    runs, first = max(len(_breaks(numbers, pitch)) for numbers in seen), next(iter(seen))

    if runs == 1 and not has_padding:
        return Field(values, first[0] if len(seen) == 1 else None, position, pitch)
    if runs <= 2 and len(first) > _SPLIT_ENTRIES:
        return Field(values, None, position, pitch, has_padding, is_split=True)
    return Field(values, None, position, None, has_padding)


def _breaks(numbers: Numbers, pitch: int) -> list[int]:
    """Where each run of evenly spaced rows, or of padding, ends."""
    pairs = enumerate(pairwise(numbers), start=1)
    ends = [tap for tap, (a, b) in pairs if b != (None if a is None else a + pitch)]
    return [*ends, len(numbers)]


def _table(entries: Sequence[int | None]) -> Constant:
    largest = max((entry for entry in entries if entry is not None), default=0)
    dtype = UINT16 if largest < UINT16.limits[1] else INT32
    data = np.array([dtype.limits[1] if entry is None else entry for entry in entries], str(dtype))
    return Constant(data, dtype.bytes)
