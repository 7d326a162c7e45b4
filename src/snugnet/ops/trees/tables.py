"""A forest packed into tables of the narrowest types."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT32
from snugnet.ops.trees.forest import Forest, stored_leaves

Column = NDArray[Any]


def narrowest(integers: ArrayLike) -> Column:
    array = np.asarray(integers)
    ranges = map(np.iinfo, ("uint8", "int8", "uint16", "int16", "int32"))
    return array.astype(
        next(r.dtype for r in ranges if r.min <= array.min() <= array.max() <= r.max)
    )


@dataclass(frozen=True, eq=False)
class Records:
    """Columns of one length. If that is smaller, equal records are stored once, and numbered."""

    columns: dict[str, Column]
    numbers: Column | None

    @staticmethod
    def of(**columns: Column) -> "Records":
        content = np.hstack([c.reshape(len(c), -1).view(np.uint8) for c in columns.values()])
        records = content.view(f"V{content.shape[1]}").ravel()
        _, firsts, numbers = np.unique(records, return_index=True, return_inverse=True)
        if (numbers := narrowest(numbers)).nbytes + records[firsts].nbytes >= records.nbytes:
            return Records(columns, None)
        return Records({name: column[firsts] for name, column in columns.items()}, numbers)

    def place(self, b: Builder, record: Expr) -> Expr:
        """Where a record lies in the columns."""
        if self.numbers is None:
            return record
        return b.bind("place", b.constant("numbers", self.numbers)[record].cast(INT32))


@dataclass(frozen=True, eq=False)
class ForestTables:
    ends: Column
    """The trees before each group, and then all of them."""
    roots: Column
    first_leaves: Column
    questions: Records
    """Each split's `slots` and `thresholds`."""
    lows: Column
    highs: Column
    """Each split's children: a leaf of its tree or, if negative, the distance back to a split."""
    leaves: Records
    """Each leaf's `weights`."""

    @staticmethod
    def of(forest: Forest, unit: float | None) -> "ForestTables":
        trees = forest.trees
        splits = [(at, split) for tree in trees for at, split in enumerate(tree.splits)]
        children = np.array([(split.low, split.high) for _, split in splits])
        places = np.array([[at] for at, _ in splits])
        lows, highs = narrowest(np.where(children < 0, ~children, children - places)).T
        weights = np.concatenate([stored_leaves(tree, unit) for tree in trees])

        return ForestTables(
            ends=narrowest(np.cumsum([0, *map(len, forest.groups)])),
            roots=narrowest(np.cumsum([len(tree.splits) for tree in trees]) - 1),
            first_leaves=narrowest(np.cumsum([0, *(len(tree.leaves) for tree in trees[:-1])])),
            questions=Records.of(
                slots=narrowest([forest.slots[s.feature, s.is_nan_high] for _, s in splits]),
                thresholds=np.array([split.threshold for _, split in splits], np.int32),
            ),
            lows=lows.copy(),
            highs=highs.copy(),
            leaves=Records.of(weights=weights if unit is None else narrowest(weights)),
        )
