"""Read the trees of either form of ensemble, and turn each kind of node into ordered splits."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.refusals import DamageError, MalformedError, NotSupportedError
from snugnet.ops.trees.forest import Forest, Tree, TreeSplit
from snugnet.ops.trees.keys import INFINITY, keys_of
from snugnet.support import limits
from snugnet.support.text import brief

_MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")]
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER = range(len(_MODES))
_FEWER = "Train fewer or shallower trees"

Attributes = Mapping[str, Any]


@dataclass(frozen=True)
class FileTrees:
    """A root or a child is the position of a node, or the complement of a leaf's position."""

    roots: Mapping[int, int]
    """By the number that the file gives the tree."""
    ids: Sequence[int]
    """The number that the file gives each node."""
    modes: Sequence[int]
    features: Sequence[int]
    values: NDArray[np.float64]
    takes_nan: Sequence[int]
    if_true: Sequence[int]
    if_false: Sequence[int]
    leaves: NDArray[np.int64]
    """With `targets` and `weights`: what each leaf adds to each target."""
    targets: NDArray[np.int64]
    weights: NDArray[np.float64]
    members: Mapping[int, NDArray[np.float64]] = field(default_factory=dict)

    @cached_property
    def keys(self) -> list[int]:
        return keys_of(self.values)


def reals(attributes: Attributes, name: str) -> NDArray[np.float64]:
    """A list of floats, or the tensor that may stand in its place."""
    return np.ravel(attributes.get(f"{name}_as_tensor", attributes.get(name, []))).astype(float)


def read_old_form(attributes: Attributes, prefix: str) -> FileTrees:
    """Leaves are nodes here, and a child is named by its number within the tree."""
    names = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    trees, ids, modes, features, values, *children, takes_nan = _node_lists(attributes, *names)
    if strays := set(modes) - {*_MODES[:_MEMBER], "LEAF"}:
        raise MalformedError(f"a node cannot have the mode {brief(min(strays))}")

    places: dict[tuple[int, int], int] = {}
    roots: dict[int, int] = {}
    for at, key in enumerate(zip(trees, ids, strict=True)):
        if key in places:
            raise DamageError(f"tree {key[0]} has node {key[1]} twice")
        places[key] = ~at if modes[at] == "LEAF" else at
        roots.setdefault(key[0], places[key])

    def place(tree: int, node: int) -> int:
        if (tree, node) not in places:
            raise DamageError(f"tree {tree} refers to node {node}, which it does not have")
        return places[tree, node]

    if_true, if_false = (
        [
            0 if mode == "LEAF" else place(t, n)
            for t, n, mode in zip(trees, side, modes, strict=True)
        ]
        for side in children
    )
    entries = (f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights"))
    *owners, targets, weights = _lists(attributes, *entries)
    leaves = ~np.array(list(map(place, *owners)), np.int64)
    is_leaf = leaves >= 0  # Old exporters also give weights to inner nodes.

    numbers = {name: number for number, name in enumerate(_MODES)}
    return FileTrees(
        *(roots, ids, [numbers.get(mode, 0) for mode in modes], features, values, takes_nan),
        *(if_true, if_false, leaves[is_leaf], np.array(targets, np.int64)[is_leaf]),
        weights[is_leaf],
    )


def read_new_form(attributes: Attributes) -> FileTrees:
    names = ("modes", "featureids", "splits", "truenodeids", "trueleafs")
    attributes = {**attributes, "nodes_modes": reals(attributes, "nodes_modes")}
    lists = _node_lists(attributes, *names, "falsenodeids", "falseleafs")
    modes, features, values, *sides, takes_nan = lists
    targets, weights = _lists(attributes, "leaf_targetids", "leaf_weights")
    if strays := set(modes.tolist()) - set(range(len(_MODES))):
        raise MalformedError(f"a node cannot have the mode {min(strays):g}")

    def place(owner: str, number: int, is_leaf: int = 0) -> int:
        if not 0 <= number < len(targets if is_leaf else modes):
            kind = "leaf" if is_leaf else "node"
            raise DamageError(f"{owner} refers to {kind} {number}, which the trees do not have")
        return ~number if is_leaf else number

    roots = {n: place(f"tree {n}", at) for n, at in enumerate(attributes.get("tree_roots", []))}
    if_true, if_false = (
        [place(f"node {at}", *child) for at, child in enumerate(zip(*side, strict=True))]
        for side in (sides[:2], sides[2:])
    )

    # A NaN ends each set.
    listed, askers = reals(attributes, "membership_values"), np.flatnonzero(modes == _MEMBER)
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)
    if len(sets) - (not sets[-1].size) != len(askers):
        raise DamageError(f"its membership_values are not the sets of {len(askers):,} nodes")
    return FileTrees(
        *(roots, range(len(modes)), modes.astype(np.int64).tolist(), features, values, takes_nan),
        *(if_true, if_false, np.arange(len(targets)), np.array(targets, np.int64), weights),
        dict(zip(askers.tolist(), sets, strict=False)),
    )


def _node_lists(attributes: Attributes, *names: str) -> list[Any]:
    """The named lists, and then whether each node takes a NaN as true."""
    lists = _lists(attributes, *(f"nodes_{name}" for name in names))
    limits.TREE_NODES.check(count := len(lists[0]), "its trees have", _FEWER)
    return [*lists, [*attributes.get("nodes_missing_value_tracks_true", []), *[0] * count]]


def _lists(attributes: Attributes, *names: str) -> list[Any]:
    """Attributes of one length. Real numbers become arrays of doubles."""
    lists: list[Any] = []
    for name in names:
        is_real = name.endswith(("values", "weights", "splits"))
        lists.append(reals(attributes, name) if is_real else attributes.get(name, []))
        if len(lists[-1]) != len(lists[0]):
            counts = f"{len(lists[0]):,} {names[0]}, but {len(lists[-1]):,} {name}"
            raise DamageError(f"its trees have {counts}")
    return lists


def forest_of(
    file: FileTrees, features: int, targets: int, merge: np.ufunc, neutral: float
) -> Forest:
    """`merge` combines the weights that one leaf has for one target."""
    if not file.roots or targets < 1:
        raise MalformedError(f"it has no {'targets' if file.roots else 'trees'}")
    limits.TREES.check(len(file.roots), "it has", _FEWER)
    limits.TREE_TARGETS.check(targets, "it has")
    if (strays := file.targets[(file.targets < 0) | (file.targets >= targets)]).size:
        raise DamageError(f"a leaf refers to target {strays[0]}, but there are {targets:,}")
    _require_floats(np.concatenate([file.values, *file.members.values()]))

    shapes, splits = [], 0
    for number, root in file.roots.items():
        shapes.append(_ordered_tree(file, number, root, features))
        limits.TREE_NODES.check(
            splits := splits + len(shapes[-1][0]), "its trees unfold to", _FEWER
        )

    # A boosted tree scores one target, so it stores no weights for the others.
    count = 1 + max(file.leaves.max(initial=0), *(max(leaves) for _, leaves in shapes))
    first, last = np.full(count, targets), np.full(count, 0)
    np.minimum.at(first, file.leaves, file.targets)
    np.maximum.at(last, file.leaves, file.targets)
    is_apart = all(first[leaves].min() >= last[leaves].max() for _, leaves in shapes)
    width = 1 if is_apart else targets
    most = max(count, sum(len(leaves) for _, leaves in shapes))
    limits.LEAF_WEIGHTS.check(most * width, "its trees take", _FEWER)

    weights = np.full((count, width), neutral, np.float32)
    merge.at(weights, (file.leaves, file.targets % width), file.weights.astype(np.float32))
    groups: list[list[Tree]] = [[] for _ in range(targets // width)]
    for ordered, leaves in shapes:
        groups[last[leaves].max() // width].append(_with_distinct_leaves(ordered, weights[leaves]))
    return Forest(groups)


def _require_floats(thresholds: NDArray[np.float64]) -> None:
    """Features are float32. One that equals a finer threshold would be rounded to a side of it."""
    finer = thresholds[(thresholds.astype(np.float32) != thresholds) & ~np.isnan(thresholds)]
    if finer.size:
        raise NotSupportedError(
            f"its threshold {finer[0]} needs a double, but features are float32 and could round "
            "across it. Export the model with float32 as its input"
        )


def _ordered_tree(
    file: FileTrees, tree: int, root: int, features: int
) -> tuple[list[TreeSplit], list[int]]:
    """The splits with each after its children, and the file's leaves that these number."""
    splits: list[TreeSplit] = []
    leaves: dict[int, int] = {}
    written: dict[int, int] = {}

    def child(place: int) -> int:
        return written[place] if place >= 0 else ~leaves.setdefault(~place, len(leaves))

    def add(split: TreeSplit) -> int:
        splits.append(split)
        return len(splits) - 1

    for at in _children_first(file, tree, root):
        if not 0 <= (feature := file.features[at]) < features:
            raise DamageError(
                f"node {file.ids[at]} of tree {tree} reads feature {feature}, "
                f"but the input has {features:,}"
            )
        written[at] = _add_node(file, at, child(file.if_true[at]), child(file.if_false[at]), add)
    return splits or [TreeSplit(0, True, 0, child(root), child(root))], list(leaves)


def _children_first(file: FileTrees, tree: int, root: int) -> Iterator[int]:
    is_done: dict[int, bool] = {}
    waiting = [(root, False)]
    while waiting:
        at, is_leaving = waiting.pop()
        if is_leaving:
            is_done[at] = True
            yield at
        elif at >= 0 and at not in is_done:
            is_done[at] = False
            waiting += [(at, True), (file.if_true[at], False), (file.if_false[at], False)]
        elif at >= 0 and not is_done[at]:
            raise DamageError(f"tree {tree} has a cycle through node {file.ids[at]}")


def _add_node(
    file: FileTrees, at: int, if_true: int, if_false: int, add: Callable[[TreeSplit], int]
) -> int:
    mode, feature, takes_nan = file.modes[at], file.features[at], bool(file.takes_nan[at])
    if mode <= _GT:
        is_true_high = mode in (_GTE, _GT)
        threshold = file.keys[at] - (mode in (_LT, _GTE))
        if math.isnan(file.values[at]):
            threshold = INFINITY if is_true_high else -INFINITY - 1  # Nothing compares with a NaN.
        low, high = (if_false, if_true) if is_true_high else (if_true, if_false)
        return add(TreeSplit(feature, takes_nan == is_true_high, threshold, low, high))

    # The answer changes at each bound. A NaN lies above infinity, and is unequal to everything.
    values = file.members.get(at, file.values[at : at + 1])
    bounds = {INFINITY} if takes_nan and mode != _NEQ else set()
    for key in set(keys_of(values[~np.isnan(values)])):
        bounds ^= {key - 1, key}
    answers = (if_true, if_false) if mode == _NEQ else (if_false, if_true)
    ordered = sorted(bounds)

    def search(first: int, last: int) -> int:
        if first == last:
            return answers[first % 2]
        middle = (first + last) // 2
        low, high = search(first, middle), search(middle + 1, last)
        return add(TreeSplit(feature, True, ordered[middle], low, high))

    return (
        search(0, len(ordered)) if ordered else add(TreeSplit(feature, True, 0, *answers[:1] * 2))
    )


def _with_distinct_leaves(ordered: Sequence[TreeSplit], weights: NDArray[np.float32]) -> Tree:
    numbers: dict[bytes, int] = {}
    leaves = [numbers.setdefault(row.tobytes(), len(numbers)) for row in weights]

    def child(number: int) -> int:
        return number if number >= 0 else ~leaves[~number]

    splits = [TreeSplit(*split[:3], child(split.low), child(split.high)) for split in ordered]
    return Tree(splits, np.frombuffer(b"".join(numbers), np.float32).reshape(len(numbers), -1))
