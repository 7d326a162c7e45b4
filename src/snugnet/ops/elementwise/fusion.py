"""Fuse elementwise layers: any function of one byte into a table, and plain numbers into one pass.

A group grows backward from its last layer, over results that nothing else reads. It never needs
more tensors at once than its layers did, so it costs no RAM.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from snugnet.graph.graph import Graph, Node
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.float16 import storable
from snugnet.ir.types import INT32, DType
from snugnet.ops.elementwise.activations import Curve
from snugnet.ops.elementwise.broadcasting import Elementwise
from snugnet.ops.elementwise.chain import Chain, LookUpByChannel
from snugnet.ops.elementwise.formula import Formula, LookUp
from snugnet.ops.elementwise.lookup_tables import evaluated
from snugnet.ops.elementwise.min_max import Extreme

_ENTRIES = 256
_MOST_LINKS = 8
_FEWEST_FOR_A_TABLE = 32
"""A layer of fewer elements does not repay a new table's flash."""
_MOST_TABLES, _FEWEST_FOR_EACH_TABLE = 8, 1024
"""Bounds on the channels that each get a table, and on a channel's elements."""


@dataclass(frozen=True)
class _Group:
    links: Sequence[Node]

    @property
    def output(self) -> Tensor:
        return self.links[-1].output

    @cached_property
    def sources(self) -> list[Tensor]:
        inner = {link.output for link in self.links}
        read = (tensor for link in self.links for tensor in link.inputs if tensor not in inner)
        return list(dict.fromkeys(read))

    @cached_property
    def variables(self) -> list[Tensor]:
        return [tensor for tensor in self.sources if tensor.data is None]

    @cached_property
    def tables(self) -> int:
        """How many tables would give the output from one byte of input. Zero if none can."""
        output, variables = self.output, self.variables
        if len(variables) != 1 or variables[0].shape != output.shape:
            return 0
        if any(tensor.dtype.name not in ("int8", "uint8") for tensor in (*variables, output)):
            return 0
        wide = [t for t in self.sources if t.data is not None and t.count > 1]
        if any(tensor.count != tensor.shape[-1] for tensor in wide):
            return 0
        return output.shape[-1] if wide else 1

    def chain(self) -> Node:
        """The layer has the first one's number, and all the names."""
        name = "_".join(dict.fromkeys(link.operator.name for link in self.links))
        names = (origin.name for origin in dict.fromkeys(link.origin for link in self.links))
        origin = replace(self.links[0].origin, name="+".join(names))
        return Node(Chain(name, self.links, self.sources), tuple(self.sources), self.output, origin)


def fuse_elementwise(graph: Graph, *, prefers_vectors: bool) -> Graph:
    """Where a core `prefers_vectors`, a lone layer that takes them does not become a table."""
    readers, results = graph.readers(), set(graph.results)
    places = {node.output: place for place, node in enumerate(graph.nodes)}

    def groups_ending_in(last: Node) -> Iterator[_Group]:
        group = _Group([last])
        for _ in range(_MOST_LINKS):
            yield group
            inner = [
                places[tensor]
                for tensor in group.variables
                if tensor in places
                and isinstance(graph.nodes[places[tensor]].operator, Elementwise)
                and tensor.shape == last.output.shape
                and tensor not in results
                and all(reader in group.links for reader in readers[tensor])
            ]
            if not inner:
                return
            links = [graph.nodes[max(inner)], *group.links]
            group = _Group(sorted(links, key=lambda link: places[link.output]))

    nodes: list[Node] = []
    absorbed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in absorbed:
            continue
        groups = groups_ending_in(node) if isinstance(node.operator, Elementwise) else ()
        for group in reversed(list(groups)):
            if fused := _as_table(group, prefers_vectors) or _as_one_pass(group):
                absorbed.update(group.links)
                node = fused
                break
        nodes.append(node)
    return replace(graph, nodes=tuple(reversed(nodes)))


def _as_one_pass(group: _Group) -> Node | None:
    links, output = group.links, group.output
    if len(links) == 1 or not (_are_vectors_of_floats(links) or _are_plain_integers(links)):
        return None

    # The group waits for no more whole tensors than its last layer, or only for one layer's.
    def whole(tensors: Sequence[Tensor]) -> int:
        return sum(tensor.data is None and tensor.count == output.count for tensor in set(tensors))

    is_one_layers = any(set(group.variables) <= set(link.inputs) for link in links)
    is_lean = is_one_layers or whole(group.variables) <= whole(links[-1].inputs)
    return group.chain() if is_lean else None


def _are_vectors_of_floats(links: Sequence[Node]) -> bool:
    are_floats = all(link.reads("float32") and link.output.dtype == "float32" for link in links)
    return are_floats and all(link.operator.is_channelwise(link) for link in links)


def _are_plain_integers(links: Sequence[Node]) -> bool:
    """Such a chain takes no vectors, so most of its links must be formulas, which take none."""
    formulas = sum(isinstance(link.operator, Formula) for link in links)
    extremes = sum(isinstance(link.operator, Extreme) for link in links)
    tensors = (tensor for link in links for tensor in (*link.inputs, link.output))
    are_integers = all(tensor.dtype.kind in "iu" for tensor in tensors)
    return are_integers and formulas + extremes == len(links) and formulas > extremes


def _as_table(group: _Group, prefers_vectors: bool) -> Node | None:
    if not _repays_tables(group, prefers_vectors):
        return None
    (first, *others), (source,) = group.links, group.variables
    if not others and isinstance(first.operator, Curve):
        # The interpreter would only copy this table, and an unrolled cell has hundreds.
        return replace(first, operator=first.operator.as_table(source, first.output))
    chain = group.chain()

    def entry(b: Builder, index: Expr) -> Expr:
        def operand(tensor: Tensor) -> Expr:
            if tensor.data is None:
                return (index % _ENTRIES + int(source.lowest)).cast(DType.of(source.dtype))
            values = b.constant("operand", storable(tensor.data).ravel())
            return values[index // _ENTRIES % tensor.count]

        assert isinstance(chain.operator, Chain)
        return chain.operator.apply(b, chain, list(map(operand, chain.inputs))).cast(INT32)

    indices, name = np.arange(group.tables * _ENTRIES, dtype=np.int32), chain.operator.name
    results = evaluated(entry, indices).astype(group.output.dtype)
    if group.tables == 1:
        return replace(chain, operator=LookUp(results, name), inputs=(source,))
    origins = Tensor.constant("origins", (indices[::_ENTRIES] - source.lowest).astype(np.int16))
    return replace(chain, operator=LookUpByChannel(name, results), inputs=(source, origins))


def _repays_tables(group: _Group, prefers_vectors: bool) -> bool:
    (first, *others), count = group.links, group.output.count
    if group.tables != 1:
        is_few = 0 < group.tables <= min(_MOST_TABLES, count // _FEWEST_FOR_EACH_TABLE)
        return is_few and bool(others) and not prefers_vectors
    if not others and isinstance(first.operator, LookUp):
        return False
    if any(isinstance(link.operator, Curve | LookUp) for link in group.links):
        return True
    is_vectors = prefers_vectors and not others and first.operator.is_channelwise(first)
    return count >= _FEWEST_FOR_A_TABLE and not is_vectors
