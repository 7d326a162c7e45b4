"""Whole keys replaced by their ranks among their thresholds, so that a split compares with a byte.

Each threshold is then stored once, in the table of a binary search. That table is in a heap's
order, where a step from node `i` goes to `2 * i` or `2 * i + 1`.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from snugnet.ir import Buffer, Builder, Expr, Function
from snugnet.ir.function import Native
from snugnet.ir.types import INT32, UINT32
from snugnet.ops.trees.forest import RANKS_PER_PAGE, Forest

_SIGN = 1 << 31
"""Added to a key, it gives an unsigned number in the same order."""
_SPLIT_BYTES, _SPLIT_INSTRUCTIONS = 14, 4
"""With a literal threshold, and a share of the leaves."""
_LITERAL_BYTES = 5
"""A literal and its load take six, but with pages fewer keys stay in registers."""


def with_ranks(forest: Forest) -> Forest:
    """Rank the keys for which that saves a greater part of the flash than it adds of the time."""
    uses: dict[int, Counter[int]] = defaultdict(Counter)
    for tree in forest.trees if forest.scale.dtype == INT32 else ():
        for slot, threshold in forest.questions(tree):
            uses[slot][threshold] += 1

    def pays(thresholds: Counter[int]) -> bool:
        splits, count = thresholds.total(), len(thresholds)
        steps, pages = count.bit_length(), -(-count // RANKS_PER_PAGE)
        search_bytes = 4 * count + 28 + 8 * steps + 6 * pages
        search_instructions = 6 + 3 * steps + 2 * pages

        # A split no longer loads a literal.
        flash = (search_bytes - _LITERAL_BYTES * splits) / forest.splits
        time = search_instructions / forest.levels - splits / forest.splits
        return flash / _SPLIT_BYTES + max(time, 0) / _SPLIT_INSTRUCTIONS < 0

    return replace(forest, ranked={at: sorted(uses[at]) for at in sorted(uses) if pays(uses[at])})


def write_ranks(b: Builder, forest: Forest, keys: Buffer, native_step: Native) -> None:
    """The searches are a function, or the compiler would keep every key on the stack for them."""
    heaps = np.concatenate([_heap(each) for each in forest.ranked.values()]).astype(np.uint32)
    ranking = _ranking(forest, len(heaps), _search_step(native_step))
    b.call(ranking, keys.data, b.constant("heaps", heaps).data)


def _search_step(native: Native) -> Function:
    b = Builder()
    with b.function("search_step", linkage="inline", natives=[native]):
        node, key, bound = (b.parameter(name, UINT32) for name in ("node", "key", "bound"))
        b.give(node + node + (key >= bound).cast(UINT32))
    return b.result


def _ranking(forest: Forest, words: int, step: Function) -> Function:
    b, start = Builder(), 0
    with b.function("rank_keys", linkage="private"):
        keys, heaps = b.output("keys", INT32, [forest.key_count]), b.input("heaps", UINT32, [words])
        for slot, thresholds in forest.ranked.items():
            heap = b.view("heap", heaps.address([start]), [len(thresholds) + 1])
            start += heap.count
            rank = _search(b, heap, b.bind("key", keys[slot].cast(UINT32) ^ _SIGN), step)
            for page, place in enumerate(forest.pages[slot]):
                b.store(keys, place, rank - page * RANKS_PER_PAGE)
    return b.result


def _search(b: Builder, heap: Buffer, key: Expr, step: Function) -> Expr:
    node, full_levels = b.variable("node", 1, UINT32), heap.count.bit_length() - 1
    descended = step(node.value, key, heap[node.value.cast(INT32)])
    for _ in range(full_levels):
        b.assign(node, descended)

    # The last level is partly filled, and holds the lowest ranks.
    with b.if_(node.value < heap.count):
        with b.then():
            b.assign(node, descended)
        with b.otherwise():
            b.assign(node, node.value + heap.count)
    return b.bind("rank", node.value.cast(INT32) - (2 << full_levels))


def _heap(thresholds: Sequence[int]) -> list[int]:
    """From node 1, the least unsigned key that exceeds each threshold."""
    nodes = range(1, len(thresholds) + 1)
    from_left = sorted(nodes, key=lambda node: (node + 0.5) / 2 ** node.bit_length())
    bounds = dict(zip(from_left, thresholds, strict=True))
    return [0, *(bounds[node] + 1 + _SIGN for node in nodes)]
