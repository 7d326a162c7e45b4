"""Products of batches of matrices. The batch axes broadcast."""

from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import Operand
from snugnet.ir.types import FLOAT32, UINT32, DType
from snugnet.ops.activation import Clamp
from snugnet.ops.filter_arithmetic import UINT64, factor_reader, sum_finisher
from snugnet.ops.reading import reader


@dataclass(frozen=True)
class MatrixProduct(Operator):
    """Both inputs have as many axes as the output.

    Integers are multiplied without their zero points. If the output is not quantized, it is their
    sum, which wraps. The right input may have a scale for each column, even in a float product.
    """

    name = "matrix_product"

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        source, output = node.inputs[operand], node.output
        is_in_row = operand == 0 or len(output.shape) > 3
        return RowAccess() if is_in_row and source.row_grid == output.row_grid else None

    def multiplies(self, node: Node) -> int:
        return node.output.count * node.inputs[0].shape[-1]

    def define(self, node: Node, site: Site) -> Element:
        b, output, (*batch, row) = site.builder, node.output, site.index
        dtype = _sum_type(output)
        finish = sum_finisher(b, node.inputs[0], node.inputs[1], Clamp(), output)
        factors = [factor_reader(b, tensor, dtype) for tensor in node.inputs]
        readers = [reader(node, site, operand) for operand in range(2)]

        def factor(operand: int, column: Expr, *position: Operand) -> Expr:
            tensor = node.inputs[operand]
            item = (
                0 if extent == 1 else at for at, extent in zip(batch, tensor.shape, strict=False)
            )
            return factors[operand](readers[operand]([*item, *position]), column)

        def element(column: Expr) -> Expr:
            total = b.variable("total", 0, dtype)
            with b.serial("i", node.inputs[0].shape[-1]) as i:
                b.assign(
                    total, total.value + factor(0, column, row, i) * factor(1, column, i, column)
                )
            return finish(total.value, column)

        return element


def _sum_type(output: Tensor) -> DType:
    if output.is_float:
        return FLOAT32
    is_scaled_int16 = output.dtype.name == "int16" and output.quantization is not None
    return UINT64 if is_scaled_int16 or output.dtype.itemsize == 8 else UINT32
