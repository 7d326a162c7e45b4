"""Several layers on an image as one, which computes each output pixel from the input's bytes.

Nothing between the layers is stored, and no pixel is computed that the last does not need.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator, RowAccess, Site
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const
from snugnet.ir.types import INT32, DType
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.elementwise.formula import LookUp
from snugnet.ops.image.pixels import Picks, Positions, Taps, picked, selection_of, taps_of
from snugnet.ops.movement.concatenate import Concatenate
from snugnet.ops.window.resize import WHOLE_SHARE, blend_between, rounded_blend

_DOWN, _ACROSS = 1, 2
"""The axes of an image."""
_CYCLES_PER_SAMPLE = 4


class Sample(NamedTuple):
    """One channel of a tensor, at the row and the column that each output pixel leads back to."""

    image: Tensor
    rows: Positions
    columns: Positions
    channel: int


class PixelPass(Operator):
    """Each link rounds to its own output's type, as it would in memory."""

    name: str
    links: Sequence[Node]
    """Selections, bilinear resizes, joins of channels and elementwise nodes, in their order."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return self.links[-1].output.shape

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return self.links[-1].output.dtype

    @cached_property
    def writers(self) -> dict[Tensor, Node]:
        return {link.output: link for link in self.links}

    @cached_property
    def results(self) -> list[Sample]:
        rows, columns, channels = Picks.whole(output := self.links[-1].output)
        return [Sample(output, rows, columns, channel) for channel in channels]

    @cached_property
    def operands(self) -> dict[Sample, list[Sample]]:
        """All that an output pixel takes, each after its own operands. The input's have none."""
        found: dict[Sample, list[Sample]] = {}

        def visit(sample: Sample) -> None:
            if sample not in found:
                link = self.writers.get(sample.image)
                operands = list(_operands(link, sample)) if link else []
                for operand in operands:
                    visit(operand)
                found[sample] = operands

        for result in self.results:
            visit(result)
        return found

    @cached_property
    def loads(self) -> list[Sample]:
        return [sample for sample in self.operands if sample.image not in self.writers]

    @cached_property
    def row_taps(self) -> list[Positions]:
        return sorted({load.rows for load in self.loads})

    def origin(self, sample: Sample) -> Sample:
        """Where a sample's value is computed or loaded, if its own link only hands that on."""
        link = self.writers.get(sample.image)
        if link is None or (computes(link) and not _changes_nothing(link)):
            return sample
        return self.origin(self.operands[sample][0])

    def row_access(self, node: Node, operand: int) -> RowAccess:
        (first, *others), height = self.row_taps, node.output.height
        if not others and first == tuple(range(first[0], first[0] + height)):
            return RowAccess(Window(before=-first[0]))
        return RowAccess(Window(1 + len(others)), sources=tuple(zip(first, *others, strict=True)))

    def portable_cycles(self, node: Node) -> float:
        """A sample that is only moved costs nothing."""
        links = (self.writers.get(sample.image) for sample in self.operands)
        samples = sum(link is None or computes(link) for link in links)
        return _CYCLES_PER_SAMPLE * samples * node.output.count / node.output.shape[3]

    def define(self, node: Node, site: Site) -> None:
        values, line = list(map(_PixelWriter(self, site).value, self.results)), site.line
        for channel, value in enumerate(values):
            site.builder.store(line, channel, value)


def computes(link: Node) -> bool:
    return isinstance(link.operator, Elementwise) or taps_of(link) is not None


def _operands(link: Node, sample: Sample) -> Iterator[Sample]:
    (_, rows, columns, channel), source = sample, link.inputs[0]
    if taken := selection_of(link):
        rows, columns = picked(taken.rows, rows), picked(taken.columns, columns)
        yield Sample(source, rows, columns, taken.channels[channel])
    elif taps := taps_of(link):
        for down in taps[0][:2]:
            for across in taps[1][:2]:
                yield Sample(source, picked(down, rows), picked(across, columns), channel)
    elif isinstance(link.operator, Concatenate):
        parts = [(part, own) for part in link.inputs for own in range(part.shape[3])]
        yield Sample(parts[channel][0], rows, columns, parts[channel][1])
    else:
        for image in (tensor for tensor in link.inputs if tensor.data is None):
            yield Sample(image, rows, columns, channel % image.shape[3])


class SampleWriter:
    """Writes the elementwise links that lead from some known samples to others."""

    def __init__(self, operator: PixelPass, b: Builder, known: dict[Sample, Expr]) -> None:
        self._operator, self._b, self._values = operator, b, known
        self._functions: dict[Node, Callable[[Sequence[Expr]], Expr]] = {}

    def value(self, sample: Sample) -> Expr:
        if sample not in self._values:
            self._write(sample)
        return self._values[sample]

    def _write(self, sample: Sample) -> None:
        self._keep(sample, self._compute(self._operator.writers[sample.image], sample))

    def _keep(self, sample: Sample, value: Expr) -> None:
        self._values[sample] = self._b.bind("value", value.cast(DType.of(sample.image.dtype)))

    def _compute(self, link: Node, sample: Sample) -> Expr:
        operands = list(map(self.value, self._operator.operands[sample]))
        if not isinstance(link.operator, Elementwise) or _changes_nothing(link):
            return operands[0]

        if link not in self._functions:
            self._functions[link] = link.operator.prepared(self._b, link)
        variables = iter(operands)
        values = [
            next(variables) if tensor.data is None else _of_channel(tensor.data, sample.channel)
            for tensor in link.inputs
        ]
        return self._functions[link](values)


class _PixelWriter(SampleWriter):
    """Writes one output pixel. Its samples share their tables, addresses and shares."""

    def __init__(self, operator: PixelPass, site: Site) -> None:
        super().__init__(operator, site.builder, {})
        self._site = site
        self._entries: dict[tuple[int, str, Positions], Expr] = {}
        self._pixels: dict[tuple[Positions, Positions], Buffer] = {}

    def _write(self, sample: Sample) -> None:
        if (link := self._operator.writers.get(sample.image)) is None:
            self._keep(sample, self._load(sample))
        elif taps := taps_of(link):
            self._blend(sample, taps)
        else:
            super()._write(sample)

    def _blend(self, sample: Sample, taps: Sequence[Taps]) -> None:
        """Channels of bytes go together, corner by corner, so that they fit the registers."""
        b, operands, stored = self._b, self._operator.operands, DType.of(sample.image.dtype)
        down = self._entry("down", _DOWN, taps[0].shares[list(sample.rows)])
        across = self._entry("across", _ACROSS, taps[1].shares[list(sample.columns)])
        totals = {other: const(0) for other in operands if other[:3] == sample[:3]}
        if len(totals) == 1 or stored.bytes > 1 or not down.dtype.is_integer:
            corners = list(map(self.value, operands[sample]))
            self._keep(sample, blend_between(b, corners, down)(across))
            return

        lower_right = b.bind("share", down * across)
        upper_right = b.bind("share", across * WHOLE_SHARE - lower_right)
        upper_left = (WHOLE_SHARE - down) * WHOLE_SHARE - upper_right
        shares = upper_left, upper_right, down * WHOLE_SHARE - lower_right, lower_right

        for corner, share in enumerate(shares):
            share = b.bind("share", share)
            for other, total in totals.items():
                term = self.value(operands[other][corner]).cast(INT32) * share
                totals[other] = b.bind("sum", total + term)
        for other, total in totals.items():
            self._keep(other, rounded_blend(b, total, stored))

    def _load(self, sample: Sample) -> Expr:
        columns, offset, span = _place_of(sample, self._operator.loads)
        if (key := (sample.rows, columns)) not in self._pixels:
            row = self._site.row(0, self._operator.row_taps.index(sample.rows))
            table = np.array(columns, np.min_scalar_type(max(columns)))
            first = row.address((self._entry("column", _ACROSS, table).cast(INT32), 0))
            self._pixels[key] = self._b.view("pixels", first, (span, sample.image.shape[3]))
        return self._pixels[key][offset, sample.channel]

    def _entry(self, name: str, axis: int, table: NDArray[Any]) -> Expr:
        """A table's entry for the output's row or column. Evenly spaced integers need no table."""
        b, at, entries = self._b, self._site.index[axis], tuple(table.tolist())
        if (key := (axis, table.dtype.kind, entries)) not in self._entries:
            step, *others = set(np.diff(entries).tolist()) or {0}
            is_even = table.dtype.kind != "f" and not others
            entry = at * step + entries[0] if is_even else b.constant(f"{name}_table", table)[at]
            self._entries[key] = b.bind(name, entry)
        return self._entries[key]


def _place_of(load: Sample, loads: Sequence[Sample]) -> tuple[Positions, int, int]:
    """Columns that differ by a constant share an address: its columns, the offset, and the span."""
    steps = np.diff(load.columns)
    starts = [other.columns[0] for other in loads if np.array_equal(np.diff(other.columns), steps)]
    offset = load.columns[0] - min(starts)
    return tuple(at - offset for at in load.columns), offset, max(starts) - min(starts) + 1


def _of_channel(constant: NDArray[Any], channel: int) -> Expr:
    return const(constant.flat[channel % constant.size].item(), DType.of(constant.dtype))


def _changes_nothing(link: Node) -> bool:
    """As when pixels are normalised into the very scale that they have."""
    operator, (source, *_) = link.operator, link.inputs
    return isinstance(operator, LookUp) and np.array_equal(
        operator.results, np.arange(256) + source.lowest
    )
