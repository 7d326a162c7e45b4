"""Looking up float rows in a constant table that stays in its small form."""

from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, Site
from snugnet.graph.tensor import Tensor
from snugnet.ir.types import FLOAT32
from snugnet.ops.filter_arithmetic import factor_reader
from snugnet.ops.gather import nearest_inside
from snugnet.ops.stored_weights import store_weights


@dataclass(frozen=True)
class Embedding(Operator):
    """From [pick] indices to [pick, element]. The table may have a scale for each row."""

    name = "embedding"

    table: Tensor
    is_packed: bool = False

    def define(self, node: Node, site: Site) -> Element:
        assert self.table.data is not None
        b, (pick,) = site.builder, site.index
        stored = store_weights(b, self.table.data, self.is_packed)
        real = factor_reader(b, self.table, FLOAT32)
        row = nearest_inside(b, site.whole(0)[pick], self.table.shape[0])
        return lambda element: real(stored[row, element], row)
