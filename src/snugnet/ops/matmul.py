"""Products of batches of matrices. The batch axes broadcast."""

from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.ir import Expr
from snugnet.ir.expr import Operand
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import FLOAT32, INT32, INT64, DType
from snugnet.ops.fixed_point import Scaling, rescale, rescale_wide
from snugnet.ops.multiply import product_factor
from snugnet.ops.reading import reader


@dataclass(frozen=True)
class MatrixProduct(Operator):
    """Both inputs have as many axes as the output."""

    name = "matrix_product"

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        source, output = node.inputs[operand], node.output
        is_in_row = operand == 0 or len(output.shape) > 3
        return RowAccess() if is_in_row and source.row_grid == output.row_grid else None

    def multiplies(self, node: Node) -> int:
        return node.output.count * node.inputs[0].shape[-1]

    def define(self, node: Node, site: Site) -> Element:
        b, output, (*batch, row) = site.builder, node.output, site.index
        dtype = {"float32": FLOAT32, "int8": INT32, "int16": INT64}[output.dtype.name]
        readers = [reader(node, site, operand) for operand in range(2)]

        def factor(operand: int, *position: Operand) -> Expr:
            tensor = node.inputs[operand]
            item = (
                0 if extent == 1 else at for at, extent in zip(batch, tensor.shape, strict=False)
            )
            value = readers[operand]([*item, *position]).cast(dtype)
            return value if tensor.is_float else value - tensor.zero_point

        def element(column: Expr) -> Expr:
            total = b.variable("total", 0, dtype)
            with b.serial("i", node.inputs[0].shape[-1]) as i:
                b.assign(total, total.value + factor(0, row, i) * factor(1, i, column))
            if output.is_float:
                return total.value

            scaling, scale = (
                Scaling.nearest(product_factor(node)),
                rescale_wide if dtype == INT64 else rescale,
            )
            result = scale(total.value, scaling.multiplier, scaling.shift) + output.zero_point
            return saturate(result, DType.of(output.dtype))

        return element
