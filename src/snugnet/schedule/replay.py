"""Check a schedule by running it on a model of the workspace that records what each byte holds.

The replay knows nothing of live ranges, blocks or planners: only the pointers that the steps will
be given, and how far a kernel goes from each.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from snugnet.graph.tensor import Tensor
from snugnet.schedule.placed import PlacedSchedule
from snugnet.schedule.steps import Step
from snugnet.schedule.workspace import Workspace
from snugnet.support.errors import InternalError
from snugnet.support.text import quoted

_SPOILED = None

_Rows = tuple[Tensor, int, int]
"""A tensor, its first row, and how many."""


def replay(schedule: PlacedSchedule) -> None:
    graph, workspace = schedule.graph, schedule.workspace
    memory = _Memory(workspace)
    for tensor in graph.filled_before:
        memory.write(tensor, 0, tensor.rows)
    for tensor in graph.filled_before:
        memory.expect(tensor, 0, tensor.rows, "the start of the run")

    for step in schedule.steps:
        node, moment = step.layer.node, str(step.layer.node.origin)
        reads, starts = _rows_read(step, workspace), _starts_read(step)
        for read in (*reads, *starts.values()):
            memory.expect(*read, moment)
        if node.operator.accumulates and step.first_row % node.domain.height:
            memory.expect(node.output, *step.output_rows, moment)
        carried = [(tensor, 0, tensor.rows) for tensor in node.carried]
        for rows in carried if step.first_row else ():
            memory.expect(*rows, moment)

        scratch = schedule.kernels[step.layer].scratch
        extents = [(workspace.offsets[s, step.time], s.bytes) for s in scratch]
        if _has_head_start(step, memory):
            for rows in carried:
                memory.write(*rows)
            memory.spoil(extents, moment)
            memory.expect(*reads.pop(0), moment)

        writes = [(node.output, *step.output_rows), *carried]
        for rows in writes:
            memory.write(*rows)
        memory.spoil(extents, moment)
        for rows in writes:
            memory.expect(*rows, moment)

        # A kernel reads as it writes, so only an element's own result may take its place.
        written = memory.extent(node.output, *step.output_rows)
        if schedule.kernels[step.layer].is_in_place and memory.extent(*reads.pop(0)) != written:
            raise InternalError(f"the plan parts {moment} from the input that it patches")
        for read in reads:
            is_aligned = node.operator.is_elementwise and read[0].shape == node.output.shape
            if not (is_aligned and memory.extent(*read) == written):
                memory.expect(*read, moment)
        for tensor, read in starts.items():
            if memory.extent(*read) != memory.extent(tensor, 0, tensor.rows):
                memory.expect(*read, moment)

    for tensor in graph.needed_after:
        memory.expect(tensor, 0, tensor.rows, "the end of the run")

    # The updates of state follow, each of which copies forward.
    for state in graph.state:
        memory.expect(state.value, 0, state.value.rows, "the update of the state")
        to, source = (memory.extent(t, 0, t.rows) for t in (state.current, state.value))
        if state.is_patched:
            if to != source:
                raise InternalError(f"the plan moves {quoted(state.current.name)} as it patches it")
            continue
        if to and source and source[0] < to[0] < sum(source):
            raise InternalError(f"the plan puts {quoted(state.current.name)} inside its next value")
        memory.spoil([to] if to else [], "the update of the state")
    for tensor in graph.outputs:
        if tensor.count:
            memory.expect(tensor, 0, tensor.rows, "the update of the state")


def _has_head_start(step: Step, memory: "_Memory") -> bool:
    """Whether the output starts so early that it only ever covers what the node has read."""
    node, row = step.layer.node, step.first_row
    if (least := node.operator.head_start(node)) is None:
        return False
    least += row * (node.inputs[0].row_bytes - node.output.row_bytes)
    source, result = (memory.extent(tensor, row, 1) for tensor in (node.inputs[0], node.output))
    return source is not None and result is not None and source[0] - result[0] >= least


def _starts_read(step: Step) -> dict[Tensor, _Rows]:
    """What each carried tensor starts as, if this is the layer's first step."""
    node = step.layer.node
    starts = {} if step.first_row else node.starts
    return {tensor: (node.inputs[at], 0, node.inputs[at].rows) for at, tensor in starts.items()}


def _rows_read(step: Step, workspace: Workspace) -> list[_Rows]:
    node = step.layer.node
    operands = (operand for operand in range(len(node.inputs)) if operand not in node.starts)
    runs = (run for operand in operands for run in workspace.taps(step, operand))
    return [(run.tensor, *rows) for run in runs for rows in run.rows()]


class _Memory:
    """Shadow memory, in which each byte of each region has a number of its own.

    Bytes with consecutive numbers are one run, whose mark is its numbers less its addresses.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._starts = [0]
        self._marks: list[int | None] = [_SPOILED]
        self._regions: dict[Tensor, int] = {}

    def extent(self, tensor: Tensor, row: int, count: int) -> tuple[int, int] | None:
        if self._workspace.regions.is_external(tensor):
            return None
        return self._workspace.row_offset(tensor, row), count * tensor.row_bytes

    def write(self, tensor: Tensor, row: int, count: int) -> None:
        extent = self.extent(tensor, row, count)
        assert extent is not None
        self._fill(*extent, self._number(tensor, row) - extent[0])

    def spoil(self, extents: Sequence[tuple[int, int]], moment: str) -> None:
        end = 0
        for start, size in sorted(extents):
            if start < end:
                raise InternalError(f"the plan overlaps two scratch buffers of {moment}")
            self._fill(start, size, _SPOILED)
            end = start + size

    def expect(self, tensor: Tensor, row: int, count: int, moment: str) -> None:
        if (extent := self.extent(tensor, row, count)) is None:
            return
        start, size = extent
        self._check_inside(start, size)

        # Neighbouring runs differ in their marks, so the bytes must lie in one.
        run = bisect_right(self._starts, start) - 1
        is_whole = bisect_left(self._starts, start + size) <= run + 1
        if not is_whole or self._marks[run] != self._number(tensor, row) - start:
            raise InternalError(f"the plan loses part of {quoted(tensor.name)} by {moment}")

    def _number(self, tensor: Tensor, row: int) -> int:
        span = self._workspace.regions.span(tensor)
        first = self._regions.setdefault(span.region, len(self._regions) << 32)
        return first + span.start + row * tensor.row_bytes

    def _fill(self, start: int, size: int, mark: int | None) -> None:
        self._check_inside(start, size)
        if not size:
            return

        starts, marks = self._starts, self._marks
        first, stop = bisect_left(starts, start), bisect_right(starts, start + size)
        runs = [] if first and marks[first - 1] == mark else [(start, mark)]
        if (following := marks[stop - 1]) != mark:
            runs.append((start + size, following))
        starts[first:stop], marks[first:stop] = [run[0] for run in runs], [run[1] for run in runs]

    def _check_inside(self, start: int, size: int) -> None:
        if not any(b.start <= start <= b.stop - size for b in self._workspace.banks):
            raise InternalError(f"the plan puts {size} bytes at {start}, outside the workspace")
