"""Resizing a signal, whose moments are too short to take a step each.

Its taps repeat every few outputs. With those phases as one row, a sliding window describes them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.types import INT32

_MOST_TAPS, _MOST_PHASES = 16, 32
_SHORT_ROW, _LONG_ROW = 16, 128
"""In bytes: a shorter row does not repay a step of its own, and a longer one hardly notices it."""
_MOST_STEPS = 2048


def by_moments(g: GraphBuilder, listing: Operator, x: Tensor) -> Tensor | None:
    """Apply an operator that lists the taps of each row. None if that takes too many steps."""
    node = Node(listing, (x,), g.tensor(listing.output_shape([x]), x), g.origin)
    access, output = node.row_access(0), node.output
    assert access is not None and access.sources is not None

    periods = math.gcd(x.height, output.height)
    stride, phases = x.height // periods, output.height // periods
    taps = np.array(access.sources) - np.arange(output.height)[:, None] // phases * stride
    before = max(-int(taps.min()), 0)
    size = max(int(taps.max()) + 1, stride) + before

    is_listable = output.rows <= _MOST_STEPS and output.row_bytes >= _SHORT_ROW
    is_periodic = size <= _MOST_TAPS and phases <= _MOST_PHASES
    if is_periodic and not (is_listable and output.row_bytes >= _LONG_ROW):
        window = Window(size, stride, before=before, after=size - before - stride)
        return g.add(InPhases(listing.name, node, window, (taps + before).astype(np.uint8)), x)
    return g.add(listing, x) if is_listable else None


class InPhases(Operator):
    """Gives [batch, period, phase, ...]."""

    name: str
    inner: Node
    window: Window
    taps: NDArray[np.uint8]
    """For each of the inner node's rows and its taps, the tap of the window."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        batch, height, *line = self.inner.output.shape
        periods = inputs[0].height // self.window.stride
        return (batch, periods, height // periods, *line)

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess(self.window)

    def is_channelwise(self, node: Node) -> bool:
        return self.inner.operator.is_channelwise(self.inner)

    def multiplies(self, node: Node) -> int:
        return self.inner.operator.multiplies(self.inner)

    def define(self, node: Node, site: Site) -> Element | None:
        b, (item, period, phase, *others) = site.builder, site.index
        index = (item, b.bind("moment", period * node.output.shape[2] + phase), *others)
        phase_site = _PhaseSite(site, b, index, b.constant("taps", self.taps))
        return self.inner.operator.define(self.inner, phase_site)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _PhaseSite:
    """As much of a site as an operator uses that only reads rows."""

    outer: Site
    builder: Builder
    index: tuple[Expr, ...]
    taps: Buffer

    def row(self, operand: int, tap: Expr | int = 0) -> Buffer:
        return self.outer.row(operand, self.taps[self.index[1], tap].cast(INT32))
