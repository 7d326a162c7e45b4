"""The import rule for products of matrices."""

from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import reshaped
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError
from snugnet.importers.tflite.operation import Operation, Rule
from snugnet.ops.matmul import MatrixProduct
from snugnet.ops.multiply import product_factor
from snugnet.ops.transpose import transposition


def batch_matmul(op: Operation) -> list[Node]:
    operands = op.input(0), op.input(1)
    if [tensor.dtype.name for tensor in operands] == ["int16", "int8"]:
        op.expect_types(operands, ("int16", "int8", "int16"))
    else:
        op.expect_one_type(*operands)

    left, left_nodes = _oriented(op, operands[0], "AdjX")
    right, right_nodes = _oriented(op, operands[1], "AdjY")
    try:
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        raise MalformedError("its batches of matrices do not broadcast") from None
    if left.shape[-1] != right.shape[-2]:
        raise MalformedError("its matrices do not fit each other")
    op.expect_output_shape((*batch, left.shape[-2], right.shape[-1]))

    product = op.node(MatrixProduct(), left, right)
    op.expect_modest_factor(lambda: product_factor(product), bits=23)
    return [*left_nodes, *right_nodes, product]


def _oriented(op: Operation, tensor: Tensor, option: str) -> tuple[Tensor, list[Node]]:
    """An input with the output's axes, transposed if the option says so, and what computes it."""
    rank = len(op.output.shape)
    if not 2 <= len(tensor.shape) <= rank:
        raise MalformedError("an input is no matrix, or has more axes than the output")

    shape, order = (*[1] * rank, *tensor.shape)[-rank:], tuple(range(rank))
    if op.options.get(option):
        order = (*order[:-2], rank - 1, rank - 2)
    oriented = replace(tensor, shape=tuple(shape[axis] for axis in order))

    if tensor.data is not None:
        return replace(oriented, data=tensor.data.reshape(shape).transpose(order).copy()), []
    view = reshaped(tensor, shape, op.origin)
    return oriented, [view, *transposition(view.output, order, oriented, op.origin)]


RULES = {
    "BATCH_MATMUL": Rule(batch_matmul),
}
