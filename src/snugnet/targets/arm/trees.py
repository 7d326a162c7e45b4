"""A forest's branches in Thumb-2, for keys of a byte or a halfword.

The totals stay in registers throughout, as do the keys and the weights that are read most. Equal
leaves share their code where a short branch reaches it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir.function import Native
from snugnet.kernels.branches import branches_kernel
from snugnet.kernels.kernel import RowKernel, require
from snugnet.ops.trees.forest import Forest, Tree, stored_leaves
from snugnet.targets.arm.assembler import SP, Register, address
from snugnet.targets.arm.dsp.assembler import OFFSETS, Thumb2Routine
from snugnet.targets.assembly import Label

_Leaf = tuple[tuple[int, int], ...]
"""Each weight that is not zero and its target, in rising order."""

_MOST_TOTALS = 10
_NEAR_SLOTS = 32
"""A load of two bytes reaches so many keys from its base."""
_REACH_IF, _REACH, _REACH_IF_ZERO = 240, 2000, 126
"""Of the branches of two bytes. The assembler lengthens the first two kinds where it must."""
_REACH_OF_ONE_ADD = 128
"""A leaf of one addition is written again this soon, so that conditional branches reach one."""


class _Fork(NamedTuple):
    slot: int
    threshold: int
    low: "_Fork | _Leaf"
    high: "_Fork | _Leaf"
    splits: int


def thumb2_branches(guard: str) -> Callable[[Node], RowKernel | None]:
    return partial(branches_kernel, assemble=partial(_assemble, guard))


def _assemble(guard: str, forest: Forest, trees: Sequence[Tree]) -> Native:
    key_bytes = forest.scale.dtype.bytes
    require(key_bytes <= 2, "its thresholds take more than 16 bits")
    require(len(forest.slots) * key_bytes in OFFSETS, "it reads too many features")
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
    asm = _ForestRoutine(forest, [fork for tree in forks for fork in tree])
    for number, tree in enumerate(forks):
        asm.add_tree(number, tree[-1])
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


def _savings(forks: Sequence[_Fork]) -> Counter[tuple[str, int]]:
    """About the bytes that a register would save, by what it holds."""
    savings: Counter[tuple[str, int]] = Counter()
    for fork in forks:
        savings["key", fork.slot] += 2
        savings["keys from", fork.slot - fork.slot % _NEAR_SLOTS] += 2
        for child in (fork.low, fork.high):
            if not isinstance(child, _Fork):
                savings.update(("weight", weight) for weight, _ in child)
    del savings["keys from", 0]
    return savings


def _is_immediate(number: int) -> bool:
    """Whether its ones lie within eight bits."""
    return number < 0x100 * max(number & -number, 1)


class _ForestRoutine(Thumb2Routine):
    def __init__(self, forest: Forest, forks: Sequence[_Fork]) -> None:
        super().__init__("keys", "totals")
        keys, self._spare = self.arguments
        self.name(a_constant=self._spare)
        self._totals_slot = self.slot("totals")
        self.store(self._spare, SP, self._totals_slot)

        self._bytes = self._branches = 0
        """Of the trees so far, with each branch as a short one."""
        self._written: dict[_Leaf, tuple[Label, int]] = {}
        """The last copy of each leaf of this tree, and the bytes before it."""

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

    def add_tree(self, number: int, root: _Fork) -> None:
        end = self.label(f"After tree {number}")
        self._written.clear()
        self._write(root, end)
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
        return self._native(guard, *self._saving())

    def _write(self, child: _Fork | _Leaf, end: Label) -> None:
        if isinstance(child, _Fork):
            self._write_fork(child, end)
        elif child and (copy := self._copy(child, _REACH if child[1:] else _REACH_OF_ONE_ADD)):
            self._branch("b", f"{copy.number}b")
        else:
            self.place(label := self.label())
            self._written[child] = label, self._bytes
            self._add(child)
            self._branch("b", f"{end.number}f")

    def _write_fork(self, fork: _Fork, end: Label) -> None:
        """The branch goes back to a copy of a leaf, or else over the smaller side."""
        sides = [("ls", "cbz", fork.low), ("hi", "cbnz", fork.high)]
        sides.sort(key=lambda side: (bool(self._copy(side[2], _REACH_IF)), _splits(side[2])))
        (*_, following), (condition, against_zero, taken) = sides

        key = self._held.get(("key", fork.slot)) or self._load_key(self._loaded, fork.slot)
        self._compare(key, fork.threshold)
        if copy := self._copy(taken, _REACH_IF):
            self._branch(f"b{condition}", f"{copy.number}b")
            self._write(following, end)
            return

        other = self.label()
        self._branch(f"b{condition}", f"{other.number}f")
        line, start = len(self._lines), self._most_bytes
        self._write(following, end)
        if not fork.threshold and key.is_low and self._most_bytes - start <= _REACH_IF_ZERO:
            self._lines[line - 2 : line] = [f"{against_zero} {key}, {other.number}f"]
        self.place(other)
        self._write(taken, end)

    @property
    def _most_bytes(self) -> int:
        return self._bytes + 2 * self._branches

    def _copy(self, child: _Fork | _Leaf, reach: int) -> Label | None:
        if isinstance(child, _Fork) or child not in self._written:
            return None
        label, before = self._written[child]
        return label if self._bytes - before < reach else None

    def _branch(self, name: str, label: str) -> None:
        self._counted(2, name, label)
        self._branches += 1

    def _counted(self, size: int, name: str, *operands: Register | int | str) -> None:
        self._emit(name, *operands)
        self._bytes += size

    def _load_key(self, to: Register, slot: int) -> Register:
        first = slot - slot % _NEAR_SLOTS
        first = first if ("keys from", first) in self._held else 0
        base, name = self._held["keys from", first], "ldrh" if self._key_bytes > 1 else "ldrb"
        size = 2 if slot - first < _NEAR_SLOTS and base.is_low else 4
        self._counted(size, name, to, address(base, (slot - first) * self._key_bytes))
        return to

    def _compare(self, key: Register, threshold: int) -> None:
        if _is_immediate(threshold):
            self._counted(2 if key.is_low and threshold <= 0xFF else 4, "cmp", key, threshold)
        else:
            self._counted(4, "movw", self._spare, threshold)
            self._counted(2, "cmp", key, self._spare)

    def _add(self, leaf: _Leaf) -> None:
        repeats, in_spare = Counter(weight for weight, _ in leaf), 0
        for weight, target in leaf:
            total, name, size = self._totals[target], "add" if weight > 0 else "sub", abs(weight)
            if held := self._held.get(("weight", weight)):
                self._counted(2, "add", total, held)
            elif size <= 0xFF and total.is_low:
                self._counted(2, f"{name}s", total, size)
            elif repeats[weight] == 1 and (_is_immediate(size) or size <= 0xFFF):
                self._counted(4, name if _is_immediate(size) else f"{name}w", total, total, size)
            else:
                if weight != in_spare:
                    self.set(self._spare, in_spare := weight)
                    self._bytes += 4 if 0 < weight <= 0xFFFF else 8
                self._counted(2, "add", total, self._spare)
