"""Operators whose every result depends on the whole last axis, as in a softmax."""

import operator
from abc import abstractmethod
from collections.abc import Sequence

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowWise, Site, line_reader
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const
from snugnet.ir.lane_folds import larger
from snugnet.ir.types import FLOAT32, INT32, DType
from snugnet.numerics.summation import Combine, Total

_LONG_LINE_BYTES = 512


class Line:
    """The passes along one line, element by element. A tuned kernel's subclass takes vectors.

    `inputs` read the first input's line, and any other input, which is one line long.
    """

    def __init__(self, builder: Builder, length: int, inputs: Sequence[Element]) -> None:
        self.builder, self.length, self.inputs = builder, length, inputs

    def fold(self, name: str, term: Element, neutral: Expr, combine: Combine) -> Expr:
        total = Total(self.builder, neutral, self.length, combine, name=name)
        with total.loop("i", self.length) as i:
            total.add(term(i))
        return total.value

    def keep_and_sum(self, term: Element, dtype: DType) -> tuple[Element, Expr]:
        """For costly terms that the output's type can hold: how to get one again, and their sum."""
        return term, self.sum(term, dtype)

    def sum(self, term: Element, dtype: DType = FLOAT32) -> Expr:
        return self.fold("total", lambda i: term(i).cast(dtype), const(0, dtype), operator.add)

    def read(self, i: Expr) -> Expr:
        """The first input, as float32 or int32."""
        value = self.inputs[0](i)
        return value if value.dtype.kind == "float" else value.cast(INT32)

    def largest(self, source: Tensor) -> Expr:
        lowest = const(source.lowest, FLOAT32 if source.is_float else INT32)
        return self.fold("largest", self.read, lowest, larger)


class AlongLines(RowWise):
    def along_height(self, node: Node) -> Operator:
        return self

    def with_batch(self, node: Node, axes: int, batch: Shape) -> Operator | None:
        return self if axes < len(node.output.shape) else None


def input_line(node: Node, site: Site) -> Buffer:
    """The line of the first input, for an operator `AlongLines`."""
    source = node.inputs[0]
    first = site.row(0).address((*site.index[len(source.row_grid) :], 0))
    return site.builder.view("frame", first, source.shape[-1:])


class LineSummary(AlongLines):
    """Gives one result for each line, from passes along it."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (*inputs[0].shape[:-1], 1)

    @abstractmethod
    def of_line(self, node: Node, line: Line) -> Expr: ...

    def define(self, node: Node, site: Site) -> Element:
        line = Line(site.builder, node.inputs[0].shape[-1], [line_reader(node, site)])
        result = site.builder.bind("result", self.of_line(node, line))
        return lambda channel: result


class InPasses(AlongLines):
    """Folds its line a few times, and then computes each result by itself."""

    def head_start(self, node: Node) -> int | None:
        """The last pass reads only the element that it replaces, so one long line runs in place."""
        is_long = node.output.rows == 1 and node.output.bytes >= _LONG_LINE_BYTES
        return 0 if is_long and node.reads("float32") and node.output.is_float else None

    def takes_vectors(self, node: Node) -> bool:
        return True

    @abstractmethod
    def of_line(self, node: Node, line: Line) -> Element: ...

    def define(self, node: Node, site: Site) -> Element:
        others = (site.whole(operand).__getitem__ for operand in range(1, len(node.inputs)))
        inputs = [line_reader(node, site), *others]
        return self.of_line(node, Line(site.builder, node.output.row_shape[-1], inputs))
