"""A node's result for known inputs: at compile time, or as the reference of a sketch.

The operator's own definition is interpreted, so no operator needs a second one.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import INDEPENDENT, RowAccess
from snugnet.graph.structure import Join, View
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.float16 import storable
from snugnet.ir.function import Function
from snugnet.ir.running.interpreter import interpret
from snugnet.ir.types import DType


def result_of(node: Node, values: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return results_of(node, [value[None] for value in values]).reshape(node.output.shape)


def results_of(
    node: Node,
    values: Sequence[NDArray[Any]],
    interpreter: Callable[[Function, NDArray[Any]], object] = interpret,
) -> NDArray[Any]:
    """For several runs, along a leading axis. An input with one run there serves them all."""
    operator, output = node.operator, node.output
    runs = max(map(len, values), default=1)
    if isinstance(operator, View | Join):
        parts = (np.broadcast_to(value, (runs, *value.shape[1:])) for value in values)
        content = np.hstack([np.frombuffer(x.tobytes(), np.uint8).reshape(runs, -1) for x in parts])
        offset = operator.offset if isinstance(operator, View) else 0
        own = content[:, offset : offset + output.bytes].copy()
        return own.view(output.dtype).reshape(runs, *output.shape)

    b, shape, apart = Builder(), (runs, *(output.shape or (1,))), {INDEPENDENT: True}
    with b.function("folded"), ExitStack() as loops:
        destination = b.output("destination", DType.of(output.dtype), shape)
        run, *index = (loops.enter_context(b.serial("i", n, annotations=apart)) for n in shape[:-1])
        line = b.view("line", destination.address((run, *index, 0)), shape[-1:])
        site = _ConstantSite(b, tuple(index), line, node, list(map(storable, values)), run)
        if element := operator.define(node, site):
            with b.serial("channel", shape[-1], annotations=apart) as channel:
                b.store(line, channel, element(channel))

    result = np.empty(shape, output.dtype)
    interpreter(b.result, storable(result))
    return result.reshape(runs, *output.shape)


@dataclass(frozen=True)
class _ConstantSite:
    builder: Builder
    index: tuple[Expr, ...]
    line: Buffer
    node: Node
    values: Sequence[NDArray[Any]]
    run: Expr

    def whole(self, operand: int) -> Buffer:
        b, values = self.builder, self.values[operand]
        first = b.constant("runs", values.reshape(len(values), -1)).address((self._run(operand), 0))
        return b.view("whole", first, self.node.inputs[operand].shape or (1,))

    def row(self, operand: int, tap: Expr | int = 0) -> Buffer:
        b, source, values = self.builder, self.node.inputs[operand], self.values[operand]
        (taps, is_inside), (item, y) = self._taps(operand), self._place()

        # Each item gets a further row, to which the taps in the padding lead.
        rows = values.reshape(len(values), -1, source.height, source.row_elements)
        padding = np.zeros((*rows.shape[:2], 1, source.row_elements), source.dtype)
        if not is_inside.all():
            padding[...] = self._access(operand).fill
        padded = b.constant("rows", np.concatenate([rows, storable(padding)], axis=2))
        sources = b.constant("sources", np.where(is_inside, taps, source.height).astype(np.int32))

        first = padded.address((self._run(operand), item, sources[y, tap], 0))
        return b.view("row", first, source.row_shape)

    def rows_inside(self, operand: int) -> Expr:
        counts = self._taps(operand)[1].sum(axis=1, dtype=np.int32)
        return self.builder.constant("rows_inside", counts)[self._place()[1]]

    def so_far(self, channel: Expr, initial: Expr) -> Expr:
        raise AssertionError("only passes make accumulators")

    def _run(self, operand: int) -> Expr | int:
        return self.run if len(self.values[operand]) > 1 else 0

    def _access(self, operand: int) -> RowAccess:
        access = self.node.row_access(operand)
        assert access is not None
        return access

    def _taps(self, operand: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """For each output row: the input rows that it reads, and which of them are no padding."""
        taps = np.array([self._access(operand).taps(y) for y in range(self.node.output.height)])
        return taps, (taps >= 0) & (taps < self.node.inputs[operand].height)

    def _place(self) -> tuple[Expr | int, ...]:
        """The item of the batch, and the row within it."""
        leading = self.index[: len(self.node.output.row_grid)]
        return (*[0] * (2 - len(leading)), *leading)
