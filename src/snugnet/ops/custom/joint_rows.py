"""A `row` body that writes several outputs at once.

A node has one output, so a row of each lies end to end in it, and slices then pick them out.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial, reduce
from operator import or_
from typing import Any

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Site
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Expr
from snugnet.ir.float_intrinsics import bits_of, from_bits
from snugnet.ir.types import FLOAT32, DType
from snugnet.ops.compose.movement import slice_axes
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
        return (*self.grid, self._planes[-1][-1].stop)

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return self._word

    def add_to(self, g: GraphBuilder, inputs: Sequence[Tensor]) -> list[Tensor]:
        joint, results = g.add(self, *inputs), []
        for output, planes in zip(self.definition.outputs, self._planes, strict=True):
            part, *higher = (slice_axes(g, joint, {len(self.grid): plane}) for plane in planes)
            if part.dtype != output.dtype:
                unpack = Formula("unpack", partial(_from_words, DType.of(output.dtype)))
                part = g.add(unpack, part, *higher, like=output)
            results.append(g.view(part, g.tensor(output.shape, output)))
        return results

    def _row(self, node: Node, site: Site, inputs: list[SiteInput]) -> None:
        b, word = site.builder, DType.of(self._word)
        rows = [cleared_row(b, output, self._part(output)) for output in self.definition.outputs]
        self.definition.row(b, inputs, site.index, *rows)

        line = site.line
        for row, planes in zip(rows, self._planes, strict=True):
            with b.serial("i", row.count) as i:
                words = _as_words(word, b.bind("value", row.flatten()[i]))
                for plane, value in zip(planes, words, strict=True):
                    b.store(line, plane.start + i, value)

    def _part(self, output: Tensor) -> Shape:
        return output.shape[len(self.grid) :] or (1,)

    @cached_property
    def _word(self) -> np.dtype[Any]:
        """Outputs of different types are cut into words as wide as the narrowest."""
        types = {output.dtype for output in self.definition.outputs}
        return types.pop() if len(types) == 1 else np.dtype(f"u{min(t.itemsize for t in types)}")

    @cached_property
    def _planes(self) -> list[list[range]]:
        """For each output: where the lowest words of its elements lie, then the next, and so on."""
        planes, start = [], 0
        for output in self.definition.outputs:
            size = math.prod(self._part(output))
            stop = start + size * output.dtype.itemsize // self._word.itemsize
            planes.append([range(first, first + size) for first in range(start, stop, size)])
            start = stop
        return planes


def _as_words(word: DType, value: Expr) -> list[Expr]:
    if value.dtype == word:
        return [value]
    bits = bits_of(value) if value.dtype == FLOAT32 else value.cast(_unsigned(value.dtype))
    return [(bits >> shift).cast(word) for shift in range(0, bits.dtype.bits, word.bits)]


def _from_words(dtype: DType, *words: Expr) -> Expr:
    shifted = (word.cast(_unsigned(dtype)) << at * word.dtype.bits for at, word in enumerate(words))
    bits: Expr = reduce(or_, shifted)
    return from_bits(bits) if dtype == FLOAT32 else bits.cast(dtype)


def _unsigned(dtype: DType) -> DType:
    return DType.of(np.dtype(f"u{dtype.bytes}"))
