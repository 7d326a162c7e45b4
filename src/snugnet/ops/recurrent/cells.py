"""One step of a plain recurrent cell, a GRU and an LSTM, in floats."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Expr
from snugnet.ops.recurrent.dense import Dense, Scope, products
from snugnet.ops.recurrent.recurrence import Cell

Activation = Callable[[Expr], Expr]


@dataclass(frozen=True)
class Gate:
    of_input: Dense
    of_hidden: Dense
    peephole: Tensor | None = None
    """The weights of an LSTM's cell state, one for each unit."""


def layers_of(*gates: Gate) -> list[Dense]:
    return [layer for gate in gates for layer in (gate.of_input, gate.of_hidden)]


def terms(
    scope: Scope, gates: Sequence[Gate], x: Buffer, hidden: Buffer, unit: Expr
) -> list[tuple[Expr, Expr]]:
    """For one unit of each gate: what the input adds to it, and what the hidden state does."""
    of_input = products(scope, [gate.of_input for gate in gates], x, unit)
    of_hidden = products(scope, [gate.of_hidden for gate in gates], hidden, unit)
    return list(zip(of_input, of_hidden, strict=True))


@dataclass(frozen=True)
class Rnn(Cell):
    name = "rnn"

    gate: Gate
    activation: Activation

    def layers(self) -> list[Dense]:
        return layers_of(self.gate)

    def step(self, scope: Scope, x: Buffer, state: Sequence[Buffer], result: Buffer) -> None:
        b = scope.builder
        with b.serial("unit", result.shape[0]) as unit:
            ((new, old),) = terms(scope, [self.gate], x, state[0], unit)
            b.store(result, unit, self.activation(b.bind("sum", new + old)))


@dataclass(frozen=True)
class Gru(Cell):
    name = "gru"

    update: Gate
    reset: Gate
    candidate: Gate
    of_gates: Activation
    of_candidate: Activation
    resets_product: bool
    """The reset gate scales the hidden state's product with its weights, not the state itself."""

    def layers(self) -> list[Dense]:
        return layers_of(self.update, self.reset, self.candidate)

    def step(self, scope: Scope, x: Buffer, state: Sequence[Buffer], result: Buffer) -> None:
        b, (hidden,) = scope.builder, state

        def opening(pair: tuple[Expr, Expr]) -> Expr:
            return b.bind("gate", self.of_gates(b.bind("sum", pair[0] + pair[1])))

        def blend(unit: Expr, update: Expr, total: Expr) -> None:
            candidate = self.of_candidate(b.bind("sum", total))
            b.store(result, unit, (1 - update) * candidate + update * hidden[unit])

        if self.resets_product:
            with b.serial("unit", result.shape[0]) as unit:
                gates = self.update, self.reset, self.candidate
                update, reset, (new, old) = terms(scope, gates, x, hidden, unit)
                blend(unit, opening(update), new + opening(reset) * old)
            return

        # The result holds the update gate until the candidate is known.
        kept = b.scratch("kept", hidden.element, hidden.shape)
        with b.serial("unit", result.shape[0]) as unit:
            update, reset = terms(scope, [self.update, self.reset], x, hidden, unit)
            b.store(result, unit, opening(update))
            b.store(kept, unit, opening(reset) * hidden[unit])
        with b.serial("unit", result.shape[0]) as unit:
            ((new, old),) = terms(scope, [self.candidate], x, kept, unit)
            blend(unit, result[unit], new + old)


@dataclass(frozen=True)
class Projection:
    """A dense layer that makes an LSTM's hidden state narrower than its cell state."""

    layer: Dense
    activation: Activation


@dataclass(frozen=True)
class Lstm(Cell):
    name = "lstm"

    gates: Mapping[str, Gate]
    """By role: "input", "forget", "candidate", "output". If either of the first two is missing,
    it is one less the other."""
    of_gates: Activation
    of_candidate: Activation
    of_cell: Activation
    limit: Activation = lambda cell: cell
    """What bounds the cell state."""
    projection: Projection | None = None

    def layers(self) -> list[Dense]:
        last = [] if self.projection is None else [self.projection.layer]
        return layers_of(*self.gates.values()) + last

    def operands(self) -> list[Tensor]:
        return super().operands() + [gate.peephole for gate in self.gates.values() if gate.peephole]

    def step(self, scope: Scope, x: Buffer, state: Sequence[Buffer], result: Buffer) -> None:
        b, (hidden, cell), projection = scope.builder, state, self.projection
        wide = result if projection is None else b.scratch("wide", cell.element, cell.shape)
        with b.serial("unit", cell.shape[0]) as unit:
            pairs = terms(scope, list(self.gates.values()), x, hidden, unit)
            sums = {role: new + old for role, (new, old) in zip(self.gates, pairs, strict=True)}
            b.store(wide, unit, self._advance(scope, sums, cell, unit))

        if projection is not None:
            with b.serial("unit", result.shape[0]) as unit:
                (total,) = products(scope, [projection.layer], wide, unit)
                b.store(result, unit, projection.activation(total))

    def _advance(self, scope: Scope, sums: Mapping[str, Expr], cell: Buffer, unit: Expr) -> Expr:
        """Update one unit of the cell state, and give its output."""
        b = scope.builder

        def opening(role: str) -> Expr:
            peephole, total = self.gates[role].peephole, sums[role]
            if peephole is not None:
                total += scope.whole(peephole)[unit] * cell[unit]
            return b.bind(f"{role}_gate", self.of_gates(b.bind("sum", total)))

        gates = {role: opening(role) for role in ("input", "forget") if role in sums}
        taken = gates["input"] if "input" in gates else 1 - gates["forget"]
        kept = gates["forget"] if "forget" in gates else 1 - taken
        candidate = self.of_candidate(b.bind("sum", sums["candidate"]))
        b.store(cell, unit, self.limit(kept * cell[unit] + taken * candidate))
        return opening("output") * self.of_cell(cell[unit])
