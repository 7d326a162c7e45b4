"""Trees whose only question is whether a feature's key exceeds a threshold."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.ops.trees.keys import KeyScale, scale_for

RANKS_PER_PAGE = 256
"""Ranks are compared with a byte, so a key has a copy for each page, less the pages before."""
_MOST_ERROR = 1e-5
"""Of a sum in integers, relative to the least sum that has a term from each tree."""
_WHOLE_SHARE = 0xFF00
"""A 16-bit share's steps. Halves to sixths of it are exact, and Thumb-2 adds it as an immediate."""
_FEWEST_SHARES = 32
"""With fewer trees, the rounding of each 16-bit share would show in a rare class."""


class TreeSplit(NamedTuple):
    """A child is the number of an earlier split, or the complement of the number of a leaf."""

    feature: int
    is_nan_high: bool
    threshold: int
    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Tree:
    splits: Sequence[TreeSplit]
    """The root comes last. Several splits may have the same child."""
    leaves: NDArray[np.float32]
    """A row for each leaf, with a weight for each target of the tree's group."""


@dataclass(frozen=True, eq=False)
class Forest:
    groups: Sequence[Sequence[Tree]]
    """One group that scores all targets, or else a group for each target."""
    gives_shares: bool = False
    """The sums are probabilities, so only their absolute error matters."""
    may_convert: bool = True
    """Whether keys may be fixed-point numbers. Those are shorter, but take longer to work out."""
    ranked: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """By slot, the rising thresholds of each key that is replaced by the number that it exceeds."""

    @cached_property
    def trees(self) -> list[Tree]:
        return [tree for group in self.groups for tree in group]

    @property
    def width(self) -> int:
        return int(self.trees[0].leaves.shape[1])

    @cached_property
    def splits(self) -> int:
        return sum(len(tree.splits) for tree in self.trees)

    @cached_property
    def levels(self) -> float:
        """About how many splits a sample meets."""
        return float(sum(np.log2(len(tree.splits) + 1) for tree in self.trees))

    @cached_property
    def features(self) -> list[int]:
        """Those that some split reads."""
        return sorted({split.feature for tree in self.trees for split in tree.splits})

    @cached_property
    def nan_sides(self) -> list[bool]:
        return sorted({split.is_nan_high for tree in self.trees for split in tree.splits})

    @cached_property
    def slots(self) -> dict[tuple[int, bool], int]:
        """Where each feature's key lies among a row's keys, by the side that it sends a NaN."""
        keys = ((feature, side) for feature in self.features for side in self.nan_sides)
        return {key: slot for slot, key in enumerate(keys)}

    @cached_property
    def pages(self) -> dict[int, list[int]]:
        """The slots of each ranked key: its own, and then some after all the features'."""
        further = count(len(self.slots))
        return {
            slot: [slot, *islice(further, (len(thresholds) - 1) // RANKS_PER_PAGE)]
            for slot, thresholds in self.ranked.items()
        }

    @property
    def key_count(self) -> int:
        return len(self.slots) + sum(len(pages) - 1 for pages in self.pages.values())

    @cached_property
    def scale(self) -> KeyScale:
        thresholds = [split.threshold for tree in self.trees for split in tree.splits]
        return scale_for(np.array(thresholds, np.int64), may_convert=self.may_convert)

    def questions(self, tree: Tree) -> list[tuple[int, int]]:
        """For each split, the slot of its key, and the threshold on the forest's scale."""
        slots = [self.slots[split.feature, split.is_nan_high] for split in tree.splits]
        thresholds = self.scale.thresholds([split.threshold for split in tree.splits])
        return list(map(self._by_rank, slots, thresholds.tolist()))

    def _by_rank(self, slot: int, threshold: int) -> tuple[int, int]:
        if slot not in self.ranked:
            return slot, threshold
        page, rank = divmod(bisect_left(self.ranked[slot], threshold), RANKS_PER_PAGE)
        return self.pages[slot][page], rank

    @cached_property
    def unit(self) -> float | None:
        """The weight of one step, if the leaves may be added as integers."""
        sizes = [np.abs(tree.leaves).astype(float) for tree in self.trees]
        largest = max(size.max() for size in sizes)
        if len(sizes) == len(self.groups) or not all(np.isfinite(size).all() for size in sizes):
            return None
        if not 1e-20 < largest < 1e20:
            return None
        if self.gives_shares and len(sizes) >= _FEWEST_SHARES:
            return float(largest / _WHOLE_SHARE)

        # The largest weight is a power of two in steps, so that equal votes are counted exactly.
        reach = max(sum(np.abs(t.leaves).max() for t in group) for group in self.groups) / largest
        unit = float(largest / 2 ** np.floor(np.log2(0.99 * 2**31 / reach)))
        is_fine = all(
            np.sqrt(len(group)) * unit / 2 <= _MOST_ERROR * _least_sum(group)
            for group in filter(None, self.groups)
        )
        return unit if is_fine else None


def stored_leaves(tree: Tree, unit: float | None) -> NDArray[Any]:
    if unit is None:
        return tree.leaves
    return np.asarray(np.rint(tree.leaves.astype(float) / unit), np.int32)


def _least_sum(trees: Sequence[Tree]) -> float:
    weights = (np.abs(tree.leaves[tree.leaves != 0]) for tree in trees)
    return sum(float(each.min()) for each in weights if each.size)
