"""Import rules for products of matrices, and for looking up a matrix's rows."""

from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Rule, TfliteOp
from snugnet.importers.tflite.requantizing import requantizing
from snugnet.importers.tflite.weights import (
    check_weight_scales,
    read_embedding,
    read_layer,
    read_weights,
)
from snugnet.ops.compose.indexing import embed, gather_along
from snugnet.ops.compose.matrices import matmul
from snugnet.ops.compose.movement import transpose_matrices
from snugnet.ops.elementwise.quantize import Dequantize
from snugnet.support.text import quoted


def batch_matmul(op: TfliteOp) -> Tensor:
    g, rank = op.net, len(op.output.shape)
    if not all(2 <= len(op.input(operand).shape) <= rank for operand in range(2)):
        raise MalformedError("an input is no matrix, or has more axes than the output")
    op.expect_one_type(op.input(0))

    column_axis = len(op.input(1).shape) - (2 if op.options.get("AdjY") else 1)
    left, right = g.with_rank(op.input(0), rank), read_weights(op, column_axis, is_matrix=True)
    left = transpose_matrices(g, left) if op.options.get("AdjX") else left
    right = transpose_matrices(g, right) if op.options.get("AdjY") else right
    return matmul(g, read_layer(op, right, bias=None), left)


def embedding_lookup(op: TfliteOp) -> Tensor:
    indices, table, output = op.input(0, rank=1), op.input(1), op.output
    if indices.dtype.name != "int32" or len(table.shape) < 2:
        raise MalformedError("it needs int32 indices, and a table of at least two axes")

    is_hybrid = (table.dtype.name, output.dtype.name) == ("int8", "float32")
    if is_hybrid:
        check_weight_scales(table, 0)
    elif table.dtype != output.dtype:
        raise NotSupportedError(f"{table.dtype} to {output.dtype} is not supported")

    if embedding := read_embedding(table, output):
        return embed(op.net, embedding, indices)
    if is_hybrid and table.quantization is not None and len(table.quantization.scales) > 1:
        raise NotSupportedError(f"{quoted(table.name)} must be constant to have several scales")
    picked = gather_along(op.net, table, indices, 0)
    return op.add(Dequantize(), picked) if is_hybrid else picked


RULES = {
    "BATCH_MATMUL": Rule(
        batch_matmul,
        ("float32", "int8", "int16"),
        "The batch axes broadcast; constant matrices on the right make dense layers.",
    ),
    "EMBEDDING_LOOKUP": Rule(
        requantizing(embedding_lookup, 1),
        ("float32", "int8"),
        "An int8, int4 or int2 table may give floats, with a scale for each row or block.",
    ),
}
