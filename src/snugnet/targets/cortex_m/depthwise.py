"""Integer depthwise convolution has two kernels. The cycle estimates choose between them."""

from snugnet.graph.graph import Node
from snugnet.ops.convolution import Convolution
from snugnet.targets.cortex_m.depthwise_quads import by_quads
from snugnet.targets.cortex_m.depthwise_strips import by_strips
from snugnet.targets.cortex_m.requantize import scaling_of
from snugnet.targets.kernel import Kernel


def offer_depthwise(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, Convolution) or operator.weights.shape[3] != 1:
        return None
    if operator.groups(node) == 1 and not operator.is_depthwise(node):
        return None  # Every channel reads the same inputs, so a general convolution is faster.
    scaling = scaling_of(node)
    if scaling is None:
        return None

    offered = (offer(node, operator, scaling) for offer in (by_quads, by_strips))
    return min(filter(None, offered), key=lambda kernel: kernel.cycles(1), default=None)
