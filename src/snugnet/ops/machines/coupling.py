"""The probabilities of classes, from those of each class against each other one.

This is the second method of Wu, Lin and Weng (2004). Its result depends on when it stops, so the
bounds are those of LIBSVM and onnxruntime.
"""

from collections.abc import Sequence

from snugnet.graph.graph import Node
from snugnet.graph.operator import RowWise, Site, line_reader
from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import maximum
from snugnet.ir.float_intrinsics import magnitude
from snugnet.ir.types import FLOAT32

_MOST_SWEEPS, _TOLERANCE = 100, 0.005


class CouplePairs(RowWise):
    """A line has the chance that class i beats class j, for each i and each later j."""

    name = "couple_pairs"

    classes: int

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        shape = inputs[0].shape
        if shape[-1:] != (self.classes * (self.classes - 1) // 2,):
            raise MisfitError(f"{list(shape)} does not have the pairs of {self.classes} classes")
        return (*shape[:-1], self.classes)

    def define(self, node: Node, site: Site) -> None:
        """Minimize the quadratic form of the shares, one share at a time."""
        b, shares, count = site.builder, site.line, self.classes
        form, slopes = self._write_form(node, site), b.local("slopes", FLOAT32, [count])
        with b.serial("i", count) as i:
            b.store(shares, i, 1 / count)

        sweeps = b.variable("sweeps", _MOST_SWEEPS)
        with b.while_(sweeps.value > 0):
            b.assign(sweeps, sweeps.value - 1)
            level, error = b.variable("level", 0.0), b.variable("error", 0.0)
            with b.serial("i", count) as i:
                b.store(slopes, i, 0.0)
                with b.serial("j", count) as j:
                    b.store(slopes, i, slopes[i] + form[i, j] * shares[j])
                b.assign(level, level.value + shares[i] * slopes[i])
            with b.serial("i", count) as i:
                b.assign(error, maximum(error.value, magnitude(slopes[i] - level.value)))

            with b.if_(error.value < _TOLERANCE / count):
                with b.then():
                    b.assign(sweeps, 0)
                with b.otherwise(), b.serial("i", count) as i:
                    self._write_step(b, i, form, shares, slopes, level)

    def _write_form(self, node: Node, site: Site) -> Buffer:
        b, read, count = site.builder, line_reader(node, site), self.classes
        form = b.local("form", FLOAT32, [count, count])
        with b.serial("i", count) as i:
            b.store(form, (i, i), 0.0)
        with b.serial("i", count) as i, b.serial("j", count, start=i + 1) as j:
            wins = b.bind("wins", read(i * (2 * count - i - 1) / 2 + j - i - 1))
            loses = b.bind("loses", 1.0 - wins)
            b.store(form, (i, i), form[i, i] + loses * loses)
            b.store(form, (j, j), form[j, j] + wins * wins)
            b.store(form, (i, j), -wins * loses)
            b.store(form, (j, i), -wins * loses)
        return form

    def _write_step(
        self, b: Builder, i: Expr, form: Buffer, shares: Buffer, slopes: Buffer, level: Buffer
    ) -> None:
        """Move one share to its optimum, and scale all so that they still add up to one."""
        step = b.bind("step", (level.value - slopes[i]) / form[i, i])
        total = b.bind("total", 1.0 + step)
        b.store(shares, i, shares[i] + step)
        b.assign(
            level, (level.value + step * (step * form[i, i] + 2.0 * slopes[i])) / total / total
        )
        with b.serial("j", self.classes) as j:
            b.store(slopes, j, (slopes[j] + step * form[i, j]) / total)
            b.store(shares, j, shares[j] / total)
