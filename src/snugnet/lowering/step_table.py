"""The constant tables that drive a run. They hold only what changes from step to step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from snugnet.ir.types import INT32, UINT16
from snugnet.lowering.kernels import Argument, Constant, LoweredKernel
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.storage import Scratch, Workspace
from snugnet.targets.kernel import Port, Role

Numbers = tuple[int | None, ...]
"""An argument's value at one step: an offset or a count, or for a window the offset of each
tap's row, where None is padding."""


@dataclass(frozen=True)
class Field:
    """How the driver finds one argument of a layer's kernel."""

    fixed: int | None = None
    """The number, if every step has the same."""
    position: int = 0
    """Otherwise, where it stands in the step's record."""
    tap_pitch: int | None = None
    """The bytes between a window's rows, if they are always evenly spaced. If not, each tap has
    its own number in the record."""
    has_padding: bool = False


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
            argument: _numbers(step, argument, workspace)
            for argument in kernels[step.layer].arguments
            if not isinstance(argument, Constant)
        }
        for step in steps
    ]
    by_layer: dict[Layer, list[dict[Port | Scratch, Numbers]]] = {}
    for step, step_values in zip(steps, values, strict=True):
        by_layer.setdefault(step.layer, []).append(step_values)

    header = int(len(by_layer) > 1)
    layouts = {layer: _layout(calls, header) for layer, calls in by_layer.items()}
    layer_numbers = {layer: number for number, layer in enumerate(layouts)}

    entries: list[int | None] = []
    for step, step_values in zip(steps, values, strict=True):
        entries += [layer_numbers[step.layer]] * header
        for argument, numbers in step_values.items():
            field = layouts[step.layer].fields[argument]
            if field.fixed is None:
                entries += numbers if field.tap_pitch is None else numbers[:1]
    return Phase(layouts, len(steps), _table(entries) if entries else None)


def _numbers(step: Step, argument: Port | Scratch, workspace: Workspace) -> Numbers:
    if isinstance(argument, Scratch):
        return (workspace.offsets[argument],)

    node = step.layer.node
    match argument.role:
        case Role.OUTPUT:
            return (workspace.row_offset(node.output, step.first_row),)
        case Role.WHOLE:
            return (workspace.row_offset(node.inputs[argument.operand], 0),)
        case Role.ROWS:
            tensor, rows = node.inputs[argument.operand], step.tap_rows(argument.operand)
            return tuple(None if row is None else workspace.row_offset(tensor, row) for row in rows)
        case Role.COUNT:
            return (step.count,)
        case Role.FIRST_ROW:
            return (step.first_row,)
        case Role.ROWS_INSIDE:
            return (sum(row is not None for row in step.tap_rows(argument.operand)),)


def _layout(calls: Sequence[Mapping[Port | Scratch, Numbers]], header: int) -> RecordLayout:
    fields: dict[Argument, Field] = {}
    length = header
    for argument in calls[0]:
        seen = {call[argument] for call in calls}
        has_padding = any(None in numbers for numbers in seen)
        pitch = None if has_padding else _common_pitch(seen)

        if pitch is not None and len(seen) == 1:
            fields[argument] = Field(fixed=calls[0][argument][0], tap_pitch=pitch)
        else:
            fields[argument] = Field(position=length, tap_pitch=pitch, has_padding=has_padding)
            length += len(calls[0][argument]) if pitch is None else 1
    return RecordLayout(fields, length)


def _common_pitch(seen: set[Numbers]) -> int | None:
    pitches = {(b or 0) - (a or 0) for numbers in seen for a, b in pairwise(numbers)} or {0}
    return pitches.pop() if len(pitches) == 1 else None


def _table(entries: Sequence[int | None]) -> Constant:
    largest = max((entry for entry in entries if entry is not None), default=0)
    dtype = UINT16 if largest < UINT16.limits[1] else INT32
    data = np.array([dtype.limits[1] if entry is None else entry for entry in entries], str(dtype))
    return Constant(data, dtype.bytes)
