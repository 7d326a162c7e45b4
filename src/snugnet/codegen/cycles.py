"""The modelled cycles of a finished schedule: the scheduler's estimates, and what those leave out.

A kernel's estimate serves to compare schedules, so it omits what all of them pay alike. Above
all, it takes an operation on floats for one cycle. Here those are counted in the kernel's IR.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from snugnet.codegen.work import Arguments, OperationCounter
from snugnet.graph.control import Control
from snugnet.kernels.kernel import Port, Role
from snugnet.schedule.cost import call_cycles
from snugnet.schedule.layer_functions import Argument, LoweredKernel
from snugnet.schedule.placed import PlacedSchedule, subgraphs_of
from snugnet.schedule.steps import Layer, Step
from snugnet.targets.platform import Platform


class ModelledCycles:
    """Each figure is worked out when it is first asked for."""

    def __init__(self, schedule: PlacedSchedule, platform: Platform) -> None:
        self._schedule, self._scale = schedule, platform.cycles_per_estimate
        self.counter, self._without_floats = OperationCounter(platform.floats), OperationCounter()
        self._added: dict[PlacedSchedule, Mapping[Layer, float]] = {}

    @property
    def added(self) -> float:
        """What a run takes beyond its estimate."""
        return sum(self.added_by_layer(self._schedule).values())

    @property
    def of_run(self) -> float:
        """With the waiting for slow flash and for slower pools."""
        return self._schedule.cycles + self.added

    @cached_property
    def of_pushes(self) -> tuple[int, ...]:
        """Of the push that fills each block of a streamed input. The others compute nothing."""
        schedule = self._schedule
        pushes: list[float] = []
        for step in schedule.steps:
            if step.layer is schedule.steps[0].layer:
                pushes.append(0)
            else:
                pushes[-1] += call_cycles(step.layer.node, step.layer.kernel, step.count)
                pushes[-1] += self._added_to_step(schedule, step)
        return tuple(map(round, pushes))

    def of_call(self, kernel: LoweredKernel, layer: Layer, rows: int) -> float:
        return call_cycles(layer.node, layer.kernel, rows) + self._added_to(kernel, layer, rows)

    def added_by_layer(self, schedule: PlacedSchedule) -> Mapping[Layer, float]:
        """In one run of the model's own graph, or of a subgraph."""
        if schedule not in self._added:
            added = self._added[schedule] = defaultdict(float)
            for step in schedule.steps:
                added[step.layer] += self._added_to_step(schedule, step)
        return self._added[schedule]

    def _added_to_step(self, schedule: PlacedSchedule, step: Step) -> float:
        layer, node = step.layer, step.layer.node
        if not isinstance(node.operator, Control):
            return self._added_to(schedule.kernels[layer], layer, step.count)
        inside = max(sum(self.added_by_layer(each).values()) for each in subgraphs_of(layer))
        return inside * node.operator.runs * step.count / node.domain.rows

    def _added_to(self, kernel: LoweredKernel, layer: Layer, rows: int) -> float:
        added, node = 0.0, layer.node
        if self._scale != 1:
            added += (self._scale - 1) * call_cycles(node, layer.kernel, rows)
        has_floats = any(x.is_float for x in (*node.inputs, node.output))
        if any(self.counter.floats) and has_floats and kernel.function.body:
            call = kernel.function, typical_arguments(kernel, layer, rows)
            added += self.counter.work(*call).total - self._without_floats.work(*call).total
        return added


def typical_arguments(kernel: LoweredKernel, layer: Layer, rows: int) -> Arguments:
    """Of a call of so many rows, away from any padding."""

    def number(argument: Argument) -> int | None:
        if not isinstance(argument, Port):
            return None
        if argument.role is Role.ROWS_INSIDE:
            access = layer.node.row_access(argument.operand)
            return access.window.size if access else None
        return {Role.COUNT: rows, Role.FIRST_ROW: 0, Role.THREAD: 0}.get(argument.role)

    return tuple(map(number, kernel.arguments))
