"""Products of batches of matrices. The batch axes broadcast."""

from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import Operand, as_expr, const
from snugnet.ir.types import FLOAT32, UINT32, DType
from snugnet.ops.activation import Clamp
from snugnet.ops.filter_arithmetic import UINT64, sum_finisher
from snugnet.ops.reading import reader


@dataclass(frozen=True)
class MatrixProduct(Operator):
    """Both inputs have as many axes as the output.

    Integers are multiplied without their zero points. If the output is not quantized, it is their
    sum, which wraps.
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
        readers = [reader(node, site, operand) for operand in range(2)]

        def factor(operand: int, *position: Operand) -> Expr:
            tensor = node.inputs[operand]
            item = (
                0 if extent == 1 else at for at, extent in zip(batch, tensor.shape, strict=False)
            )
            value = readers[operand]([*item, *position]).cast(dtype)
            return value if tensor.is_float else value - as_expr(tensor.zero_point).cast(dtype)

        def element(column: Expr) -> Expr:
            total = b.variable("total", 0, dtype)
            with b.serial("i", node.inputs[0].shape[-1]) as i:
                b.assign(total, total.value + factor(0, row, i) * factor(1, i, column))
            return finish(total.value, const(0))

        return element


def _sum_type(output: Tensor) -> DType:
    if output.is_float:
        return FLOAT32
    is_scaled_int16 = output.dtype.name == "int16" and output.quantization is not None
    return UINT64 if is_scaled_int16 or output.dtype.itemsize == 8 else UINT32
