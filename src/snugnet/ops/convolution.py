"""Convolution of [batch, height, width, channel] tensors.

Depthwise convolution is the case of one group for each input channel, and a dense layer is the
1x1 case over a view of its input.
"""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.structure import View
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ir import Builder, Expr
from snugnet.ops.accumulate import DotRows
from snugnet.ops.activation import Clamp, Clamping
from snugnet.ops.columns import columns_inside
from snugnet.ops.filter_arithmetic import (
    Arithmetic,
    in_floats,
    in_integers,
    in_wide_integers,
    requantizer,
)
from snugnet.ops.integer_filter import IntegerFilter, analyze_filter
from snugnet.ops.pad import Pad
from snugnet.ops.space_batch import Margins, SpaceToBatch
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
    """Integers may be summed in 64 bits, and are then scaled with a single rounding."""
    has_packed_weights: bool = False
    """They lie between -8 and 7, and only a target that wants speed alone may widen them."""

    def groups(self, node: Node) -> int:
        return node.inputs[0].shape[3] // self.weights.shape[3]

    def is_depthwise(self, node: Node) -> bool:
        return self.groups(node) == node.inputs[0].shape[3] == node.output.shape[3]

    def multiplies_bytes(self, node: Node) -> bool:
        """Whether inputs, weights and outputs are all int8, as the tuned integer kernels need."""
        is_int8 = node.reads("int8") and node.output.dtype == np.int8
        return is_int8 and self.integer_filter(node).has_byte_weights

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
        if isinstance(producer.operator, SpaceToBatch):
            return self._dilated(node, producer, producer.operator)
        return self._with_transposed_weights(node, producer)

    def _dilated(self, node: Node, producer: Node, dealing: SpaceToBatch) -> list[Node] | None:
        """Convolve the pixels before they are dealt out, with the block as the dilation."""
        source, output = producer.inputs[0], node.output
        is_strided = self.rows.stride > 1 or self.columns.stride > 1
        fitted = dealing.with_output_shape(producer, node.inputs[0].shape)
        if is_strided or fitted is None or not source.is_coded_like(node.inputs[0]):
            return None
        view, dealing = fitted

        def without(crops: Margins) -> Node | None:
            axes = zip(
                (self.rows, self.columns), dealing.blocks, dealing.padding, crops, strict=True
            )
            rows, columns = (
                _spread(window, block).padded(before - crop[0], after - crop[1])
                for window, block, (before, after), crop in axes
            )
            if min(rows.before, rows.after, columns.before, columns.after) < 0:
                return None
            batch, height, width, _ = view.output.shape
            shape = (
                batch,
                rows.output_extent(height),
                columns.output_extent(width),
                output.shape[3],
            )
            dilated = replace(self, rows=rows, columns=columns)
            return Node(dilated, (view.output,), replace(output, shape=shape), node.origin)

        no_margins = ((0, 0), (0, 0))
        whole, dealt = without(no_margins), SpaceToBatch(dealing.blocks, no_margins, without)
        assert whole is not None
        return [view, whole, Node(dealt, (whole.output,), output, producer.origin)]

    def _with_transposed_weights(self, node: Node, producer: Node) -> list[Node] | None:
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
        if depth % produced.row_elements or self.weights.dtype != source.dtype:
            return None
        if self.has_packed_weights:
            return None
        if not (node.reads("float32") or self.multiplies_bytes(node)):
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
            node,
            shape,
            lambda b, total, channel: requantizer(b, constants, self.clamp, node.output)(
                total, channel
            ),
        )

    def integer_filter(self, node: Node) -> IntegerFilter:
        if node not in _FILTERS:
            source, output = node.inputs[0], node.output
            _FILTERS[node] = analyze_filter(
                source, self.weights, self.bias, output, self.clamp, self.has_wide_sums
            )
        return _FILTERS[node]

    def float_filter(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The weights, expanded to float32, and the bias."""
        assert self.weights.data is not None
        weights = self.weights.data.astype(np.float32, copy=False)
        if (coding := self.weights.quantization) is not None:
            with np.errstate(over="ignore"):
                weights = (weights - self.weights.zero_point) * coding.scales[:, None, None, None]
        if self.bias is None or self.bias.data is None:
            return weights, np.zeros(len(weights), np.float32)
        return weights, self.bias.data.reshape(-1)

    def define(self, node: Node, site: Site) -> Element:
        b, groups, width = site.builder, self.groups(node), node.inputs[0].shape[2]
        outputs, _, _, depth = self.weights.shape
        arithmetic = self._arithmetic(b, node)

        def element(channel: Expr) -> Expr:
            total = b.variable("total", arithmetic.initial(channel))
            first = b.bind("first", channel / (outputs // groups) * depth if groups > 1 else 0)
            with b.serial("tap_y", self.rows.size) as tap_y:
                row = site.row(0, tap_y)
                with (
                    columns_inside(b, self.columns, site.index[2], width) as (tap_x, column),
                    b.serial("i", depth) as i,
                ):
                    weight = arithmetic.weights[channel, tap_y, tap_x, i]
                    b.assign(
                        total, total.value + arithmetic.product(row[column, first + i], weight)
                    )
            return arithmetic.finish(total.value, channel)

        return element

    def _arithmetic(self, b: Builder, node: Node) -> Arithmetic:
        weights, clamp, output = self.weights, self.clamp, node.output
        is_packed = self.has_packed_weights
        if output.is_float:
            return in_floats(b, weights, self.float_filter()[1], clamp, output, is_packed)
        if self.has_wide_sums:
            return in_wide_integers(b, node.inputs[0], weights, self.bias, clamp, output, is_packed)
        return in_integers(b, weights, self.integer_filter(node), clamp, output, is_packed)


def _spread(window: Window, block: int) -> Window:
    """The window over all pixels, for one over every `block`th."""
    dilation = window.dilation * block if window.size > 1 else 1
    return Window(window.size, 1, dilation, window.before * block, window.after * block)
