"""Import rules for products of matrices, and for looking up a matrix's rows."""

import math
from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import as_shape
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Operation, Rule
from snugnet.importers.tflite.tensors import storage_of
from snugnet.importers.tflite.weights import (
    Filter,
    before_dequantizing,
    check_weight_scales,
    read_weights,
    rearranged,
)
from snugnet.ops.embedding import Embedding
from snugnet.ops.gather import gather_along
from snugnet.ops.matmul import MatrixProduct
from snugnet.ops.quantize import Dequantize
from snugnet.ops.stored_weights import halved
from snugnet.text import quoted


def batch_matmul(op: Operation) -> list[Node]:
    source, rank = op.input(0), len(op.output.shape)
    if not all(2 <= len(op.input(operand).shape) <= rank for operand in range(2)):
        raise MalformedError("an input is no matrix, or has more axes than the output")
    op.expect_one_type(source)
    column_axis = len(op.input(1).shape) - (2 if op.options.get("AdjY") else 1)
    weights = read_weights(op, column_axis, is_matrix=True)

    left, left_nodes = _oriented(op, source, "AdjX")
    right, right_nodes = _oriented(op, weights, "AdjY")
    try:
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        raise MalformedError("its batches of matrices do not broadcast") from None
    depth, columns = right.shape[-2:]
    if left.shape[-1] != depth:
        raise MalformedError("its matrices do not fit each other")
    op.expect_output_shape((*batch, left.shape[-2], columns))

    if right.data is not None and right.count == depth * columns:
        by_column, _ = rearranged(op, right, (depth, 1, 1, columns), (3, 1, 2, 0))
        return [*left_nodes, *Filter(op, by_column, bias=None).dense(left)]
    return [*left_nodes, *right_nodes, op.node(MatrixProduct(), left, right)]


def _oriented(op: Operation, tensor: Tensor, option: str) -> tuple[Tensor, list[Node]]:
    """An input with the output's axes, transposed if the option says so, and what computes it."""
    rank = len(op.output.shape)
    shape, order = (*[1] * rank, *tensor.shape)[-rank:], tuple(range(rank))
    if op.options.get(option):
        order = (*order[:-2], rank - 1, rank - 2)
    return rearranged(op, tensor, shape, order)


def embedding_lookup(op: Operation) -> list[Node]:
    indices, table, output = op.input(0, rank=1), op.input(1), op.output
    if indices.dtype.name != "int32" or len(table.shape) < 2:
        raise MalformedError("it needs int32 indices, and a table of at least two axes")
    op.expect_output_shape((*indices.shape, *table.shape[1:]))

    is_hybrid = (table.dtype.name, output.dtype.name) == ("int8", "float32")
    if is_hybrid:
        check_weight_scales(table, 0)
    elif table.dtype != output.dtype:
        raise NotSupportedError(f"{table.dtype} to {output.dtype} is not supported")

    table = before_dequantizing(table, 0)
    if table.data is not None and output.is_float:
        length = math.prod(table.shape[1:])
        rows, _ = rearranged(op, table, (table.shape[0], length), (0, 1))
        result = replace(output, shape=(indices.count, length))
        embedding = Embedding(halved(rows), storage_of(table).is_packed)
        return as_shape(op.node(embedding, indices, output=result), output)
    if not is_hybrid:
        return gather_along(table, indices, 0, 0, output, op.origin)

    if table.quantization is not None and len(table.quantization.scales) > 1:
        raise NotSupportedError(f"{quoted(table.name)} must be constant to have several scales")
    picked = replace(table, shape=output.shape)
    return [*gather_along(table, indices, 0, 0, picked, op.origin), op.node(Dequantize(), picked)]


RULES = {
    "BATCH_MATMUL": Rule(
        batch_matmul,
        ("float32", "int8", "int16"),
        "The batch axes broadcast; one constant matrix on the right makes a dense layer.",
    ),
    "EMBEDDING_LOOKUP": Rule(
        embedding_lookup,
        ("float32", "int8"),
        "An int8 or int4 table may give floats, with a scale for each row.",
    ),
}
