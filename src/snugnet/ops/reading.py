"""Reading an input by its full index, whether the kernel has its row or all of it."""

from collections.abc import Callable, Sequence

from snugnet.graph.graph import Node
from snugnet.graph.operator import Site
from snugnet.ir import Expr
from snugnet.ir.expr import Operand


def reader(node: Node, site: Site, operand: int) -> Callable[[Sequence[Operand]], Expr]:
    """With a row access, the leading positions must be those of the row that it declares."""
    tensor = node.inputs[operand]
    if node.row_access(operand) is None:
        whole = site.whole(operand)
        return lambda index: whole[index]
    row = site.row(operand)
    return lambda index: row[index[len(tensor.row_grid) :]]
