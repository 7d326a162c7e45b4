"""The loop over a sequence, which is the same for every kind of cell."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator, Site
from snugnet.graph.tensor import ElementType, Shape, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, as_expr, maximum, minimum
from snugnet.ir.types import INT32, DType
from snugnet.ops.recurrent.dense import Dense
from snugnet.ops.recurrent.scope import CellScope, Sweep

Moments = Callable[[Expr], Buffer]
"""From a time to one item's line of a sequence."""


class Cell(ABC):
    name: ClassVar[str]

    @abstractmethod
    def sweeps(self) -> Sequence[Sweep]:
        """Every product of a step. The very first gate has a layer of the hidden state."""

    @abstractmethod
    def takes_vectors(self) -> bool:
        """Whether a step may be written for ramps of units."""

    @property
    def of_hidden(self) -> Dense:
        return self.sweeps()[0][0].layers[-1]

    def states(self) -> list[Tensor]:
        """The shape and type of each state vector, the hidden one first."""
        of_hidden = self.of_hidden
        return [replace(of_hidden.source, shape=of_hidden.weights.shape[1:], data=None)]

    def operands(self) -> list[Tensor]:
        """The tensors that a step reads through its scope."""
        layers = (layer for sweep in self.sweeps() for each in sweep for layer in each.layers)
        return [tensor for layer in layers for tensor in layer.operands]

    @abstractmethod
    def step(self, scope: CellScope, x: Buffer, state: Sequence[Buffer], result: Buffer) -> None:
        """Write the next hidden state, which is `state[0]`, to `result`. Update any other."""


class Recurrence(Operator):
    """The node's output is the final states and all hidden states end to end, for views to show.

    For a CPU it becomes `RecurrentRows`, which has the tuned kernels.
    """

    cell: Cell
    source: Tensor
    """[time, item, element] or [item, time, element]."""
    initial: tuple[Tensor | None, ...]
    """Each state before the sequence, as [item, unit]. None stands for zeros."""
    is_time_major: bool
    is_reversed: bool = False
    keeps_history: bool = True
    """The hidden state after every step is a result too, with the source's first two axes."""
    lengths: Tensor | None = None
    """Each item's number of steps. Its later history is zeros, as is its state after no step."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.cell.name)

    def add_to(self, g: GraphBuilder) -> list[Tensor]:
        """The final states, and then the history if that is kept."""
        word = ElementType(self._offsets[0][0].dtype)
        packed = g.add(self, *self.operands, like=word, name=f"results of {g.origin}")
        offsets = dict(self._offsets)
        views = [g.view(packed, g.tensor(part.shape, part), offsets[part]) for part in self._parts]
        if self.keeps_history and not self._has_own_history:
            views.append(g.reshape(views[0], (*self.source.shape[:2], views[0].shape[-1])))
        return views

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        last, offset = self._offsets[-1]
        return (-(-(offset + last.bytes) // self.output_dtype(inputs).itemsize),)

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return self._offsets[0][0].dtype

    @property
    def steps(self) -> int:
        """Of one item."""
        return self.source.shape[1 - self.is_time_major]

    @property
    def batch(self) -> int:
        return self.source.shape[self.is_time_major]

    @property
    def result_offsets(self) -> list[int]:
        """In the output: of each final state, and then of the history if that is apart."""
        offsets = dict(self._offsets)
        return [offsets[part] for part in self._parts]

    def multiplies(self, node: Node) -> int:
        gates = (gate for sweep in self.cell.sweeps() for gate in sweep)
        return self.source.rows * sum(each.weights.count for gate in gates for each in gate.layers)

    def define(self, node: Node, site: Site) -> None:
        b, output = site.builder, site.line
        scope = CellScope(b, lambda tensor: site.whole(self.operands.index(tensor)))
        parts = [
            b.view("results", output.address(at // output.dtype.bytes), t.shape, DType.of(t.dtype))
            for t, at in zip(self._parts, self.result_offsets, strict=True)
        ]
        finals = parts[: len(self.initial)]
        self.start(scope, finals)

        with b.serial("item", self.batch) as item:

            def moments(name: str, sequence: Buffer) -> Moments:
                if self.is_time_major:
                    return lambda time: line_at(b, name, sequence, time, item)
                return lambda time: line_at(b, name, sequence, item, time)

            history = moments("result", parts[-1]) if self._has_own_history else None
            source = moments("x", scope.whole(self.source))
            self.advance(scope, item, finals, source, history, self.steps)

    def start(self, scope: CellScope, states: Sequence[Buffer]) -> None:
        """Give all items their initial states. Each may lie where it goes."""
        for initial, state in zip(self.initial, states, strict=True):
            if initial is None:
                _clear(scope, state.flatten())
            else:
                scope.copy(state.flatten(), scope.whole(initial).flatten())

    def advance(
        self,
        scope: CellScope,
        item: Expr,
        states: Sequence[Buffer],
        source: Moments,
        history: Moments | None,
        steps: Operand,
        earlier: Operand = 0,
    ) -> None:
        """Take some more steps of one item, after `earlier` ones. Times count from the first."""
        b = scope.builder
        hidden, *_ = own = [line_at(b, "state", state, item) for state in states]

        length = as_expr(steps)
        if self.lengths is not None:
            given = b.bind("given", maximum(scope.whole(self.lengths)[item], 0))
            left = minimum(given, self.steps).cast(INT32) - earlier
            length = b.bind("length", minimum(maximum(left, 0), steps))
            with b.when(given.equals(0)):
                for state in own:
                    _clear(scope, state)
            if history is not None:
                with b.serial("time", steps, start=length) as time:
                    _clear(scope, history(time))

        with b.serial("step", length) as step:
            time = b.bind("time", length - 1 - step) if self.is_reversed else step
            result = history(time) if history else b.scratch("result", hidden.element, hidden.shape)
            self.cell.step(scope, scope.step_input(source(time), step), own, result)
            scope.copy(hidden, result)

    @cached_property
    def operands(self) -> tuple[Tensor, ...]:
        """The node's inputs, as they were when it was made. The initial states come last."""
        shared = dict.fromkeys((self.source, self.lengths, *self.cell.operands()))
        return tuple(tensor for tensor in (*shared, *self.initial) if tensor is not None)

    @property
    def _has_own_history(self) -> bool:
        """The history of a single step is the final hidden state."""
        return self.keeps_history and self.steps > 1

    @cached_property
    def _parts(self) -> list[Tensor]:
        states = self.cell.states()
        finals = [replace(state, shape=(self.batch, state.count)) for state in states]
        history = replace(states[0], shape=(*self.source.shape[:2], states[0].count))
        return [*finals, history] if self._has_own_history else finals

    @cached_property
    def _offsets(self) -> list[tuple[Tensor, int]]:
        """Wider types come first, and each part starts at a whole element of the widest."""
        parts = sorted(self._parts, key=lambda part: -part.dtype.itemsize)
        word = parts[0].dtype.itemsize
        sizes = (-(-part.bytes // word) * word for part in parts)
        return list(zip(parts, accumulate(sizes, initial=0), strict=False))


def _clear(scope: CellScope, line: Buffer) -> None:
    for unit in scope.each(line.count):
        scope.builder.store(line, unit, 0)


def line_at(b: Builder, name: str, buffer: Buffer, *index: Operand) -> Buffer:
    return b.view(name, buffer.address((*index, 0)), buffer.shape[-1:])
