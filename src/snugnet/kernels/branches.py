"""A forest as nested branches, whose thresholds and weights are constants in the code.

A split then takes a third of the instructions that it takes in the tables, and twice the flash.
"""

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const
from snugnet.ir.types import FLOAT32
from snugnet.kernels.kernel import RowFrame, RowKernel, require
from snugnet.ops.trees.ensemble import TreeEnsemble
from snugnet.ops.trees.forest import Tree, stored_leaves

_MOST_SPLITS = 12_000
"""This bounds the time that snugnet and the C compiler take."""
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
        b = frame.builder
        with b.serial("row", frame.count) as row:
            line = b.view("line", frame.row_pointer(0, 0, row), node.inputs[0].row_shape, FLOAT32)
            stored = ensemble.write_keys(b, line.__getitem__)
            keys = {key: stored[slot] for key, slot in forest.slots.items()}
            for number, group in enumerate(forest.groups):
                totals = [b.variable("total", ensemble.initial) for _ in range(forest.width)]
                for tree in group:
                    _write_tree(b, tree, stored_leaves(tree, unit).tolist(), keys, totals)
                for target, total in enumerate(totals, number * forest.width):
                    b.store(frame.output, (row, target), ensemble.score(total.value))

    levels = sum(np.log2(len(tree.splits) + 1) for tree in forest.trees)
    cycles = _CYCLES_PER_LEVEL * levels + _CYCLES_PER_KEY * len(forest.slots)
    return RowKernel("branches", write, lambda rows: cycles * rows)


def _unfolds(tree: Tree) -> bool:
    levels = {0: 1}
    for number, split in enumerate(tree.splits):
        for child in (split.low, split.high):
            if child in levels:
                return False
            if child >= 0:
                levels[child] = levels[number] + 1
    return max(levels.values()) <= _MOST_LEVELS


def _write_tree(
    b: Builder,
    tree: Tree,
    leaves: list[list[int]],
    keys: dict[tuple[int, bool], Expr],
    totals: list[Buffer],
) -> None:
    def write(child: int) -> None:
        if child < 0:
            for total, weight in zip(totals, leaves[~child], strict=True):
                if weight:
                    b.assign(total, total.value + const(weight))
            return

        split = tree.splits[child]
        with b.if_(keys[split.feature, split.is_nan_high] > split.threshold):
            with b.then():
                write(split.high)
            with b.otherwise():
                write(split.low)

    write(0)
