"""Values with an axis whose length is known only at run time, as that of selected boxes is.

Such a value is stored at its capacity, beside a count.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.scope import Item
from snugnet.importers.onnx.value import Value
from snugnet.ir.expr import const, minimum, select


@dataclass(frozen=True)
class Counted:
    axis: int
    count: Value
    """One int64. So many positions at the start of the axis are in use."""


@dataclass(frozen=True)
class CountedShape:
    """Some extents of a counted value. The constant holds the capacity where the count belongs."""

    is_count: NDArray[np.bool_]
    count: Value


class Counts:
    """The values of a model that depend on a count."""

    def __init__(self, net: Network) -> None:
        self._net = net
        self._limited: dict[tuple[Value, int], Value] = {}
        self.marks: dict[Value, Counted | CountedShape] = {}

    def marked(self, value: Value, mark: Counted | CountedShape) -> Value:
        """A value of its own, since a rule may give one of its inputs back."""
        self.marks[value := replace(value)] = mark
        return value

    def is_marked(self, item: Item | None) -> bool:
        return isinstance(item, Value) and item in self.marks

    def counted(self, item: Item | None) -> Counted | None:
        mark = self.marks.get(item) if isinstance(item, Value) else None
        return mark if isinstance(mark, Counted) else None

    def shape(self, item: Item | None) -> CountedShape | None:
        mark = self.marks.get(item) if isinstance(item, Value) else None
        return mark if isinstance(mark, CountedShape) else None

    def at_most(self, count: Value, limit: int) -> Value:
        """Values that are cut alike share their count, and so can meet again."""
        if (count, limit) not in self._limited:
            limited = self._net.formula("count", lambda n: minimum(n, limit), [count], count.dtype)
            self._limited[count, limit] = limited
        return self._limited[count, limit]

    def at_run_time(self, item: Item | None) -> Item | None:
        """Extents that are used as numbers must hold the count itself."""
        if not isinstance(item, Value) or (shape := self.shape(item)) is None:
            return item
        operands = [Value.constant(shape.is_count), self._net.reshaped(shape.count, ()), item]
        return self._net.formula("extents", select, operands, item.dtype)

    def as_output(self, item: Item | None) -> Item | None:
        """With zeros in the positions that are not in use."""
        if not isinstance(item, Value) or (counted := self.counted(item)) is None:
            return self.at_run_time(item)
        extent = item.shape[counted.axis]
        positions = np.arange(extent, dtype=np.min_scalar_type(extent))
        positions = positions.reshape(-1, *[1] * (item.rank - counted.axis - 1))
        return self._net.formula(
            "in_use",
            lambda x, at, count: select(at.cast(count.dtype) < count, x, const(0, x.dtype)),
            [item, Value.constant(positions), counted.count],
            item.dtype,
        )
