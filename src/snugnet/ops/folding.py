"""Constant folding of small nodes, so that arithmetic on shapes gives constants."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from snugnet.graph.evaluation import result_of
from snugnet.graph.graph import Node
from snugnet.graph.structure import is_layout
from snugnet.graph.tensor import Tensor
from snugnet.ir import IRError
from snugnet.ops.custom.operator import Custom

_MOST_ELEMENTS = 256
"""Larger tensors are slow to interpret, and their results may take more flash than they do."""


def folded(
    nodes: Sequence[Node], given: Mapping[Tensor, NDArray[Any]] = MappingProxyType({})
) -> dict[Tensor, NDArray[Any]]:
    """The value of each node's output, where the node is small and reads only known values."""
    known: dict[Tensor, NDArray[Any]] = {}
    for node in nodes:
        values = [v for t in node.inputs if (v := known.get(t, given.get(t, t.data))) is not None]
        is_small = all(tensor.count <= _MOST_ELEMENTS for tensor in (*node.inputs, node.output))
        is_plain = all(tensor.dtype.name != "float16" for tensor in node.inputs)
        is_plain &= node.output.dtype.kind != "c" or is_layout(node)
        if is_small and is_plain and values and len(values) == len(node.inputs):
            # A custom operator may call C, which no interpreter runs. Its node then stays.
            with suppress(IRError) if isinstance(node.operator, Custom) else nullcontext():
                known[node.output] = result_of(node, values)
    return known
