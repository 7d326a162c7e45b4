"""The general convolution: one to three spatial axes, and weights that need not be constant.

`Convolution` is the case of two axes and constant weights, which alone has tuned kernels.
"""

from contextlib import ExitStack
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, RowAccess, Site
from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.ir.types import FLOAT32, UINT32
from snugnet.ops.activation import Clamp, Clamping
from snugnet.ops.columns import columns_inside
from snugnet.ops.filter_arithmetic import UINT64, factor_reader, sum_finisher


@dataclass(frozen=True)
class Correlation(Clamping):
    """The inputs are a channels-last source, the weights, and perhaps a bias.

    The weights are shaped [output channel, *taps, channel in the group]. Integers are multiplied
    without their zero points, and the sum wraps. It is scaled only if the output is quantized.
    Quantized weights on a float source count as their real values.
    """

    name = "correlation"

    windows: tuple[Window, ...]
    clamp: Clamp = Clamp()
    has_wide_sums: bool = False
    """Integers are summed in 64 bits, and then scaled with a single rounding."""

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return RowAccess(self.windows[0], node.inputs[0].zero_point) if operand == 0 else None

    def multiplies(self, node: Node) -> int:
        weights = node.inputs[1]
        return node.output.count * weights.count // weights.shape[0]

    def define(self, node: Node, site: Site) -> Element:
        b, (source, weights, *bias), output = site.builder, node.inputs, node.output
        depth = weights.shape[-1]
        groups = source.shape[-1] // depth

        dtype = FLOAT32 if output.is_float else UINT64 if self.has_wide_sums else UINT32
        source_factor, weight_factor = (
            factor_reader(b, source, dtype),
            factor_reader(b, weights, dtype),
        )
        finish = sum_finisher(b, source, weights, self.clamp, output)

        def element(channel: Expr) -> Expr:
            total = b.variable("total", 0, dtype)
            group = channel / (weights.shape[0] // groups)
            first = b.bind("first", group * depth if groups > 1 else 0)

            with b.serial("tap_y", self.windows[0].size) as tap_y, ExitStack() as loops:
                row, taps, position = site.row(0, tap_y), [tap_y], []
                for axis, window in enumerate(self.windows[1:], 2):
                    inside = columns_inside(b, window, site.index[axis], source.shape[axis])
                    tap, at = loops.enter_context(inside)
                    taps.append(tap)
                    position.append(at)

                with b.serial("i", depth) as i:
                    value = source_factor(row[(*position, first + i)], channel)
                    weight = weight_factor(site.whole(1)[(channel, *taps, i)], channel)
                    b.assign(total, total.value + value * weight)

            if bias:
                b.assign(total, total.value + site.whole(2).flatten()[channel].cast(dtype))
            return finish(total.value, channel)

        return element
