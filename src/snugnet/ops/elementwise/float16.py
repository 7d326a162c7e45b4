"""Float16, which C99 lacks. A value is stored as its 16 bits, and computed with as a float32."""

from collections.abc import Sequence

import numpy as np

from snugnet.graph.graph import Node
from snugnet.ir import Builder, Expr
from snugnet.ir.float16 import narrow_to_half, widen_half
from snugnet.ops.elementwise.broadcasting import Elementwise


class OnHalves(Elementwise):
    """An operator on floats, where any of the node's tensors may be float16."""

    converts = True

    name: str
    operator: Elementwise

    def multiplies(self, node: Node) -> int:
        return self.operator.multiplies(node)

    def apply(self, b: Builder, node: Node, values: Sequence[Expr]) -> Expr:
        wide = [
            widen_half()(value) if tensor.dtype == np.float16 else value
            for value, tensor in zip(values, node.inputs, strict=True)
        ]
        result = self.operator.apply(b, node, wide)
        return narrow_to_half()(result) if node.output.dtype == np.float16 else result
