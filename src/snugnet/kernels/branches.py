"""A forest as nested branches, whose thresholds and weights are constants in the code.

A split then takes a third of the instructions that the tables take, and about twice the flash.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Function
from snugnet.ir.function import Native
from snugnet.ir.types import INT32
from snugnet.kernels.kernel import EXTRA_BYTES, FOR_SIZE, RowFrame, RowKernel, require
from snugnet.kernels.ranks import with_ranks, write_ranks
from snugnet.ops.trees.ensemble import TreeEnsemble, write_keys
from snugnet.ops.trees.forest import Forest, Tree, stored_leaves

_MOST_SPLITS = 26_000
"""This bounds the time that snugnet and the C compiler take."""
_SPLITS_PER_TOTAL, _MOST_OF_FUNCTION = 100, 1500
"""A function loads and stores each total, but its jumps and constants must stay within reach."""
_EXTRA_BYTES_PER_SPLIT = 9
"""Here every constant takes a whole word, and many jumps are long."""
_SPLITS_PER_UNROLLED_KEY = 50
"""With so many, the code for each feature's key is small beside the trees'."""
_MOST_LEVELS = 32
_CYCLES_PER_LEVEL, _CYCLES_PER_KEY = 6, 8


class TreeAssembly(NamedTuple):
    routine: Callable[[Forest, Sequence[Tree]], Native]
    """Gives a routine that takes the keys and the totals, and sets these to a group's sums."""
    search_step: Native
    """Gives `2 * node + (key >= bound)`. Ranks pay only with this, and with immediate bytes."""


def branches_kernel(node: Node, assembly: TreeAssembly | None = None) -> RowKernel | None:
    if not isinstance(ensemble := node.operator, TreeEnsemble):
        return None
    forest = ensemble.forest
    require(ensemble.unit is not None, "its leaves are not added as integers")
    require(forest.splits <= _MOST_SPLITS, "it has too many splits")
    require(all(map(_unfolds, forest.trees)), "a tree is too deep, or its splits share a child")

    natives = {}
    if assembly:
        forest = with_ranks(forest)
        groups = enumerate(forest.groups)
        natives = {n: [assembly.routine(forest, group)] for n, group in groups if group}
    else:
        # Compilers make no faster code of halfwords, so converting the features would not pay.
        forest = replace(forest, may_convert=False)
    is_unrolled = forest.splits >= _SPLITS_PER_UNROLLED_KEY * len(forest.slots)

    @cache
    def summing(number: int) -> Function:
        return _summing(forest, forest.groups[number], natives.get(number, ()))

    def write(frame: RowFrame) -> None:
        b = frame.builder
        with b.serial("row", frame.count) as row:
            line = b.view("line", frame.row_pointer(0, 0, row), node.inputs[0].row_shape)
            keys = write_keys(b, forest, line.__getitem__, is_unrolled=is_unrolled)
            if assembly and forest.ranked:
                write_ranks(b, forest, keys, assembly.search_step)
            totals = b.local("totals", INT32, [node.output.row_elements])
            for number in range(len(forest.groups)):
                b.call(summing(number), keys.data, totals.address([number * forest.width]))
            with b.serial("target", totals.count) as target:
                b.store(frame.output, (row, target), ensemble.score(totals[target]))

    levels = forest.levels + sum(len(each).bit_length() for each in forest.ranked.values())
    cycles = _CYCLES_PER_LEVEL * levels + _CYCLES_PER_KEY * forest.key_count
    return RowKernel("branches", write, lambda rows: cycles * rows)


def _splits(trees: Sequence[Tree]) -> int:
    return sum(len(tree.splits) for tree in trees)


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


def _parameters(b: Builder, forest: Forest) -> tuple[Buffer, Buffer]:
    keys = b.input("keys", forest.scale.dtype, [forest.key_count])
    return keys, b.output("totals", INT32, [forest.width])


def _summing(forest: Forest, group: Sequence[Tree], natives: Sequence[Native]) -> Function:
    b = Builder()
    with b.function("forest", linkage="private", natives=natives):
        keys, totals = _parameters(b, forest)
        with b.serial("target", totals.count) as target:
            b.store(totals, target, 0)
        for trees in _batches(group, forest.width):
            b.call(_adding(forest, trees), keys.data, totals.data)
    return b.result


def _adding(forest: Forest, trees: Sequence[Tree]) -> Function:
    """The function that adds these trees' leaves to the totals."""
    b = Builder()

    def descend(child: int) -> None:
        if child < 0:
            for total, weight in zip(running, leaves[~child], strict=True):
                if weight:
                    b.assign(total, total.value + weight)
            return

        slot, threshold = questions[child]
        with b.if_(keys[slot].cast(INT32) > threshold):
            with b.then():
                descend(tree.splits[child].high)
            with b.otherwise():
                descend(tree.splits[child].low)

    with b.function("trees", linkage="private"):
        b.attributes({FOR_SIZE: True, EXTRA_BYTES: _EXTRA_BYTES_PER_SPLIT * _splits(trees)})
        keys, totals = _parameters(b, forest)
        running = [b.variable("total", totals[target]) for target in range(forest.width)]
        for tree in trees:
            questions, leaves = forest.questions(tree), stored_leaves(tree, forest.unit).tolist()
            descend(len(tree.splits) - 1)
        for target, total in enumerate(running):
            b.store(totals, target, total.value)
    return b.result
