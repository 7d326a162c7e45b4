"""The operator that sends a line of features down every tree, and combines the leaves."""

from collections.abc import Callable, Sequence
from functools import cached_property

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, RowWise, Site, line_reader
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, const, select
from snugnet.ir.types import FLOAT32, INT32
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.trees.forest import Forest
from snugnet.ops.trees.keys import keys_of
from snugnet.ops.trees.tables import ForestTables, narrowest

_MOST_UNROLLED = 12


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

    @cached_property
    def tables(self) -> ForestTables:
        return ForestTables.of(self.forest, self.unit)

    @property
    def initial(self) -> Expr:
        return const(self.neutral, FLOAT32) if self.unit is None else const(0, INT32)

    def combined(self, total: Expr, weight: Expr) -> Expr:
        return self.combine(total, weight) if self.unit is None else total + weight.cast(INT32)

    def score(self, total: Expr) -> Expr:
        return total if self.unit is None else total.cast(FLOAT32) * self.unit

    def write_keys(self, b: Builder, read: Element) -> Buffer:
        """The keys of a line's features, in the order of the forest's `slots`."""
        features, sides = self.forest.features, self.forest.nan_sides
        keys = b.scratch("keys", INT32, [len(features) * len(sides)])
        with b.serial("i", len(features)) as i:
            skips_some = features[-1] >= len(features)
            feature = b.constant("features", narrowest(features))[i] if skips_some else i
            both = keys_of(b, read(feature.cast(INT32)))
            for number, is_high in enumerate(sides):
                b.store(keys, i * len(sides) + number, both[is_high])
        return keys

    def define(self, node: Node, site: Site) -> None:
        b, tables, width = site.builder, self.tables, self.forest.width
        keys = self.write_keys(b, line_reader(node, site))
        totals, ends = (
            b.local("totals", self.initial.dtype, [width]),
            b.constant("ends", tables.ends),
        )
        weights = b.constant("weights", tables.leaves.columns["weights"])

        def for_each_target(step: Callable[[Operand], None]) -> None:
            if width <= _MOST_UNROLLED:
                for number in range(width):
                    step(number)
            else:
                with b.serial("target", width) as target:
                    step(target)

        with b.serial("group", len(self.forest.groups)) as group:
            for_each_target(lambda k: b.store(totals, k, self.initial))
            first, end = (ends[group + n].cast(INT32) for n in (0, 1))
            with b.serial("tree", end, start=first) as tree:
                leaf = tables.leaves.place(b, self._write_descent(b, keys, tree))
                for_each_target(
                    lambda k: b.store(totals, k, self.combined(totals[k], weights[leaf, k]))
                )
            for_each_target(lambda k: b.store(site.line, group * width + k, self.score(totals[k])))

    def _write_descent(self, b: Builder, keys: Buffer, tree: Expr) -> Expr:
        """The number of the leaf at which a tree ends. Each step goes back, so it does end."""
        tables = self.tables
        slots, thresholds = (b.constant(*column) for column in tables.questions.columns.items())
        lows, highs = b.constant("lows", tables.lows), b.constant("highs", tables.highs)

        # The root is the child of a split just after it.
        split = b.variable("split", b.constant("roots", tables.roots)[tree].cast(INT32) + 1)
        child = b.variable("child", -1)
        with b.while_(child.value < 0):
            b.assign(split, split.value + child.value)
            place = tables.questions.place(b, split.value)
            is_high = keys[slots[place].cast(INT32)] > thresholds[place]
            b.assign(child, select(is_high, highs[split.value], lows[split.value]))
        first = b.constant("first_leaves", tables.first_leaves)[tree].cast(INT32)
        return b.bind("leaf", first + child.value)
