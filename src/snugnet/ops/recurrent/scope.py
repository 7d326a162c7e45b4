"""What a recurrent operator is written against, so that a kernel can choose how to multiply."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from snugnet.graph.operator import INDEPENDENT
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.intrinsics import keep_order
from snugnet.ops.recurrent.dense import Dense, products


@dataclass(frozen=True)
class Gate:
    """The sum of a dense layer of the step's input and one of the hidden state, or just either."""

    of_input: Dense | None = None
    of_hidden: Dense | None = None

    @property
    def layers(self) -> list[Dense]:
        return [layer for layer in (self.of_input, self.of_hidden) if layer]


Sweep = tuple[Gate, ...]
"""The gates that one pass over the units needs together."""


def units_of(sweep: Sweep) -> int:
    return sweep[0].layers[0].weights.shape[0]


@dataclass(frozen=True)
class CellScope:
    """Takes one unit at a time. A tuned kernel's subclass may give ramps and vectors instead."""

    builder: Builder
    whole: Callable[[Tensor], Buffer]
    """The buffer of a tensor that was listed among the operands."""

    def each(self, units: int) -> Iterator[Expr]:
        """Loop over some units. The caller's body may be written several times."""
        with self.builder.serial("unit", units, annotations={INDEPENDENT: True}) as unit:
            yield unit

    def copy(self, to: Buffer, source: Buffer) -> None:
        for unit in self.each(to.count):
            self.builder.store(to, unit, source[unit])

    def step_input(self, x: Buffer, step: Expr) -> Buffer:
        """What stands for a step's input in `sums`. A cell must not read it itself."""
        return x

    def sums(self, sweep: Sweep, x: Buffer, hidden: Buffer) -> Iterator[tuple[Expr, list[Expr]]]:
        """As `each`, with the sum of every gate. Integers come as int32.

        The body must change neither vector.
        """
        for unit in CellScope.each(self, units_of(sweep)):
            values: dict[Dense, Expr] = {}
            for vector, layers in (
                (x, [each.of_input for each in sweep if each.of_input]),
                (hidden, [each.of_hidden for each in sweep if each.of_hidden]),
            ):
                values |= products(self.builder, self.whole, layers, vector, unit)
            yield unit, add_up(self.builder, sweep, values)


def add_up(b: Builder, sweep: Sweep, values: dict[Dense, Expr]) -> list[Expr]:
    """Each gate's sum, from the values of those of its layers that have one of their own."""
    terms = ([values[layer] for layer in each.layers if layer in values] for each in sweep)
    return [b.bind("sum", sum(others, first)) for first, *others in terms]


def bind_gate(b: Builder, name: str, value: Expr) -> Expr:
    """Finish one gate before the next starts. GCC would interleave vectors, and spill them."""
    gate = b.bind(name, value)
    if gate.dtype.lanes > 1:
        b.call(keep_order())
    return gate
