"""The modelled cycles of a run, of a push, and of each call that the driver makes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from snugnet.codegen.program import PoolArray
from snugnet.codegen.stepping.finer import call_in_place_of, finer_kernels
from snugnet.codegen.stepping.work import Arguments, OperationCounter, Price
from snugnet.graph.control import Control, Loop
from snugnet.ir.call_graph import call_order
from snugnet.ir.function import Function
from snugnet.ir.stmt import Invoke
from snugnet.ir.visit import variables
from snugnet.kernels.copying import WORD_BYTES, copy_cycles, copying_bytes, copying_words
from snugnet.kernels.kernel import Port, Role
from snugnet.schedule.cost import call_cycles
from snugnet.schedule.layer_functions import Argument, LoweredKernel, lowered_like
from snugnet.schedule.placed import PlacedSchedule, subgraphs_of
from snugnet.schedule.steps import Layer, Step
from snugnet.targets.target import Target

_SOFT_FLOAT_CYCLES = 80
"""Of an operation, without an FPU. The scheduler leaves these out, as all schedules pay them."""


class CallPrices:
    def __init__(self, schedule: PlacedSchedule, target: Target | None) -> None:
        self._schedule = schedule
        floor = target and target.floor
        self.float_cycles = _SOFT_FLOAT_CYCLES if floor and "float32" not in floor.multiply else 0
        self._counters = OperationCounter(), OperationCounter(self.float_cycles)

        self._prices: dict[Function, Price] = {}
        self._own_constants: list[PoolArray] = []

    def __call__(self, function: Function, arguments: Arguments) -> Price | None:
        unit = {copying_bytes(): 1, copying_words(): WORD_BYTES}.get(function)
        if unit and arguments[0] is not None:
            return Price(copy_cycles(unit * arguments[0]), arguments)
        if function in self._planned and function not in self._prices:
            kernel, steps = self._planned[function]
            self._note(kernel, steps[0].layer, max(step.count for step in steps))
        return self._prices.get(function)

    def run_exceeds(self, cycles: float) -> bool:
        """It counts no operations where the scheduler's figure decides."""
        is_whole = not self._schedule.graph.streams_input
        return (is_whole and self._schedule.cycles > cycles) or self.run_cycles > cycles

    @cached_property
    def run_cycles(self) -> float:
        """Or those of the longest push. Infinite if only the data ends one of the loops."""
        graphs = self._schedule.with_subgraphs()
        loops = (layer.node.operator for each in graphs for layer in each.layers)
        if any(isinstance(x, Loop) and not (x.most_trips or x.counted_trips) for x in loops):
            return math.inf
        if self._schedule.graph.streams_input:
            return max(self.push_cycles)
        return self._schedule.cycles + self.soft_float_cycles

    @cached_property
    def soft_float_cycles(self) -> float:
        """What a whole run takes beyond the scheduler's figure."""
        return self._soft_run(self._schedule)

    @cached_property
    def push_cycles(self) -> tuple[int, ...]:
        """Of the push that fills each block of a streamed input. The others compute nothing."""
        schedule = self._schedule
        pushes: list[float] = []
        for step in schedule.steps:
            if step.layer is schedule.steps[0].layer:
                pushes.append(0)
            else:
                pushes[-1] += call_cycles(step.layer.node, step.layer.kernel, step.count)
                pushes[-1] += self._soft_step(schedule, step)
        return tuple(map(round, pushes))

    def finer_calls(self, call: Invoke, cycles: float) -> Iterator[Invoke]:
        """Calls that give the same, and aim at parts of so many cycles."""
        if call.function not in self._planned:
            return
        planned, steps = self._planned[call.function]
        layer, counts = steps[0].layer, frozenset(step.count for step in steps)
        for kernel in finer_kernels(layer, max(counts), cycles):
            finer = replace(layer, kernel=kernel)
            lowered = lowered_like(planned, finer, counts)
            if found := call_in_place_of(call, planned, lowered, steps):
                self._note(lowered, finer, max(counts))
                self._own_constants += found[1]
                yield found[0]

    def own_constants(self, step: Function) -> tuple[PoolArray, ...]:
        """Those of the finer calls that a function has come to make."""
        if not self._own_constants:
            return ()
        read = {var for function in call_order(step) for var in variables(*function.body)}
        return tuple(array for array in self._own_constants if array.buffer.data in read)

    @cached_property
    def _planned(self) -> dict[Function, tuple[LoweredKernel, list[Step]]]:
        planned: dict[Function, tuple[LoweredKernel, list[Step]]] = {}
        for each in self._schedule.with_subgraphs():
            for step in each.steps:
                kernel = each.kernels[step.layer]
                planned.setdefault(kernel.function, (kernel, []))[1].append(step)
        return planned

    def _note(self, kernel: LoweredKernel, layer: Layer, rows: int) -> None:
        cycles = call_cycles(layer.node, layer.kernel, rows) + self._soft_call(kernel, layer, rows)
        self._prices[kernel.function] = Price(cycles, _arguments(kernel, layer, rows))

    # What floats in software add

    def _soft_run(self, schedule: PlacedSchedule) -> float:
        return sum(self._soft_step(schedule, step) for step in schedule.steps)

    def _soft_step(self, schedule: PlacedSchedule, step: Step) -> float:
        layer, node = step.layer, step.layer.node
        if not isinstance(node.operator, Control):
            return self._soft_call(schedule.kernels[layer], layer, step.count)
        runs = node.operator.runs * step.count / node.domain.rows
        return runs * max(map(self._soft_run, subgraphs_of(layer)))

    def _soft_call(self, kernel: LoweredKernel, layer: Layer, rows: int) -> float:
        tensors = (*layer.node.inputs, layer.node.output)
        if not (self.float_cycles and any(tensor.is_float for tensor in tensors)):
            return 0
        arguments = _arguments(kernel, layer, rows)
        without, with_floats = (x.work(kernel.function, arguments).total for x in self._counters)
        return with_floats - without


def _arguments(kernel: LoweredKernel, layer: Layer, rows: int) -> Arguments:
    """Of a call of so many rows, away from any padding."""

    def number(argument: Argument) -> int | None:
        if not isinstance(argument, Port):
            return None
        if argument.role is Role.ROWS_INSIDE:
            access = layer.node.row_access(argument.operand)
            return access.window.size if access else None
        return {Role.COUNT: rows, Role.FIRST_ROW: 0, Role.THREAD: 0}.get(argument.role)

    return tuple(map(number, kernel.arguments))
