"""A forest as nested branches, whose thresholds and weights are constants in the code.

A split then takes a third of the instructions that the tables take, and over twice the flash.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Function
from snugnet.ir.types import INT32
from snugnet.kernels.kernel import EXTRA_BYTES, FOR_SIZE, RowFrame, RowKernel, require
from snugnet.ops.trees.ensemble import TreeEnsemble
from snugnet.ops.trees.forest import Forest, Tree, stored_leaves

_MOST_SPLITS = 26_000
"""This bounds the time that snugnet and the C compiler take."""
_SPLITS_PER_TOTAL, _MOST_OF_FUNCTION = 100, 1500
"""A function loads and stores each total, but its jumps and constants must stay within reach."""
_EXTRA_BYTES_PER_SPLIT = 9
"""Here every constant takes a whole word, and many jumps are long."""
_MOST_LEVELS = 32
_CYCLES_PER_LEVEL, _CYCLES_PER_KEY = 6, 8


def branches_kernel(node: Node) -> RowKernel | None:
    if not isinstance(ensemble := node.operator, TreeEnsemble):
        return None
    forest, unit = ensemble.forest, ensemble.unit
    require(unit is not None, "its leaves are not added as integers")
    require(sum(len(t.splits) for t in forest.trees) <= _MOST_SPLITS, "it has too many splits")
    require(all(map(_unfolds, forest.trees)), "a tree is too deep, or its splits share a child")

    def write(frame: RowFrame) -> None:
        b, width = frame.builder, forest.width
        with b.serial("row", frame.count) as row:
            line = b.view("line", frame.row_pointer(0, 0, row), node.inputs[0].row_shape)
            keys = ensemble.write_keys(b, line.__getitem__)
            totals = b.local("totals", INT32, [node.output.row_elements])
            with b.serial("target", totals.count) as target:
                b.store(totals, target, 0)
            for number, group in enumerate(forest.groups):
                for trees in _batches(group, width):
                    b.call(_adding(forest, trees), keys.data, totals.address([number * width]))
            with b.serial("target", totals.count) as target:
                b.store(frame.output, (row, target), ensemble.score(totals[target]))

    levels = sum(np.log2(len(tree.splits) + 1) for tree in forest.trees)
    cycles = _CYCLES_PER_LEVEL * levels + _CYCLES_PER_KEY * len(forest.slots)
    return RowKernel("branches", write, lambda rows: cycles * rows)


def _unfolds(tree: Tree) -> bool:
    children = [child for split in tree.splits for child in (split.low, split.high) if child >= 0]
    levels: list[int] = []
    for split in tree.splits:
        levels.append(1 + max(levels[child] if child >= 0 else 0 for child in split[-2:]))
    return len(set(children)) == len(children) and levels[-1] <= _MOST_LEVELS


def _batches(trees: Sequence[Tree], width: int) -> list[list[Tree]]:
    before = accumulate((len(tree.splits) for tree in trees), initial=0)
    most = min(_SPLITS_PER_TOTAL * (width + 3), _MOST_OF_FUNCTION)
    batches = defaultdict(list)
    for tree, splits in zip(trees, before, strict=False):
        batches[splits // most].append(tree)
    return list(batches.values())


def _adding(forest: Forest, trees: Sequence[Tree]) -> Function:
    """The function that adds these trees' leaves to the totals."""
    b = Builder()

    def descend(tree: Tree, leaves: list[list[int]], child: int) -> None:
        if child < 0:
            for total, weight in zip(running, leaves[~child], strict=True):
                if weight:
                    b.assign(total, total.value + weight)
            return

        split = tree.splits[child]
        key = keys[forest.slots[split.feature, split.is_nan_high]]
        with b.if_(key > forest.scale.threshold(split.threshold)):
            with b.then():
                descend(tree, leaves, split.high)
            with b.otherwise():
                descend(tree, leaves, split.low)

    with b.function("trees", linkage="private"):
        splits = sum(len(tree.splits) for tree in trees)
        b.attributes({FOR_SIZE: True, EXTRA_BYTES: _EXTRA_BYTES_PER_SPLIT * splits})
        keys = b.input("keys", INT32, [len(forest.slots)])
        totals = b.output("totals", INT32, [forest.width])
        running = [b.variable("total", totals[target]) for target in range(forest.width)]
        for tree in trees:
            descend(tree, stored_leaves(tree, forest.unit).tolist(), len(tree.splits) - 1)
        for target, total in enumerate(running):
            b.store(totals, target, total.value)
    return b.result
