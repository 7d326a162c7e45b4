"""A forest's branches in Thumb-2.

The totals stay in registers throughout, as do the keys and the weights that are read most. Equal
leaves share their code where a short branch reaches it, and so do leaves that differ only in a
literal. Literal pools lie among the branches.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir.function import Native
from snugnet.kernels.branches import TreeAssembly, branches_kernel
from snugnet.kernels.kernel import RowKernel, require
from snugnet.ops.trees.forest import Forest, Tree, stored_leaves
from snugnet.targets.arm.assembler import SP, Register, address
from snugnet.targets.arm.branching import REACH, REACH_IF, BranchingRoutine
from snugnet.targets.arm.dsp.assembler import HAS_DSP, OFFSETS
from snugnet.targets.assembly import Label

_Leaf = tuple[tuple[int, int], ...]
"""Each weight that is not zero and its target, in rising order."""
_Ending = tuple[int, ...]
"""The last additions of a leaf: the target of a literal, or those of its two halves."""

_MOST_TOTALS = 10
_NEAR_SLOTS = 32
"""A load of two bytes reaches so many keys from its base."""
_REACH_IF_ZERO, _LONGEST_REACH_IF = 126, 1_000_000
"""Of CBZ and of a long conditional branch, which the assembler cannot lengthen."""
_REACH_OF_ONE_ADD = 128
"""A leaf of one addition is written again this soon, so that conditional branches reach one."""
_FEWEST_PAIRS = 3
"""With fewer leaves to share it, an ending for two halves is longer than what it replaces."""
_FRAMING_BYTES = 224
"""At most, before the first tree and after the last."""
_LOADS = {1: "ldrb", 2: "ldrh", 4: "ldr"}
_SEARCH_STEP = (
    r'__asm__("cmp %1, %2\n\tadcs %0, %0" : "+r"(node) : "r"(key), "r"(bound) : "cc");',
    "return node;",
)


class _Fork(NamedTuple):
    slot: int
    threshold: int
    low: "_Fork | _Leaf"
    high: "_Fork | _Leaf"
    splits: int


def thumb2_branches(guard: str) -> Callable[[Node], RowKernel | None]:
    assembly = TreeAssembly(partial(_assemble, guard), Native(guard, _SEARCH_STEP))
    return partial(branches_kernel, assembly=assembly)


def _assemble(guard: str, forest: Forest, trees: Sequence[Tree]) -> Native:
    require(forest.key_count * forest.scale.dtype.bytes in OFFSETS, "it reads too many features")
    require(forest.width <= _MOST_TOTALS, "its totals do not fit the registers")

    # A leaf's shares add up to about a whole. So the commonest target counts only what they miss
    # that by, which is mostly nothing, and its total follows from the others at the end.
    weights = [stored_leaves(tree, forest.unit) for tree in trees]
    implied = int(np.count_nonzero(np.concatenate(weights), axis=0).argmax())
    whole = int(weights[0][0].sum())
    is_implied = forest.gives_shares and forest.width > 1
    for leaves in weights if is_implied else ():
        leaves[:, implied] = leaves.sum(axis=1) - whole

    forks = [_forks(forest, *each) for each in zip(trees, weights, strict=True)]
    asm = _ForestRoutine(forest, [fork for tree in forks for fork in tree], guard == HAS_DSP)
    for number, tree in enumerate(forks):
        asm.add_tree(number, tree)
    if is_implied:
        asm.complete(implied, whole * len(trees))
    return asm.stored(guard)


def _forks(forest: Forest, tree: Tree, weights: NDArray[np.int32]) -> list[_Fork]:
    """The root comes last."""
    leaves = [tuple(sorted((w, at) for at, w in enumerate(row) if w)) for row in weights.tolist()]
    forks: list[_Fork] = []
    for split, question in zip(tree.splits, forest.questions(tree), strict=True):
        low, high = (forks[at] if at >= 0 else leaves[~at] for at in (split.low, split.high))
        forks.append(_Fork(*question, low, high, 1 + _splits(low) + _splits(high)))
    return forks


def _splits(child: _Fork | _Leaf) -> int:
    return child.splits if isinstance(child, _Fork) else 0


def _leaves(forks: Sequence[_Fork]) -> list[_Leaf]:
    children = (child for fork in forks for child in (fork.low, fork.high))
    return [child for child in children if not isinstance(child, _Fork)]


def _savings(forks: Sequence[_Fork]) -> Counter[tuple[str, int]]:
    """About the bytes that a register would save, by what it holds."""
    savings: Counter[tuple[str, int]] = Counter()
    for fork in forks:
        savings["key", fork.slot] += 2
        savings["keys from", fork.slot - fork.slot % _NEAR_SLOTS] += 2
    savings.update(("weight", weight) for leaf in _leaves(forks) for weight, _ in leaf)
    del savings["keys from", 0]
    return savings


def _is_immediate(number: int) -> bool:
    """Whether its ones lie within eight bits."""
    return 0 <= number < 0x100 * max(number & -number, 1)


def _is_addend(number: int) -> bool:
    """Whether one instruction adds it."""
    return _is_immediate(abs(number)) or abs(number) <= 0xFFF


class _ForestRoutine(BranchingRoutine):
    def __init__(self, forest: Forest, forks: Sequence[_Fork], has_dsp: bool) -> None:
        super().__init__("keys", "totals")
        keys, self._spare = self.arguments
        self.name(a_constant=self._spare)
        self._totals_slot = self.slot("totals")
        self.store(self._spare, SP, self._totals_slot)

        self._written: dict[_Leaf | _Ending, tuple[Label, int]] = {}
        """The last copy of each leaf and ending of this tree, and the bytes before it."""
        self._pairs: Counter[_Ending] = Counter()
        """How many leaves of this tree could end with each two targets."""
        self._has_dsp = has_dsp

        # A threshold of a byte is an immediate, which leaves the spare register for its key.
        self._key_bytes = forest.scale.dtype.bytes
        self._loaded = self.take("", 1)[0] if self._key_bytes > 1 else self._spare
        self.name(a_key=self._loaded)

        self._held = {("keys from", 0): keys}
        best = _savings(forks).most_common(self.free_registers - forest.width)
        for (kind, number), _ in best:
            (register,) = self.take(f"{kind} {number}", 1)
            if kind == "key":
                self._load_key(register, number)
            elif kind == "weight":
                self.set(register, number)
            else:
                self.add(register, keys, number * self._key_bytes)
            self._held[kind, number] = register

        self._totals = self.take("running totals", forest.width)
        for total in self._totals:
            self.set(total, 0)

    def add_tree(self, number: int, forks: Sequence[_Fork]) -> None:
        halves = map(self._halves, set(_leaves(forks)))
        self._pairs = Counter(pair for each in halves for pair in combinations(each, 2))
        end = self.label(f"After tree {number}")
        self._written.clear()
        self._write(forks[-1], end)
        if self._lines[-1] == f"b {end.number}f":
            self._lines.pop()
        self.place(end)

    def complete(self, target: int, wholes: int) -> None:
        total = self._totals[target]
        self.add(total, total, wholes)
        for other in self._totals:
            if other != total:
                self.subtract(total, total, other)

    def stored(self, guard: str) -> Native:
        self.load(self._spare, SP, self._totals_slot)
        self.store_next(self._totals, self._spare)
        return self._sized(guard, _FRAMING_BYTES)

    def _write(self, child: _Fork | _Leaf, end: Label) -> None:
        if isinstance(child, _Fork):
            self._write_fork(child, end)
            return
        self._write_leaf(child, end)
        self._offer_pool()

    def _write_leaf(self, leaf: _Leaf, end: Label) -> None:
        reach = REACH if leaf[1:] else _REACH_OF_ONE_ADD
        if self._shares(leaf, reach if leaf else 0):
            return
        literal, ending = self._ending(leaf)
        self._add(tuple(each for each in leaf if each[1] not in ending))
        if ending:
            self._load_literal(self._spare, literal)
            if self._shares(ending, REACH):
                return
            low, *high = (self._totals[target] for target in ending)
            if high:
                self._counted(4, "uxtah", low, low, self._spare)
                self._counted(4, "add", *high, *high, self._spare, "lsr #16")
            else:
                self._counted(2, "add", low, self._spare)
        self._branch(end)

    def _ending(self, leaf: _Leaf) -> tuple[int, _Ending]:
        """A literal in place of two MOVWs or of a MOVT, if there is one."""
        halves = self._halves(leaf)
        pairs = [pair for pair in combinations(halves, 2) if self._pairs[pair] >= _FEWEST_PAIRS]
        if pairs:
            low, high = max(pairs, key=self._pairs.__getitem__)
            return halves[low] | halves[high] << 16, (low, high)
        words = ((w, (at,)) for w, at in self._long(leaf) if not 0 < w <= 0xFFFF)
        return next(words, (0, ()))

    def _halves(self, leaf: _Leaf) -> dict[int, int]:
        """By rising target, the weights that could be half of a literal."""
        fitting = ((at, w) for w, at in self._long(leaf) if 0 < w <= 0xFFFF)
        return dict(sorted(fitting)) if self._has_dsp else {}

    def _long(self, leaf: _Leaf) -> _Leaf:
        """The weights that one instruction cannot add."""
        return tuple(
            (w, at) for w, at in leaf if not (_is_addend(w) or ("weight", w) in self._held)
        )

    def _shares(self, code: _Leaf | _Ending, reach: int) -> bool:
        """Branch to a copy within reach, or else note that a new one starts here."""
        if copy := self._copy(code, reach):
            self._branch(copy)
        else:
            self.place(label := self.label())
            self._written[code] = label, self._bytes
        return bool(copy)

    def _write_fork(self, fork: _Fork, end: Label) -> None:
        """The branch goes back to a copy of a leaf, or else over the smaller side."""
        sides = [("le", "cbz", fork.low), ("gt", "cbnz", fork.high)]
        sides.sort(key=lambda side: (bool(self._copy(side[2], REACH_IF)), _splits(side[2])))
        (*_, following), (condition, against_zero, taken) = sides

        key = self._held.get(("key", fork.slot)) or self._load_key(self._loaded, fork.slot)
        self._compare(key, fork.threshold)
        if copy := self._copy(taken, REACH_IF):
            self._branch(copy, condition)
            self._write(following, end)
            return

        other = self.label()
        self._branch(other, condition)
        line, start = len(self._lines), self._most_bytes
        self._write(following, end)
        require(self._most_bytes - start < _LONGEST_REACH_IF, "a tree is too large for a branch")

        # CBZ asks for equality, and a word may be negative.
        is_against_zero = not fork.threshold and self._key_bytes < 4 and key.is_low
        if is_against_zero and self._most_bytes - start <= _REACH_IF_ZERO:
            self._lines[line - 2 : line] = [f"{against_zero} {key}, {other.number}f"]
        self.place(other)
        self._write(taken, end)

    def _copy(self, child: _Fork | _Leaf | _Ending, reach: int) -> Label | None:
        if isinstance(child, _Fork) or child not in self._written:
            return None
        label, before = self._written[child]
        return label if self._bytes - before < reach else None

    def _load_key(self, to: Register, slot: int) -> Register:
        first = slot - slot % _NEAR_SLOTS
        first = first if ("keys from", first) in self._held else 0
        base, name = self._held["keys from", first], _LOADS[self._key_bytes]
        size = 2 if slot - first < _NEAR_SLOTS and base.is_low else 4
        self._counted(size, name, to, address(base, (slot - first) * self._key_bytes))
        return to

    def _compare(self, key: Register, threshold: int) -> None:
        if _is_immediate(threshold):
            self._counted(2 if key.is_low and threshold <= 0xFF else 4, "cmp", key, threshold)
            return
        if 0 < threshold <= 0xFFFF:
            self._counted(4, "movw", self._spare, threshold)
        else:
            self._load_literal(self._spare, threshold)
        self._counted(2, "cmp", key, self._spare)

    def _add(self, leaf: _Leaf) -> None:
        repeats, in_spare = Counter(weight for weight, _ in leaf), 0
        for weight, target in leaf:
            total, name, size = self._totals[target], "add" if weight > 0 else "sub", abs(weight)
            if held := self._held.get(("weight", weight)):
                self._counted(2, "add", total, held)
            elif size <= 0xFF and total.is_low:
                self._counted(2, f"{name}s", total, size)
            elif repeats[weight] == 1 and _is_addend(weight):
                self._counted(4, name if _is_immediate(size) else f"{name}w", total, total, size)
            else:
                if weight != in_spare:
                    self.set(self._spare, in_spare := weight)
                    self._bytes += 4 if 0 < weight <= 0xFFFF else 8
                self._counted(2, "add", total, self._spare)
