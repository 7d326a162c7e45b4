"""The elements of a kernel's tensors: loaded where they are stored, and otherwise computed."""

import math
from dataclasses import replace
from typing import NamedTuple

from snugnet.gpu.fusion import Group
from snugnet.gpu.one_thread import with_serial_loops
from snugnet.gpu.sites import ElementSite, Fetch, StandIns, indexed_shape, unflatten
from snugnet.graph.graph import Node
from snugnet.graph.regions import Regions, Span
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Var, as_expr
from snugnet.ir.function import Function
from snugnet.ir.passes.hoist import Pooled, hoist_allocations
from snugnet.ir.passes.prune import prune_unused
from snugnet.ir.types import INT32, DType, Pointer
from snugnet.ir.visit import operands, statements, walk


class AtPosition(NamedTuple):
    """A position in the flattened output, and the values that have been computed there."""

    b: Builder
    position: Expr
    known: dict[Node, Expr]
    indices: dict[tuple[int, ...], tuple[Expr, ...]]
    """The position on each axis, by shape."""


class KernelValues:
    def __init__(self, group: Group, regions: Regions) -> None:
        self.group, self._regions = group, regions
        self.stand_ins = StandIns()
        self.spans: dict[Var, Span] = {}
        """What each pointer that the kernel needs points at."""
        self.allocations: list[Pooled] = []

        self._writers = {regions.span(node.output): node for node in group.members}
        self._buffers: dict[tuple[Span, DType, bool], Buffer] = {}
        self._functions: dict[Node, Function] = {}

    def writer(self, tensor: Tensor) -> Node | None:
        """The node of this kernel that computes a tensor, if it is not loaded."""
        return self._writers.get(self._regions.span(tensor))

    def buffer(
        self, tensor: Tensor, *, is_written: bool = False, element: DType | None = None
    ) -> Buffer:
        """Only an input may be seen as another `element`, since nothing writes it meanwhile."""
        span, dtype = self._regions.span(tensor), element or DType.of(tensor.dtype)
        if (span, dtype, is_written) not in self._buffers:
            pointer, name = Pointer(dtype, not is_written), "result" if is_written else "input"
            buffer = Buffer.declare(name, pointer, [tensor.bytes // dtype.bytes])
            self._buffers[span, dtype, is_written], self.spans[buffer.data] = buffer, span
        return self._buffers[span, dtype, is_written]

    def lanes(self, tensor: Tensor, run: int, most: int) -> int:
        """How many elements one aligned load can take, if they come in runs of a length."""
        start = self._regions.span(tensor).start // tensor.dtype.itemsize
        return 1 if self.writer(tensor) else math.gcd(most, run, start)

    def fetch(self, tensor: Tensor) -> Fetch:
        if (node := self.writer(tensor)) is None:
            return self.buffer(tensor).__getitem__
        if node not in self._functions:
            self._functions[node] = self._function_of(node)
        function = self._functions[node]
        return lambda position: function(position, *function.parameters[1:])

    def store_results(self, point: AtPosition) -> None:
        """Compute and store all that the kernel gives at a position."""
        for node in self.group.stored:
            value = self._element(node, point)
            point.b.store(self.buffer(node.output, is_written=True), point.position, value)

    def finish(self, b: Builder, position: Expr, index: tuple[Expr, ...], value: Expr) -> None:
        """Write the epilogue, which starts from the anchor's element at a position."""
        anchor = self.group.first
        known = {anchor: b.bind("value", value.cast(DType.of(anchor.output.dtype)))}
        indices = {indexed_shape(anchor.output): index} if index else {}
        self.store_results(AtPosition(b, b.bind("position", position), known, indices))

    def closed(self, function: Function) -> Function:
        """Closure conversion: every pointer that the function refers to becomes a parameter."""
        function, allocations = hoist_allocations(
            with_serial_loops(self.stand_ins.resolved(function))
        )
        self.allocations += allocations
        function = prune_unused(function, keep_parameters=True)

        outer = {*self.spans, *(allocation.buffer.data for allocation in self.allocations)}
        parts = (part for step in statements(function.body) for part in walk(*operands(step)))
        used = dict.fromkeys(part for part in parts if isinstance(part, Var) and part in outer)
        own = (parameter for parameter in function.parameters if parameter not in outer)
        return replace(function, parameters=(*own, *used))

    def _function_of(self, node: Node) -> Function:
        b = Builder()
        with b.function(f"{node.operator.name}_at", linkage="inline"):
            b.give(self._element(node, AtPosition(b, b.parameter("position", INT32), {}, {})))
        return self.closed(b.result)

    def _element(self, node: Node, point: AtPosition) -> Expr:
        b, shape = point.b, indexed_shape(node.output)
        if node in point.known:
            return point.known[node]
        if shape not in point.indices:
            point.indices[shape] = unflatten(b, point.position, shape)

        *index, channel = point.indices[shape]
        inputs = [self._operand(node, operand, point) for operand in range(len(node.inputs))]
        element = node.operator.define(
            node, ElementSite(b, node, tuple(index), inputs, self.stand_ins)
        )
        assert element is not None
        dtype = DType.of(node.output.dtype)
        point.known[node] = b.bind("value", as_expr(element(channel), dtype).cast(dtype))
        return point.known[node]

    def _operand(self, node: Node, operand: int, point: AtPosition) -> Fetch:
        tensor = node.inputs[operand]
        is_table = tensor.data is not None and node.row_access(operand) is None
        if not node.operator.is_elementwise or tensor.count != node.output.count or is_table:
            return self.fetch(tensor)

        # The operand is read at the node's own position, however the definition spells that.
        writer = self.writer(tensor)
        value = self._element(writer, point) if writer else self.buffer(tensor)[point.position]
        return lambda position: value
