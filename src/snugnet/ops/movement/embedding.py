"""Looking up rows in a constant table that stays quantized, coded or float16."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site, Surroundings
from snugnet.graph.tensor import Shape, Tensor
from snugnet.ir.types import FLOAT32, DType
from snugnet.numerics.filter_arithmetic import factor_reader
from snugnet.numerics.stored_weights import store_weights
from snugnet.numerics.weight_codes import BlockScales
from snugnet.ops.movement.gather import nearest_inside


class Embedding(Operator):
    """From [pick] indices to [pick, element]. The table may have a scale for each row."""

    name = "embedding"

    table: Tensor
    is_packed: bool = False
    block_scales: BlockScales | None = None
    gives_floats: bool = True
    """Or else the table's stored integers."""

    def output_shape(self, inputs: Sequence[Tensor]) -> Shape:
        return (inputs[0].count, self.table.shape[1])

    def output_dtype(self, inputs: Sequence[Tensor]) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.gives_floats else self.table.dtype

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return RowAccess() if node.inputs[0].row_grid == node.output.row_grid else None

    def in_rows(self, node: Node, around: Surroundings) -> list[Node]:
        g = GraphBuilder.replacing(node)
        each = g.reshape(node.inputs[0], (node.output.rows, 1))
        return g.finish([g.add(self, each, like=node.output)], [node.output])

    def define(self, node: Node, site: Site) -> Element:
        assert self.table.data is not None
        b, (pick,) = site.builder, site.index
        stored = store_weights(b, self.table.data, self.is_packed, self.block_scales)
        index = site.row(0)[0] if node.row_access(0) else site.whole(0)[pick]
        row = nearest_inside(b, index, self.table.shape[0])
        if not self.gives_floats:
            return lambda element: stored[row, element].cast(DType.of(self.table.dtype))
        real = factor_reader(b, self.table, FLOAT32)
        return lambda element: real(stored[row, element], row)
