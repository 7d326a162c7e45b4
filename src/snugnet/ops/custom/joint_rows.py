"""A `row` body that writes several outputs at once.

A node has one output, so a row of each lies end to end in it, and slices then pick them out.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Site
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Expr
from snugnet.ir.float_intrinsics import bits_of, from_bits
from snugnet.ir.types import FLOAT32, UINT32, DType
from snugnet.ops.compose.movement import consecutive, slice_axes
from snugnet.ops.custom.inputs import SiteInput
from snugnet.ops.custom.operator import Custom, cleared_row
from snugnet.ops.elementwise.formula import Formula


class JointRows(Custom):
    @property
    def grid(self) -> Shape:
        """Outputs whose rows are numbered by different axes are written whole."""
        first, *others = {output.row_grid for output in self.definition.outputs}
        return () if others else first

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (*self.grid, self._places()[-1].stop)

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        """Outputs of different types share words that are wide enough for each."""
        types = {output.dtype for output in self.definition.outputs}
        return types.pop() if len(types) == 1 else np.dtype(f"u{max(t.itemsize for t in types)}")

    def add_to(self, g: GraphBuilder, inputs: Sequence[Tensor]) -> list[Tensor]:
        joint, results = g.add(self, *inputs), []
        for output, place in zip(self.definition.outputs, self._places(), strict=True):
            part = slice_axes(g, joint, {len(self.grid): place})
            if part.dtype != output.dtype:
                unpack = Formula("unpack", partial(_converted, dtype=DType.of(output.dtype)))
                part = g.add(unpack, part, like=output)
            results.append(g.view(part, g.tensor(output.shape, output)))
        return results

    def _row(self, node: Node, site: Site, inputs: list[SiteInput]) -> Element:
        b, word = site.builder, DType.of(node.output.dtype)
        rows = [cleared_row(b, output, self._part(output)) for output in self.definition.outputs]
        self.definition.row(b, inputs, site.index, *rows)

        joint = b.scratch("joint", word, node.output.row_shape)
        for row, place in zip(rows, self._places(), strict=True):
            with b.serial("i", len(place)) as i:
                b.store(joint, place.start + i, _converted(row.flatten()[i], word))
        return joint.__getitem__

    def _part(self, output: Tensor) -> Shape:
        return output.shape[len(self.grid) :] or (1,)

    def _places(self) -> list[range]:
        sizes = [math.prod(self._part(output)) for output in self.definition.outputs]
        return consecutive(sizes, sum(sizes))


def _converted(value: Expr, dtype: DType) -> Expr:
    """To a word or back. A float keeps its bits, and an integer wraps."""
    if (value.dtype == FLOAT32) == (dtype == FLOAT32):
        return value.cast(dtype)
    return from_bits(value.cast(UINT32)) if dtype == FLOAT32 else bits_of(value).cast(dtype)
