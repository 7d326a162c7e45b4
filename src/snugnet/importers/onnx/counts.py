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
    """A constant that stands for `base + slope * count`. It holds what that is at the capacity."""

    base: NDArray[np.int64]
    slope: NDArray[np.int64]
    count: Value

    @property
    def is_count(self) -> NDArray[np.bool_]:
        return np.asarray((self.base == 0) & (self.slope == 1))


class Counts:
    """The values of a model that depend on a count."""

    def __init__(self, net: Network) -> None:
        self._net = net
        self._limited: dict[tuple[Value, int], Value] = {}
        self._capacities: dict[Value, int] = {}
        self.marks: dict[Value, Counted | CountedShape] = {}
        self.of_masks: dict[Value, tuple[Value, Value]] = {}
        """True positions and their count. Exporters ask anew for each tensor that they filter."""

    def marked(self, value: Value, mark: Counted | CountedShape) -> Value:
        """A value of its own, since a rule may give one of its inputs back."""
        self.marks[value := replace(value)] = mark
        if isinstance(mark, Counted):
            self._capacities[mark.count] = value.shape[mark.axis]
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
        if limit >= self._capacities[count]:
            return count
        if (count, limit) not in self._limited:
            limited = self._net.formula("count", lambda n: minimum(n, limit), [count], count.dtype)
            self._limited[count, limit], self._capacities[limited] = limited, limit
        return self._limited[count, limit]

    def is_within(self, count: Value, other: Value) -> bool:
        return count is other or count is self._limited.get((other, self._capacities[count]))

    def at_run_time(self, item: Item | None) -> Item | None:
        """Extents that are used as numbers must hold the count itself."""
        if not isinstance(item, Value) or (shape := self.shape(item)) is None:
            return item
        line = map(Value.constant, (shape.base, shape.slope))
        operands = [*line, self._net.reshaped(shape.count, ())]
        return self._net.formula("extents", lambda a, b, n: a + b * n, operands, item.dtype)

    def as_output(self, item: Item | None) -> Item | None:
        if isinstance(item, Value) and self.counted(item):
            return self.filled(item)
        return self.at_run_time(item)

    def filled(self, item: Value, fill: float = 0) -> Value:
        """A plain value, with `fill` in the positions that are not in use."""
        if (counted := self.counted(item)) is None:
            return item
        extent = item.shape[counted.axis]
        positions = np.arange(extent, dtype=np.min_scalar_type(extent))
        positions = positions.reshape(-1, *[1] * (item.rank - counted.axis - 1))
        return self._net.formula(
            "in_use",
            lambda x, at, count: select(at.cast(count.dtype) < count, x, const(fill, x.dtype)),
            [item, Value.constant(positions), counted.count],
            item.dtype,
        )
