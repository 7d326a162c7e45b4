"""Convolution of [batch, height, width, channel] tensors.

Depthwise convolution is the case of one group for each input channel, and a dense layer is the
1x1 case over a view of its input.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.shapes import convolved
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.numerics.activation import Clamping
from snugnet.numerics.filter import Filter
from snugnet.numerics.filter_arithmetic import arithmetic_of, float_finisher, requantizer
from snugnet.numerics.summation import LONGEST_PLAIN_PRODUCT, Total
from snugnet.numerics.weight_codes import BlockScales
from snugnet.ops.movement.pad import Pad
from snugnet.ops.movement.space_batch import Margins, SpaceToBatch
from snugnet.ops.movement.transpose import Transpose
from snugnet.ops.reduction.row_by_row import DotRows, Finisher
from snugnet.ops.window.taps import each_tap

_FILTERS: WeakKeyDictionary[Node, Filter] = WeakKeyDictionary()
"""Every kernel that is offered a node asks for the same analysis of its weights."""
_ONE_SIDED = 0.9
"""By what share of a channel's weights those of one sign must lead, for it to be like a mean."""


class FlashPrice(NamedTuple):
    """The cycles that a kernel may add to each output pixel, for each byte that it saves."""

    code: float = 0
    constants: float = 0


class Convolution(Clamping):
    """The weights are constant, and shaped [output channel, row, column, channel in the group]."""

    name = "convolution"
    converts = True

    weights: Tensor
    bias: Tensor | None
    rows: Window = Window()
    columns: Window = Window()
    has_wide_sums: bool = False
    has_packed_weights: bool = False
    block_scales: BlockScales | None = None
    """`Filter` explains these three."""
    shares_weights: bool = False
    """Whether another layer has equal weights."""
    price: FlashPrice = FlashPrice()

    @property
    def weight_data(self) -> bytes:
        assert self.weights.data is not None
        return self.weights.data.tobytes()

    def kernel_name(self, node: Node) -> str:
        window = f"{self.rows.size}x{self.columns.size}"
        channels = f"{node.inputs[0].shape[3]}to{node.output.shape[3]}"
        if self.groups(node) > 1:
            kind = "depthwise" if self.weights.shape[3] == 1 else "grouped"
            return f"{kind}_{window}_{channels}"
        if window != "1x1":
            return f"conv_{window}_{channels}"
        return f"{'dense' if node.inputs[0].shape[1:3] == (1, 1) else 'pointwise'}_{channels}"

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return convolved((self.rows, self.columns), inputs[0], self.weights, self.bias)

    def groups(self, node: Node) -> int:
        return node.inputs[0].shape[3] // self.weights.shape[3]

    def is_depthwise(self, node: Node) -> bool:
        return self.groups(node) == node.inputs[0].shape[3] == node.output.shape[3]

    def filter(self, node: Node) -> Filter:
        if node not in _FILTERS:
            _FILTERS[node] = Filter(
                node.inputs[0],
                self.weights,
                self.bias,
                node.output,
                self.clamp,
                self.has_wide_sums,
                self.has_packed_weights,
                self.block_scales,
                self.shares_weights,
            )
        return _FILTERS[node]

    def of_channels(self, node: Node, channels: range) -> "Convolution":
        """The same filter for only some neighbouring output channels."""
        own = self.filter(node).of_channels(slice(channels.start, channels.stop))
        return replace(self, weights=own.weights, bias=own.bias, block_scales=own.block_scales)

    def needs_partial_sums(self, node: Node) -> bool:
        """Weights of both signs keep a running total small, and so its rounding too."""
        depth = self.weights.count // self.weights.shape[0]
        if not node.output.is_float or depth <= LONGEST_PLAIN_PRODUCT:
            return False
        signs = np.sign(self.filter(node).float_weights).sum(axis=(1, 2, 3))
        return bool((np.abs(signs) > _ONE_SIDED * depth).any())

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
        if isinstance(producer.operator, Pad):
            return self._with_padding(node, producer, producer.operator)
        return self._with_transposed_weights(node, producer)

    def _with_padding(self, node: Node, producer: Node, pad: Pad) -> list[Node] | None:
        """A signal is padded before it becomes an image."""
        nodes = pad.reshaped(producer, node.inputs[0].shape)
        if nodes is None or not producer.output.is_coded_like(node.inputs[0]):
            return None
        absorbed = self.absorb(node, nodes.pop(), is_only_reader=False)
        return absorbed and [*nodes, *absorbed]

    def _dilated(self, node: Node, producer: Node, batching: SpaceToBatch) -> list[Node] | None:
        """Convolve before the `SpaceToBatch`, with its block as the dilation."""
        g, source = GraphBuilder.replacing(producer), producer.inputs[0]
        is_strided = self.rows.stride > 1 or self.columns.stride > 1
        fitted = batching.with_output_shape(producer, node.inputs[0].shape)
        if is_strided or fitted is None or not source.is_coded_like(node.inputs[0]):
            return None
        image, batching = g.reshape(source, fitted[0]), fitted[1]

        def without(crops: Margins) -> Node | None:
            axes = zip(
                (self.rows, self.columns), batching.blocks, batching.padding, crops, strict=True
            )
            rows, columns = (
                _spread(window, block).padded(before - crop[0], after - crop[1])
                for window, block, (before, after), crop in axes
            )
            if min(rows.before, rows.after, columns.before, columns.after) < 0:
                return None
            own = GraphBuilder.replacing(node)
            own.add(replace(self, rows=rows, columns=columns), image, like=node.output)
            return own.nodes[0]

        no_margins = ((0, 0), (0, 0))
        whole = without(no_margins)
        assert whole is not None
        g.nodes.append(whole)
        batched = g.add(SpaceToBatch(batching.blocks, no_margins, without), whole.output)
        return g.finish([batched], [node.output])

    def _with_transposed_weights(self, node: Node, producer: Node) -> list[Node] | None:
        """A dense layer on a transposed, flattened item transposes its weights instead."""
        transpose, transposed, (source,) = producer.operator, producer.output, node.inputs
        is_dense = self.rows == self.columns == Window() and self.groups(node) == 1
        if not (is_dense and isinstance(transpose, Transpose) and transpose.order[0] == 0):
            return None
        if source.shape[3] * transposed.shape[0] != transposed.count or self.block_scales:
            return None

        assert self.weights.data is not None
        by_axis = self.weights.data.reshape(-1, *transposed.shape[1:])
        data = by_axis.transpose(np.argsort(transpose.order)).reshape(self.weights.shape)
        g, dense = (
            GraphBuilder.replacing(node),
            replace(self, weights=replace(self.weights, data=data)),
        )
        flattened = g.view(producer.inputs[0], replace(source))
        return g.finish([g.add(dense, flattened, like=node.output)], [node.output])

    def along_height(self, node: Node) -> Operator | None:
        if self.block_scales and min(self.weights.shape[1:3]) > 1:
            return None  # Its blocks follow the order of its taps.
        assert self.weights.data is not None
        data = np.ascontiguousarray(self.weights.data.swapaxes(1, 2))
        weights = replace(self.weights, shape=data.shape, data=data)
        return replace(self, weights=weights, rows=self.columns, columns=self.rows)

    def row_by_row(self, node: Node, produced: Tensor) -> list[Node] | None:
        if (parts := self.as_dot(node, produced.row_elements)) is None:
            return None
        dot, finisher = parts
        _, rows, length = dot.weights.shape
        items = node.inputs[0].count // (rows * length)
        if node.output.is_float and items > 1 and rows == 1:
            return None  # Each item is one row, so the filter streams as it is, and faster.
        return dot.nodes(node, (items, rows, length), finisher)

    def as_dot(self, node: Node, length: int) -> tuple[DotRows, Finisher] | None:
        """A dense layer, on rows so long: the filter covers all of each item, or one pixel."""
        (source,), depth = node.inputs, self.weights.count // self.weights.shape[0]
        windows = (self.rows, self.columns)
        is_plain = (
            not any(w.is_padded or w.dilation > 1 for w in windows) and self.groups(node) == 1
        )
        covers_item = self.weights.shape[1:3] == source.shape[1:3]
        if not is_plain or not (covers_item or windows == (Window(), Window())):
            return None
        is_hybrid = (
            source.is_float and self.weights.dtype == np.int8 and not self.weights.zero_point
        )
        if depth % length or not (is_hybrid or self.weights.dtype in (source.dtype, np.float16)):
            return None
        if self.filter(node).is_narrow or self.needs_partial_sums(node):
            return None

        numbers, shape = self.filter(node), (-1, depth // length, length)
        if numbers.is_float and is_hybrid:
            assert self.weights.data is not None
            dot = DotRows(self.weights.data.reshape(shape), np.zeros_like(numbers.float_bias))
            return dot, lambda b, total, channel: float_finisher(b, numbers)(total, channel)
        if numbers.is_float:
            dot = DotRows(numbers.unscaled_weights.reshape(shape), numbers.float_bias)
            return dot, lambda b, total, _: self.clamp.apply(total, node.output)
        if not numbers.is_int8:
            return None
        constants = numbers.integer
        dot = DotRows(constants.weights.reshape(shape), constants.folded_bias().astype(np.int32))
        return dot, lambda b, total, channel: requantizer(b, numbers)(total, channel)

    def define(self, node: Node, site: Site) -> Element:
        b, groups, shape = site.builder, self.groups(node), node.inputs[0].shape
        outputs, _, _, depth = self.weights.shape
        arithmetic, windows = arithmetic_of(b, self.filter(node)), (self.rows, self.columns)

        def element(channel: Expr) -> Expr:
            initial, terms = arithmetic.initial(channel), self.weights.count // outputs
            total = Total(b, initial, terms, longest_plain=LONGEST_PLAIN_PRODUCT)
            first = b.bind("first", channel / (outputs // groups) * depth if groups > 1 else 0)
            with each_tap(site, total, windows, shape) as (taps, read), total.loop("i", depth) as i:
                weight = arithmetic.weights[channel, *taps, i]
                total.add(arithmetic.product(read(first + i), weight))
            return arithmetic.finish(total.value, channel)

        return element


def _spread(window: Window, block: int) -> Window:
    """The window over all pixels, for one over every `block`th."""
    dilation = window.dilation * block if window.size > 1 else 1
    return Window(window.size, 1, dilation, window.before * block, window.after * block)
