"""Read the columns of a phase's table."""

from typing import NamedTuple

from snugnet.codegen.addresses import Addresses
from snugnet.codegen.names import Name
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, as_expr, maximum, minimum, select
from snugnet.ir.types import INT32, UINT8, UINT32, DType, Pointer
from snugnet.schedule.columns import Column
from snugnet.schedule.step_table import Phase


class Reading(NamedTuple):
    value: Expr
    is_padding: Expr | None = None

    def bound(self, b: Builder, name: Name) -> "Reading":
        return self._replace(value=b.bind(name.stem, self.value))

    @property
    def marked(self) -> Expr:
        """An offset that is negative for padding."""
        return self.value if self.is_padding is None else select(self.is_padding, -1, self.value)


class ColumnReader:
    """It points at the table where it is made, and serves for the rest of that scope."""

    def __init__(self, b: Builder, phase: Phase, addresses: Addresses, table_name: Name) -> None:
        self.b, self._starts = b, phase.starts
        self._views: dict[DType, Buffer] = {}
        for dtype in dict.fromkeys(column.coding.dtype for column in phase.starts):
            assert phase.table is not None
            first = addresses.of_constant(phase.table, table_name, Pointer(dtype, True))
            name = "step_table" if dtype == UINT8 else f"step_table_{dtype}"
            self._views[dtype] = b.view(name, first, [phase.table.data.nbytes // dtype.bytes])

    def read(self, column: Column, name: Name, index: Operand) -> Reading:
        index, trips = self.unwound(column, name, index)
        rise = sum(trip * loop.stride for trip, loop in zip(trips, column.loops, strict=True))
        value, is_padding = self.stored(column, name, index)
        return Reading(value + rise, is_padding)

    def unwound(self, column: Column, name: Name, index: Operand) -> tuple[Expr, list[Expr]]:
        """The index among the stored entries, and which trip of each loop it lies in."""
        index, trips = as_expr(index), []
        for loop in column.loops:
            passed = maximum(index - loop.start, 0) if loop.start else index
            if loop.period > 1:
                passed = (passed.cast(UINT32) / loop.period).cast(INT32)
            if not loop.is_last:
                passed = minimum(passed, loop.trips - 1)
            trips.append(self.b.bind(f"{name.stem}_trip", passed))
            index -= trips[-1] * loop.period
        return index, trips

    def stored(self, column: Column, name: Name, index: Expr) -> Reading:
        """At an index among the stored entries."""
        if not column.is_stored:
            (first,) = column.entries
            assert first is not None
            return Reading(name.then("first").number(first) if first else as_expr(0))

        dtype, base, unit = column.coding
        start = name.then("column").number(self._starts[column] // dtype.bytes)
        entry = self._views[dtype][start + index].cast(INT32)
        if column.has_padding:
            entry = self.b.bind(f"{name.stem}_entry", entry)

        value = entry * (name.then("unit").number(unit) if unit > 1 else 1)
        value += name.then("base").number(base) if base else 0
        return Reading(
            value, entry.equals(column.coding.padding_mark) if column.has_padding else None
        )
