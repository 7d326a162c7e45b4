"""The loop over a sequence, which is the same for every kind of cell."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import ClassVar

from snugnet.graph.graph import Node, Origin
from snugnet.graph.operator import Operator, Site
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, maximum, minimum
from snugnet.ir.types import INT32, DType
from snugnet.ops.recurrent.dense import Dense, Scope


class Cell(ABC):
    name: ClassVar[str]

    @abstractmethod
    def layers(self) -> Sequence[Dense]:
        """Every product of a step."""

    def operands(self) -> list[Tensor]:
        """The tensors that a step reads through its scope."""
        return [tensor for layer in self.layers() for tensor in layer.operands]

    @abstractmethod
    def step(self, scope: Scope, x: Buffer, state: Sequence[Buffer], result: Buffer) -> None:
        """Write the next hidden state, which is `state[0]`, to `result`. Update any other."""


@dataclass(frozen=True)
class Carried:
    """A state of [item, unit], before and after the sequence. It starts from zeros by default."""

    initial: Tensor | None
    final: Tensor


@dataclass(frozen=True)
class Recurrence(Operator):
    """The node's output is the final states and all hidden states end to end, for views to show."""

    cell: Cell
    source: Tensor
    """[time, item, element] or [item, time, element]."""
    state: tuple[Carried, ...]
    history: Tensor | None
    """The hidden state after each step, with the source's first two axes, if that is wanted."""
    is_time_major: bool
    is_reversed: bool = False
    lengths: Tensor | None = None
    """The steps of each item. Past them its history is zeros, and with none so is its state."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.cell.name)

    def nodes(self, origin: Origin) -> list[Node]:
        widest, last = self._offsets[0][0], self._offsets[-1]
        count = -(-(last[1] + last[0].bytes) // widest.dtype.itemsize)
        packed = Tensor(f"results of {origin}", (count,), widest.dtype)
        views = (Node(View(offset), (packed,), part, origin) for part, offset in self._offsets)
        return [Node(self, self._operands, packed, origin), *views]

    def multiplies(self, node: Node) -> int:
        return self.source.rows * sum(layer.weights.count for layer in self.cell.layers())

    def define(self, node: Node, site: Site) -> None:
        b, line = site.builder, site.line
        scope = Scope(b, lambda tensor: site.whole(self._operands.index(tensor)))
        parts = {
            part: b.view(
                "results",
                line.address(offset // node.output.dtype.itemsize),
                part.shape,
                DType.of(part.dtype),
            )
            for part, offset in self._offsets
        }
        with b.serial("item", self.state[0].final.shape[0]) as item:
            state = [_start(scope, carried, parts[carried.final], item) for carried in self.state]
            self._run(scope, item, state, None if self.history is None else parts[self.history])

    def _run(self, scope: Scope, item: Expr, state: list[Buffer], history: Buffer | None) -> None:
        b, hidden, steps = scope.builder, state[0], self.source.shape[1 - self.is_time_major]

        def moment(name: str, sequence: Buffer, time: Expr) -> Buffer:
            return _line(b, name, sequence, *((time, item) if self.is_time_major else (item, time)))

        length: Operand = steps
        if self.lengths is not None:
            given = scope.whole(self.lengths)[item]
            length = b.bind("length", minimum(maximum(given, 0), steps).cast(INT32))

        with b.serial("step", length) as step:
            time = b.bind("time", length - 1 - step) if self.is_reversed else step
            if history is None:
                result = b.scratch("result", hidden.element, hidden.shape)
            else:
                result = moment("result", history, time)
            self.cell.step(scope, moment("x", scope.whole(self.source), time), state, result)
            with b.serial("unit", hidden.shape[0]) as unit:
                b.store(hidden, unit, result[unit])

        if isinstance(length, Expr):
            with b.when(length.equals(0)):
                for part in state:
                    _clear(b, part)
            if history is not None:
                with b.serial("time", steps, start=length) as time:
                    _clear(b, moment("result", history, time))

    @cached_property
    def _operands(self) -> tuple[Tensor, ...]:
        initial = (carried.initial for carried in self.state)
        tensors = (self.source, *initial, self.lengths, *self.cell.operands())
        return tuple(dict.fromkeys(tensor for tensor in tensors if tensor is not None))

    @cached_property
    def _offsets(self) -> list[tuple[Tensor, int]]:
        """Wider types come first, and each part starts at a whole element of the widest."""
        parts = [carried.final for carried in self.state] + ([self.history] if self.history else [])
        parts.sort(key=lambda part: -part.dtype.itemsize)
        word = parts[0].dtype.itemsize
        sizes = (-(-part.bytes // word) * word for part in parts)
        return list(zip(parts, accumulate(sizes, initial=0), strict=False))


def _start(scope: Scope, carried: Carried, final: Buffer, item: Expr) -> Buffer:
    b, initial = scope.builder, carried.initial
    state = _line(b, "state", final, item)
    with b.serial("unit", state.shape[0]) as unit:
        b.store(state, unit, 0 if initial is None else scope.whole(initial)[item, unit])
    return state


def _clear(b: Builder, line: Buffer) -> None:
    with b.serial("unit", line.shape[0]) as unit:
        b.store(line, unit, 0)


def _line(b: Builder, name: str, buffer: Buffer, *index: Expr) -> Buffer:
    return b.view(name, buffer.address((*index, 0)), buffer.shape[-1:])
