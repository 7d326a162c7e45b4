"""The decisions of a support vector machine.

Its terms are as large as the `C` of its training, and cancel to about one. Float32 would round each
by more than a decision near zero can bear, however they were added, so they are in fixed point.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import RowWise, Site, line_reader
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir.types import INT32, INT64
from snugnet.numerics.long_fractions import FRACTION_BITS, fixed, product, scaled_onto
from snugnet.ops.machines.similarities import Similarity, exponent_above

_CYCLES_PER_FEATURE, _CYCLES_PER_TERM = 4, 20


class Decisions(RowWise):
    """For each pair of classes, their vectors' similarities to a line of features, weighted."""

    name = "decisions"

    similarity: Similarity
    coefficients: NDArray[np.float64]
    """A vector has a column, with a row for each class but its own."""
    biases: NDArray[np.float64]
    sizes: Sequence[int]
    """How many vectors each class has. Of one decision, the classes do not matter."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (*inputs[0].shape[:-1], len(self.biases))

    def multiplies(self, node: Node) -> int:
        each = self.similarity.features + len(self.coefficients)
        return self._comparisons(node) * each

    def portable_cycles(self, node: Node) -> float:
        each = self.similarity.cycles + _CYCLES_PER_FEATURE * self.similarity.features
        return self._comparisons(node) * (each + _CYCLES_PER_TERM * len(self.coefficients))

    def _comparisons(self, node: Node) -> int:
        return node.output.count // len(self.biases) * self.similarity.count

    def define(self, node: Node, site: Site) -> None:
        b, count = site.builder, len(self.biases)
        exponent = exponent_above(np.abs(self.coefficients).sum(axis=1).max())
        weights = b.constant("weights", fixed(self.coefficients.T, FRACTION_BITS - exponent))
        sums = b.local("sums", INT64, [count])
        with b.serial("pair", count) as pair:
            b.store(sums, pair, 0)

        def shrink(bits: int) -> None:
            with b.serial("pair", count) as pair:
                b.store(sums, pair, sums[pair] >> bits)

        similarities = self.similarity.compare(b, line_reader(node, site), shrink)
        if count == 1:
            with b.serial("vector", self.similarity.count) as vector:
                value = b.bind("value", similarities.value(vector))
                b.store(sums, 0, sums[0] + product(weights[vector, 0], value))
        else:
            ends = b.constant("ends", np.cumsum([0, *self.sizes]).astype(np.int32))
            pairs = b.constant("pairs", _pairs_of_classes(len(self.sizes)))
            with (
                b.serial("own", len(self.sizes)) as own,
                b.serial("vector", ends[own + 1], start=ends[own]) as vector,
            ):
                value = b.bind("value", similarities.value(vector))
                with b.serial("other", len(self.coefficients)) as other:
                    pair = b.bind("pair", pairs[own, other].cast(INT32))
                    b.store(sums, pair, sums[pair] + product(weights[vector, other], value))

        scale = b.bind("scale", similarities.scale * 2.0**exponent)
        biases = b.constant("biases", self.biases.astype(np.float32))
        with b.serial("pair", count) as pair:
            b.store(site.line, pair, scaled_onto(b, biases[pair], sums[pair], scale))


def _pairs_of_classes(classes: int) -> NDArray[np.uint16]:
    """For each class, the numbers of its pairs with the others."""
    numbers = np.zeros((classes, classes), np.uint16)
    numbers[np.triu_indices(classes, 1)] = range(classes * (classes - 1) // 2)
    return (numbers + numbers.T)[~np.eye(classes, dtype=bool)].reshape(classes, classes - 1)
