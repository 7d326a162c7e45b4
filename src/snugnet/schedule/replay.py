"""Check a schedule by running it on a model of the workspace that records what each byte holds.

It knows nothing of lifetimes or planners: only the addresses that the steps will really use.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from snugnet.errors import InternalError
from snugnet.graph.graph import Graph
from snugnet.graph.tensor import Tensor
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.storage import Scratch, Workspace
from snugnet.text import quoted

_NOTHING = 0


def replay(
    graph: Graph,
    steps: Sequence[Step],
    scratch: Mapping[Layer, Sequence[Scratch]],
    workspace: Workspace,
) -> None:
    memory = _Memory(workspace)
    for tensor in graph.inputs:
        memory.write(tensor, 0, tensor.rows)
    for tensor in graph.inputs:
        memory.expect(tensor, 0, tensor.rows, "the start of the run")

    for step in steps:
        # Writing first also catches a step that spoils its own inputs, and scratch last its output.
        node = step.layer.node
        memory.write(node.output, step.first_row, step.count)
        memory.spoil(scratch[step.layer], str(node.origin))
        memory.expect(node.output, step.first_row, step.count, str(node.origin))

        for operand, tensor in enumerate(node.inputs):
            if (access := node.row_access(operand)) is None:
                memory.expect(tensor, 0, tensor.rows, str(node.origin))
                continue
            rows_spanned = (step.count - 1) * access.window.stride + 1
            for row in step.tap_rows(operand):
                if row is not None:
                    memory.expect(tensor, row, rows_spanned, str(node.origin))

    for tensor in graph.outputs:
        memory.expect(tensor, 0, tensor.rows, "the end of the run")


class _Memory:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._holders = np.full(workspace.used_bytes, _NOTHING, np.int32)
        self._numbers: dict[Tensor | Scratch, int] = {}

    def write(self, tensor: Tensor, row: int, count: int) -> None:
        self._bytes(tensor, row, count)[:] = self._number(self._workspace.owner(tensor))

    def spoil(self, scratch: Sequence[Scratch], moment: str) -> None:
        for item in scratch:
            self._span(self._workspace.offsets[item], item.bytes)[:] = self._number(item)
        for item in scratch:
            if np.any(self._span(self._workspace.offsets[item], item.bytes) != self._number(item)):
                raise InternalError(f"the plan overlaps two scratch buffers of {moment}")

    def expect(self, tensor: Tensor, row: int, count: int, moment: str) -> None:
        owner = self._workspace.owner(tensor)
        if owner.data is None and np.any(self._bytes(tensor, row, count) != self._number(owner)):
            raise InternalError(f"the plan loses part of {quoted(tensor.name)} by {moment}")

    def _number(self, item: Tensor | Scratch) -> int:
        return self._numbers.setdefault(item, len(self._numbers) + 1)

    def _bytes(self, tensor: Tensor, row: int, count: int) -> np.ndarray:
        return self._span(self._workspace.row_offset(tensor, row), count * tensor.row_bytes)

    def _span(self, start: int, size: int) -> np.ndarray:
        if start < 0 or start + size > len(self._holders):
            raise InternalError(f"the plan puts {size} bytes at {start}, outside the workspace")
        return self._holders[start : start + size]
