"""Convolution of [batch, height, width, channel] tensors.

Depthwise convolution is the case of one group for each input channel, and a dense layer is the
1x1 case over a view of its input.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import as_expr
from snugnet.ir.types import INT32, INT64, UINT32, DType
from snugnet.ops.accumulate import DotRows
from snugnet.ops.activation import Clamp, Clamping
from snugnet.ops.columns import columns_inside
from snugnet.ops.fixed_point import INT32_MAX, rescale, rescale_wide
from snugnet.ops.integer_filter import IntegerFilter, analyze_filter, channel_bias, channel_scalings
from snugnet.ops.pad import Pad
from snugnet.ops.transpose import Transpose

_FILTERS: WeakKeyDictionary[Node, IntegerFilter] = WeakKeyDictionary()
"""Every kernel that is offered for a node asks for the same analysis."""


@dataclass(frozen=True)
class Convolution(Clamping):
    """The weights are constant, and shaped [output channel, row, column, channel in the group]."""

    name = "convolution"

    weights: Tensor
    bias: Tensor | None
    rows: Window = Window()
    columns: Window = Window()
    clamp: Clamp = Clamp()
    has_wide_sums: bool = False
    """Int16 inputs may be summed in 64 bits, and are then scaled differently."""

    def groups(self, node: Node) -> int:
        return node.inputs[0].shape[3] // self.weights.shape[3]

    def is_depthwise(self, node: Node) -> bool:
        """Whether each output channel reads only the input channel of the same number."""
        return self.groups(node) == node.inputs[0].shape[3] == node.output.shape[3]

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess(self.rows, node.inputs[0].zero_point)

    def multiplies(self, node: Node) -> int:
        return node.output.count * self.weights.count // self.weights.shape[0]

    def absorb(self, node: Node, producer: Node, is_only_reader: bool) -> list[Node] | None:
        pad = producer.operator
        if not isinstance(pad, Pad) or not pad.adds_only_zero_pixels(producer):
            return None
        rows, columns = self.rows.padded(*pad.amounts[1]), self.columns.padded(*pad.amounts[2])
        padded = replace(self, rows=rows, columns=columns)
        return [replace(node, operator=padded, inputs=producer.inputs)]

    def absorb_through_views(self, node: Node, producer: Node) -> list[Node] | None:
        """A dense layer on a transposed, flattened item transposes its weights instead."""
        transpose, transposed, (source,) = producer.operator, producer.output, node.inputs
        is_dense = self.rows == self.columns == Window() and self.groups(node) == 1
        if not (is_dense and isinstance(transpose, Transpose) and transpose.order[0] == 0):
            return None
        if source.shape[3] * transposed.shape[0] != transposed.count:
            return None

        assert self.weights.data is not None
        by_axis = self.weights.data.reshape(-1, *transposed.shape[1:])
        data = by_axis.transpose(np.argsort(transpose.order)).reshape(self.weights.shape)
        view = Node(View(), producer.inputs, replace(source), node.origin)
        dense = replace(self, weights=replace(self.weights, data=data))
        return [view, replace(node, operator=dense, inputs=(view.output,))]

    def along_height(self, node: Node) -> Operator | None:
        assert self.weights.data is not None
        data = np.ascontiguousarray(self.weights.data.swapaxes(1, 2))
        weights = replace(self.weights, shape=data.shape, data=data)
        return replace(self, weights=weights, rows=self.columns, columns=self.rows)

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        """A dense layer: the filter covers all of each item, or each item is one pixel."""
        (source,), depth = node.inputs, self.weights.count // self.weights.shape[0]
        windows = (self.rows, self.columns)
        is_plain = (
            not any(w.is_padded or w.dilation > 1 for w in windows) and self.groups(node) == 1
        )
        covers_item = self.weights.shape[1:3] == source.shape[1:3]
        if not is_plain or not (covers_item or windows == (Window(), Window())):
            return None
        if depth % produced.row_elements or self.has_wide_sums:
            return None

        shape = (source.count // depth, depth // produced.row_elements, produced.row_elements)
        if node.output.is_float:
            weights, bias = self.float_filter()
            dot = DotRows(weights.reshape(-1, *shape[1:]), bias)
            return dot.nodes(node, shape, lambda b, total, _: self.clamp.apply(total, node.output))

        constants = self.integer_filter(node)
        dot = DotRows(
            constants.weights.reshape(-1, *shape[1:]), constants.folded_bias().astype(np.int32)
        )
        return dot.nodes(
            node, shape, lambda b, total, channel: self._requantizer(b, node)(total, channel)
        )

    def integer_filter(self, node: Node) -> IntegerFilter:
        if node not in _FILTERS:
            source, output = node.inputs[0], node.output
            _FILTERS[node] = analyze_filter(source, self.weights, self.bias, output, self.clamp)
        return _FILTERS[node]

    def float_filter(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The weights and the bias."""
        assert self.weights.data is not None
        if self.bias is None or self.bias.data is None:
            return self.weights.data, np.zeros(self.weights.shape[0], np.float32)
        return self.weights.data, self.bias.data.reshape(-1)

    def define(self, node: Node, site: Site) -> Element:
        if node.output.is_float:
            return self._define_float(node, site)
        return (self._define_wide if self.has_wide_sums else self._define_integer)(node, site)

    def _define_float(self, node: Node, site: Site) -> Element:
        b, (weight_values, bias_values) = site.builder, self.float_filter()
        weights, bias = b.constant("weights", weight_values), b.constant("bias", bias_values)

        def element(channel: Expr) -> Expr:
            total = b.variable("total", 0.0)
            self._accumulate(node, site, channel, weights, total, lambda x, w: x * w)
            return self.clamp.apply(total.value + bias[channel], node.output)

        return element

    def _define_integer(self, node: Node, site: Site) -> Element:
        b, constants = site.builder, self.integer_filter(node)
        weights = b.constant("weights", constants.weights)
        bias = _per_channel(b, "bias", constants.bias.astype(np.int32))
        requantize, dtype = self._requantizer(b, node), _sum_type(constants)

        def product(x: Expr, weight: Expr) -> Expr:
            return ((x.cast(INT32) - constants.input_zero_point) * weight.cast(INT32)).cast(dtype)

        def element(channel: Expr) -> Expr:
            total = b.variable("total", bias(channel), dtype)
            self._accumulate(node, site, channel, weights, total, product)
            return requantize(total.value.cast(INT32), channel)

        return element

    def _define_wide(self, node: Node, site: Site) -> Element:
        assert self.weights.data is not None
        b, scalings = site.builder, channel_scalings(node.inputs[0], self.weights, node.output)
        weights = b.constant("weights", self.weights.data)
        bias = b.constant("bias", channel_bias(self.weights, self.bias))
        multiplier = _per_channel(
            b, "multipliers", np.array([s.multiplier for s in scalings], np.int32)
        )
        shift = _per_channel(b, "shifts", np.array([s.shift for s in scalings], np.int8))

        def product(x: Expr, weight: Expr) -> Expr:
            return (x.cast(INT32) * weight.cast(INT32)).cast(INT64)

        def element(channel: Expr) -> Expr:
            total = b.variable("total", bias[channel])
            self._accumulate(node, site, channel, weights, total, product)
            return self.clamp.apply(
                rescale_wide(total.value, multiplier(channel), shift(channel)), node.output
            )

        return element

    def _requantizer(self, b: Builder, node: Node) -> Callable[[Expr, Expr], Expr]:
        """What turns a channel's sum into its output."""
        constants = self.integer_filter(node)
        multiplier = _per_channel(b, "multipliers", constants.multipliers.astype(np.int32))
        shift = _per_channel(b, "shifts", constants.shifts.astype(np.int8))
        dtype = _sum_type(constants)

        def requantize(total: Expr, channel: Expr) -> Expr:
            scaled = rescale(total, multiplier(channel), shift(channel))
            shifted = scaled.cast(dtype) + as_expr(constants.output_zero_point).cast(dtype)
            return self.clamp.apply(shifted.cast(INT32), node.output)

        return requantize

    def _accumulate(
        self,
        node: Node,
        site: Site,
        channel: Expr,
        weights: Buffer,
        total: Buffer,
        product: Callable[[Expr, Expr], Expr],
    ) -> None:
        b, groups = site.builder, self.groups(node)
        outputs, _, _, depth = self.weights.shape
        first = b.bind("first", channel / (outputs // groups) * depth if groups > 1 else 0)

        with b.serial("tap_y", self.rows.size) as tap_y:
            row, width = site.row(0, tap_y), node.inputs[0].shape[2]
            with (
                columns_inside(b, self.columns, site.index[2], width) as (tap_x, column),
                b.serial("i", depth) as i,
            ):
                term = product(row[column, first + i], weights[channel, tap_y, tap_x, i])
                b.assign(total, total.value + term)


def _sum_type(constants: IntegerFilter) -> DType:
    """A sum that can overflow must wrap, as it does in TensorFlow Lite Micro."""
    return INT32 if constants.magnitudes.max() <= INT32_MAX else UINT32


def _per_channel(b: Builder, name: str, values: NDArray[Any]) -> Element:
    """An int32 for each channel: from a table, unless all are equal."""
    if np.all(values == values[0]):
        return lambda channel: as_expr(int(values[0]))
    table = b.constant(name, values)
    return lambda channel: table[channel].cast(INT32)
