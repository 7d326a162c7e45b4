"""The logarithm of a sum of exponentials, which neither overflows nor loses small terms."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Site
from snugnet.ir import Expr, libm
from snugnet.ir.expr import select
from snugnet.ops.arithmetic import greatest
from snugnet.ops.reading import reader
from snugnet.ops.reduce import Reduction


@dataclass(frozen=True)
class LogSumExp(Reduction):
    name = "log_sum_exp"

    def define(self, node: Node, site: Site) -> Element:
        b, read = site.builder, reader(node, site, 0)

        @contextmanager
        def each_value(channel: Expr) -> Iterator[Expr]:
            index = [*site.index, channel]
            with ExitStack() as loops:
                for axis in sorted(self.axes):
                    index[axis] = loops.enter_context(b.serial("i", node.inputs[0].shape[axis]))
                yield b.bind("x", read(index))

        def element(channel: Expr) -> Expr:
            largest = b.variable("largest", -math.inf)
            with each_value(channel) as x:
                b.assign(largest, greatest(largest.value, x))

            b.comment("The largest term is 1, which would swallow the small ones.")
            rest, ties = b.variable("rest", 0.0), b.variable("ties", -1.0)
            with each_value(channel) as x:
                is_less = b.bind("is_less", x < largest.value)
                b.assign(rest, rest.value + select(is_less, libm("exp", x - largest.value), 0))
                b.assign(ties, ties.value + (~is_less).cast("float32"))
            return largest.value + libm("log1p", rest.value + ties.value)

        return element
