"""A forest packed into tables of the narrowest types, and the IR that reads them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, select
from snugnet.ir.types import INT32
from snugnet.ops.trees.forest import Forest, stored_leaves

Column = NDArray[Any]
AddWeight = Callable[[Operand, Expr], None]
"""Takes a target of the tree's group, and the leaf's weight for it."""

_MOST_UNROLLED = 4


def narrowest(integers: ArrayLike) -> Column:
    array = np.asarray(integers)
    ranges = (np.iinfo(name) for name in ("uint8", "int8", "uint16", "int16", "int32"))
    fitting = (each for each in ranges if each.min <= array.min() and array.max() <= each.max)
    return array.astype(next(fitting).dtype)


def entry(b: Builder, name: str, integers: Column, index: Expr) -> Expr:
    return b.constant(name, integers)[index].cast(INT32)


def for_each_target(b: Builder, count: int, step: Callable[[Operand], None]) -> None:
    """A few totals stay in registers, if constants index them."""
    if count <= _MOST_UNROLLED:
        for number in range(count):
            step(number)
    else:
        with b.serial("target", count) as target:
            step(target)


class _Records:
    """Columns of one length. If that is smaller, equal records are stored once, and numbered."""

    def __init__(self, *columns: Column) -> None:
        content = np.hstack([each.reshape(len(each), -1).view(np.uint8) for each in columns])
        records = content.view(f"V{content.shape[1]}").ravel()
        _, firsts, numbers = np.unique(records, return_index=True, return_inverse=True)
        self.numbers: Column | None = narrowest(numbers)
        self.columns = [column[firsts] for column in columns]
        if self.numbers.nbytes + records[firsts].nbytes >= records.nbytes:
            self.numbers, self.columns = None, list(columns)

    def place(self, b: Builder, record: Expr) -> Expr:
        """Where a record lies in the columns."""
        if self.numbers is None:
            return record
        return b.bind("place", entry(b, "places", self.numbers, record))


class SplitTables:
    def __init__(self, forest: Forest) -> None:
        splits = [split for tree in forest.trees for split in tree.splits]
        numbers = np.array([[at] for tree in forest.trees for at in range(len(tree.splits))])
        self._ends = narrowest(np.cumsum([len(tree.splits) for tree in forest.trees]))

        # A child is a leaf of its tree or, if it is negative, the distance back to a split.
        children = np.array([(split.low, split.high) for split in splits])
        sides = narrowest(np.where(children < 0, ~children, children - numbers)).T
        self._lows, self._highs = (side.copy() for side in sides)

        slots, thresholds = np.concatenate([forest.questions(tree) for tree in forest.trees]).T
        self._questions = _Records(narrowest(thresholds), narrowest(slots))

    def descend(self, b: Builder, keys: Buffer, tree: Expr) -> Expr:
        """The leaf at which a tree ends. Each step goes back from the last, so it does end."""
        lows, highs = b.constant("lows", self._lows), b.constant("highs", self._highs)
        thresholds, slots = self._questions.columns

        split, child = (
            b.variable("split", entry(b, "ends", self._ends, tree)),
            b.variable("child", -1),
        )
        with b.while_(child.value < 0):
            b.assign(split, split.value + child.value)
            place = self._questions.place(b, split.value)
            threshold = b.bind("threshold", entry(b, "thresholds", thresholds, place))
            key = keys[entry(b, "slots", slots, place)].cast(INT32)
            b.assign(child, select(key > threshold, highs[split.value], lows[split.value]))
        return child.value


class LeafTables:
    """With many targets, a leaf lists only its weights that are not zero."""

    def __init__(self, forest: Forest, unit: float | None) -> None:
        weights = np.concatenate([stored_leaves(tree, unit) for tree in forest.trees])
        self._firsts = narrowest(np.cumsum([0, *(len(tree.leaves) for tree in forest.trees[:-1])]))
        self._leaves = _Records(weights if unit is None else narrowest(weights))
        (self._weights,) = self._leaves.columns

        is_listed = self._weights != 0
        is_listed[:, 0] |= ~is_listed.any(axis=1)
        self._is_sparse = unit is not None and forest.width > _MOST_UNROLLED
        self._is_sparse &= is_listed.mean() < 0.5
        if self._is_sparse:
            ends = np.cumsum(is_listed.sum(axis=1))
            numbers = slice(None) if self._leaves.numbers is None else self._leaves.numbers
            self._starts = narrowest(np.append(0, ends[:-1])[numbers])

            # The last target of a leaf is complemented.
            targets = is_listed.nonzero()[1]
            targets[ends - 1] = ~targets[ends - 1]
            self._targets, self._weights = narrowest(targets), self._weights[is_listed]

    def add(self, b: Builder, tree: Expr, leaf: Expr, add: AddWeight) -> None:
        number = b.bind("leaf", entry(b, "first_leaves", self._firsts, tree) + leaf)
        weights = b.constant("weights", self._weights)
        if not self._is_sparse:
            place = self._leaves.place(b, number)
            for_each_target(b, self._weights.shape[1], lambda k: add(k, weights[place, k]))
            return

        targets = b.constant("targets", self._targets)
        at = b.variable("at", entry(b, "starts", self._starts, number))
        with b.while_(targets[at.value] >= 0):
            add(targets[at.value].cast(INT32), weights[at.value])
            b.assign(at, at.value + 1)
        add(~targets[at.value].cast(INT32), weights[at.value])
