"""Write a branch or a loop into the driver, around the calls of its subgraphs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from snugnet.graph.control import Branch, Loop, Walk
from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, maximum, minimum
from snugnet.ir.types import INT32
from snugnet.kernels.copying import copying_bytes
from snugnet.schedule.placed import PlacedSchedule


@dataclass(frozen=True)
class ControlWriter:
    """The buffers are the bytes of a node's inputs, of its output and of what it carries."""

    b: Builder
    schedules: Sequence[PlacedSchedule]
    inputs: Sequence[Buffer]
    results: Buffer
    carried: Sequence[Buffer]
    first_row: Expr
    rows: Expr
    run: Callable[[PlacedSchedule, Sequence[Buffer]], list[Expr]]
    """Writes the calls of a subgraph on some inputs, and gives the addresses of its outputs."""

    def write(self, node: Node) -> None:
        if isinstance(operator := node.operator, Loop):
            self._loop(operator)
        elif isinstance(operator, Walk):
            self._walk(operator, node)
        else:
            assert isinstance(operator, Branch)
            self._branch(operator)

    def _branch(self, branch: Branch) -> None:
        b, (condition, *captured) = self.b, self.inputs
        places = list(map(self.results.address, branch.offsets))
        with b.if_(_is_true(condition)):
            for side, arm in zip((b.then, b.otherwise), self.schedules, strict=True):
                with side():
                    self._keep(arm, self.run(arm, captured), places)

    def _loop(self, loop: Loop) -> None:
        b, (body,), carried = self.b, self.schedules, []
        for initial, offset in zip(self.inputs[: loop.carried], loop.offsets, strict=False):
            carried.append(b.view("carried", self.results.address(offset), initial.shape))
            b.call(copying_bytes(), initial.count, carried[-1].data, initial.data)

        goes_on, trip = _is_true(carried[0]), None
        if loop.most_trips is not None:
            trip = b.variable("trip", 0)
            goes_on &= trip.value < loop.most_trips

        with b.while_(goes_on):
            sources = self.run(body, [*carried, *self.inputs[loop.carried :]])
            self._keep(body, sources, self._places(loop, body, sources))
            if trip is not None:
                b.assign(trip, trip.value + 1)

    def _walk(self, walk: Walk, node: Node) -> None:
        b, (body,), inputs = self.b, self.schedules, list(self.inputs)
        with b.when(self.first_row.equals(0)):
            for carried, (_, start) in zip(self.carried, walk.handed_on, strict=True):
                if start is not None:
                    b.call(copying_bytes(), carried.count, carried.data, inputs[start].data)
                    inputs[start] = carried

        with b.serial("trip", self.rows) as trip:
            for operand, tensor in enumerate(node.inputs[: walk.sequences]):
                size = tensor.row_bytes
                inputs[operand] = b.view("item", inputs[operand].address(trip * size), [size])
            places = [
                *(carried.data for carried in self.carried),
                *(self.results.address(trip * node.output.row_bytes + at) for at in walk.offsets),
            ]
            self._keep(body, self.run(body, inputs), places)

    def _places(self, loop: Loop, body: PlacedSchedule, sources: Sequence[Expr]) -> list[Expr]:
        """Where each of an iteration's results goes. The body's last outputs index the lists."""
        places: list[Operand] = list(loop.offsets)
        outputs = body.graph.outputs
        for output, (result, items) in enumerate(loop.lists.items(), start=len(places)):
            position = self.b.view("position", sources[output], [1], outputs[output].dtype)[0]
            item = minimum(maximum(position, 0), items - 1).cast(INT32)
            places[result] = item * outputs[result].bytes + loop.offsets[result]
        return list(map(self.results.address, places))

    def _keep(self, inner: PlacedSchedule, sources: Sequence[Expr], places: Sequence[Expr]) -> None:
        self.b.comment("Keep the subgraph's results.")
        for tensor, source, place in zip(inner.graph.outputs, sources, places, strict=False):
            self.b.call(copying_bytes(), tensor.bytes, place, source)


def _is_true(flag: Buffer) -> Expr:
    return flag[0].cast(INT32) > 0
