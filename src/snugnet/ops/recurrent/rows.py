"""A recurrent layer as rows of time that carry its state, so that it takes turns with others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Carry, RowWise, Site
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Buffer, Expr
from snugnet.ir.expr import const
from snugnet.ops.recurrent.recurrence import Moments, Recurrence, line_at
from snugnet.ops.recurrent.results import ReadResults, Results
from snugnet.ops.recurrent.scope import CellScope


class Rows(NamedTuple):
    """The rows of one call, with pointers to the first of the input and of the output."""

    first: Expr
    total: Expr
    source: Expr
    output: Expr


class RecurrentRows(RowWise):
    """A row holds [step, item, element]. Only a reversed layer has several steps in one."""

    whole: Recurrence
    states: tuple[Tensor, ...]
    steps_per_row: int
    items_per_row: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.whole.name)

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        hidden = self.states[0]
        line = self.steps_per_row * self.items_per_row * hidden.count // self.whole.batch
        return hidden.shape if self.accumulates else (*inputs[0].shape[:2], line)

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return self.states[0].dtype

    def carries(self, node: Node) -> list[Carry]:
        initials = self.whole.initial
        starts = iter(range(len(node.inputs) - sum(map(bool, initials)), len(node.inputs)))
        pairs = zip(self.states, initials, strict=True)
        return [Carry(state, next(starts) if initial else None) for state, initial in pairs]

    @property
    def is_dense(self) -> bool:
        """Whether all steps are taken, and those of one item lie end to end."""
        return self.items_per_row == 1 and self.whole.lengths is None

    def head_start(self, node: Node) -> int | None:
        """Each step's hidden state must end before that step's input starts."""
        if self.accumulates or self.whole.is_reversed or not self.is_dense:
            return None
        written, read = node.output.row_bytes, node.inputs[0].row_bytes
        return written + (node.output.rows - 1) * max(written - read, 0)

    def multiplies(self, node: Node) -> int:
        return self.whole.multiplies(node)

    def define(self, node: Node, site: Site) -> None:
        (group, time), operands = site.index, self.whole.operands
        scope = CellScope(site.builder, lambda tensor: site.whole(operands.index(tensor)))
        rows = Rows(group * node.domain.height + time, const(1), site.row(0).data, site.line.data)
        carried = [site.whole(len(operands) + number) for number in range(len(self.states))]
        self.write(scope, node, rows, carried)

    def write(self, scope: CellScope, node: Node, rows: Rows, carried: Sequence[Buffer]) -> None:
        b, whole, height = scope.builder, self.whole, node.domain.height
        states = [b.view("states", t.data, (whole.batch, t.count // whole.batch)) for t in carried]
        first = rows.first if node.domain.rows > 1 else const(0)
        with b.when(first.equals(0)):
            whole.start(scope, states)

        group = first / height if node.domain.rows > height else const(0)
        steps, earlier = rows.total * self.steps_per_row, first - group * height
        units = self.states[0].count // whole.batch
        with b.serial("item", self.items_per_row) as item:

            def moments(name: str, pointer: Expr, elements: int) -> Moments:
                shape = (whole.steps, self.items_per_row, elements)
                return lambda time: line_at(b, name, b.view("rows", pointer, shape), time, item)

            source = moments("x", rows.source, whole.source.shape[-1])
            history = None if self.accumulates else moments("result", rows.output, units)
            whole.advance(scope, group + item, states, source, history, steps, earlier)


class FinalStates(RecurrentRows):
    """Keeps no history. The output is the hidden state that it carries."""

    accumulates = True


def recurrence_by_rows(node: Node, whole: Recurrence, reads: ReadResults) -> Results:
    g, kinds = GraphBuilder.replacing(node), whole.cell.states()
    states = tuple(
        replace(kind, name=f"state of {node.origin}", shape=(whole.batch * kind.count,))
        for kind in kinds
    )
    parts = list(zip(whole.result_offsets, states, strict=False))

    items = whole.batch if whole.is_time_major or whole.steps == 1 else 1
    steps = whole.steps if whole.is_reversed else 1
    grid = (whole.batch // items, whole.steps // steps)
    rows = g.reshape(node.inputs[0], (*grid, steps * items * whole.source.shape[-1]))
    history = g.tensor((*grid, steps * items * kinds[0].count), kinds[0], f"steps of {node.origin}")

    kind: type[RecurrentRows] = FinalStates
    for offset in whole.result_offsets[len(states) :]:
        last = offset + (0 if whole.is_reversed else history.bytes - states[0].bytes)
        is_final = items == whole.batch and whole.lengths is None
        if reads.any_of(offset, history.bytes, but=(last, states[0]) if is_final else None):
            kind = RecurrentRows
            parts.append((offset, history))
        else:
            parts.append((last, states[0]))

    operator = kind(whole, states, steps, items)
    output = states[0] if operator.accumulates else history
    return Results([*g.nodes, Node(operator, (rows, *node.inputs[1:]), output, node.origin)], parts)
