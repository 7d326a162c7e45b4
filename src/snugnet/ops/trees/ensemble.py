"""The operator that sends a line of features down every tree, and combines the leaves."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, RowWise, Site, line_reader
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, const
from snugnet.ir.types import FLOAT32, INT32
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.trees.forest import Forest
from snugnet.ops.trees.tables import LeafTables, SplitTables, entry, for_each_target, narrowest


class TreeEnsemble(RowWise):
    name = "tree_ensemble"

    forest: Forest
    combine: Callable[[Expr, Expr], Expr] = arithmetic.add
    neutral: float = 0

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        shape, last = inputs[0].shape, self.forest.features[-1]
        if not (inputs[0].is_float and shape and last < shape[-1]):
            raise MisfitError(f"a tree reads feature {last}, but its input is {list(shape)}")
        return (*shape[:-1], len(self.forest.groups) * self.forest.width)

    @property
    def unit(self) -> float | None:
        """The weight of one step of the totals, or None if they are floats."""
        return self.forest.unit if self.combine is arithmetic.add else None

    def score(self, total: Expr) -> Expr:
        return total if self.unit is None else total.cast(FLOAT32) * self.unit

    @cached_property
    def _tables(self) -> tuple[SplitTables, LeafTables]:
        return SplitTables(self.forest), LeafTables(self.forest, self.unit)

    def define(self, node: Node, site: Site) -> None:
        b, (splits, leaves), width = site.builder, self._tables, self.forest.width
        keys = write_keys(b, self.forest, line_reader(node, site))
        initial = const(self.neutral, FLOAT32) if self.unit is None else const(0, INT32)
        totals = b.local("totals", initial.dtype, [width])
        bounds = b.constant("bounds", narrowest(np.cumsum([0, *map(len, self.forest.groups)])))

        def add(target: Operand, weight: Expr) -> None:
            combine = self.combine if self.unit is None else operator.add
            b.store(totals, target, combine(totals[target], weight.cast(initial.dtype)))

        with b.serial("group", len(self.forest.groups)) as group:
            for_each_target(b, width, lambda k: b.store(totals, k, initial))
            first, end = (bounds[group + n].cast(INT32) for n in (0, 1))
            with b.serial("tree", end, start=first) as tree:
                leaves.add(b, tree, splits.descend(b, keys, tree), add)
            for_each_target(
                b, width, lambda k: b.store(site.line, group * width + k, self.score(totals[k]))
            )


def write_keys(b: Builder, forest: Forest, read: Element, *, is_unrolled: bool = False) -> Buffer:
    """The keys of a line's features, in the order of the forest's `slots`."""
    features, sides, scale = forest.features, forest.nan_sides, forest.scale
    keys = b.scratch("keys", scale.dtype, [forest.key_count])

    def store(position: Operand, *both: Operand) -> None:
        for number, is_high in enumerate(sides):
            b.store(keys, position * len(sides) + number, both[is_high])

    if is_unrolled:
        for position, feature in enumerate(features):
            scale.write(b, read(const(feature)), partial(store, position))
        return keys

    with b.serial("i", len(features)) as i:
        skips_some = features[-1] >= len(features)
        listed = entry(b, "features", narrowest(features), i) if skips_some else i
        scale.write(b, read(listed), partial(store, i))
    return keys
