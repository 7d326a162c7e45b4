"""Read the columns of a phase's table."""

from dataclasses import dataclass
from typing import NamedTuple

from snugnet.codegen.addresses import Addresses
from snugnet.codegen.names import Name
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, as_expr, maximum, minimum, select
from snugnet.ir.types import INT32, UINT32, Pointer
from snugnet.schedule.columns import Column
from snugnet.schedule.step_table import Phase


class Reading(NamedTuple):
    value: Expr
    is_padding: Expr | None = None

    def bound(self, b: Builder) -> "Reading":
        return self._replace(value=b.bind("offset", self.value))

    @property
    def marked(self) -> Expr:
        """An offset that is negative for padding."""
        return self.value if self.is_padding is None else select(self.is_padding, -1, self.value)


@dataclass(frozen=True)
class ColumnReader:
    b: Builder
    phase: Phase
    addresses: Addresses
    table_name: Name

    def read(self, column: Column, name: Name, index: Operand) -> Reading:
        index, trips = self.unwound(column, index)
        rise = sum(trip * loop.stride for trip, loop in zip(trips, column.loops, strict=True))
        value, is_padding = self.stored(column, name, index)
        return Reading(value + rise, is_padding)

    def unwound(self, column: Column, index: Operand) -> tuple[Expr, list[Expr]]:
        """The index among the stored entries, and which trip of each loop it lies in."""
        b, index, trips = self.b, as_expr(index), []
        for number, loop in enumerate(column.loops, start=1):
            passed = maximum(index - loop.start, 0) if loop.start else index
            if loop.period > 1:
                passed = (passed.cast(UINT32) / loop.period).cast(INT32)
            if not loop.is_last:
                passed = minimum(passed, loop.trips - 1)
            trips.append(b.bind("trip", passed))
            if column.is_stored or number < len(column.loops):
                index = b.bind("index", index - trips[-1] * loop.period)
        return index, trips

    def stored(self, column: Column, name: Name, index: Expr) -> Reading:
        """At an index among the stored entries."""
        if not column.is_stored:
            assert column.entries[0] is not None
            return Reading(name.then("first").number(column.entries[0]))

        assert self.phase.table is not None
        (dtype, base, unit), start = column.coding, name.field(self.phase.starts[column])
        first = self.addresses.of_constant(
            self.phase.table, self.table_name, Pointer(dtype, True), start
        )
        entry = self.b.view(f"{name.stem}_column", first, [len(column.entries)])[index].cast(INT32)
        if column.has_padding:
            entry = self.b.bind("entry", entry)

        value = entry * (name.then("unit").number(unit) if unit > 1 else 1)
        value += name.then("base").number(base) if base else 0
        return Reading(
            value, entry.equals(column.coding.padding_mark) if column.has_padding else None
        )
