"""Looking up float rows in a constant table that stays quantized, coded or float16."""

from collections.abc import Sequence

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, Surroundings
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir.types import FLOAT32
from snugnet.numerics.filter_arithmetic import factor_reader
from snugnet.numerics.stored_weights import store_weights
from snugnet.numerics.weight_codes import BlockScales
from snugnet.ops.movement.gather import nearest_inside


class Embedding(Operator):
    """From [pick] indices to [pick, element]. The table may have a scale for each row."""

    name = "embedding"
    gives = "float32"

    table: Tensor
    is_packed: bool = False
    block_scales: BlockScales | None = None

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (inputs[0].count, self.table.shape[1])

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return RowAccess() if node.inputs[0].row_grid == node.output.row_grid else None

    def in_rows(self, node: Node, around: Surroundings) -> list[Node]:
        g = GraphBuilder.replacing(node)
        each = g.reshape(node.inputs[0], (node.output.rows, 1))
        return g.finish([g.add(self, each)], [node.output])

    def define(self, node: Node, site: Site) -> Element:
        assert self.table.data is not None
        b, (pick,) = site.builder, site.index
        stored = store_weights(b, self.table.data, self.is_packed, self.block_scales)
        real = factor_reader(b, self.table, FLOAT32)
        index = site.row(0)[0] if node.row_access(0) else site.whole(0)[pick]
        row = nearest_inside(b, index, self.table.shape[0])
        return lambda element: real(stored[row, element], row)
