"""What the scheduler's model says that a run, a push, and each call of the driver take."""

import math
from collections.abc import Iterator
from dataclasses import replace

from snugnet.codegen.program import PoolArray
from snugnet.codegen.stepping.finer import call_in_place_of, finer_kernels
from snugnet.codegen.stepping.work import Arguments, Price
from snugnet.graph.control import Loop
from snugnet.ir.call_graph import call_order
from snugnet.ir.function import Function
from snugnet.ir.stmt import Invoke
from snugnet.ir.visit import variables
from snugnet.kernels.copying import WORD_BYTES, copy_cycles, copying_bytes, copying_words
from snugnet.kernels.kernel import Port, Role
from snugnet.schedule.cost import call_cycles
from snugnet.schedule.layer_functions import Argument, LoweredKernel, lowered_like
from snugnet.schedule.placed import PlacedSchedule
from snugnet.schedule.steps import Layer, Step


def run_cycles(schedule: PlacedSchedule) -> float:
    """Infinite if only the data ends one of its loops."""
    operators = (x.node.operator for each in schedule.with_subgraphs() for x in each.layers)
    is_open = any(isinstance(x, Loop) and not (x.most_trips or x.counted_trips) for x in operators)
    return math.inf if is_open else schedule.cycles


def push_cycles(schedule: PlacedSchedule) -> list[int]:
    """Of the push that fills each block of a streamed input. The others compute nothing."""
    pushes: list[float] = []
    for step in schedule.steps:
        if step.layer is schedule.steps[0].layer:
            pushes.append(0)
        else:
            pushes[-1] += call_cycles(step.layer.node, step.layer.kernel, step.count)
    return list(map(round, pushes))


class CallPrices:
    def __init__(self, schedule: PlacedSchedule) -> None:
        self._prices: dict[Function, Price] = {}
        self._own_constants: list[PoolArray] = []
        self._planned: dict[Function, tuple[LoweredKernel, list[Step]]] = {}
        for each in schedule.with_subgraphs():
            for step in each.steps:
                kernel = each.kernels[step.layer]
                self._planned.setdefault(kernel.function, (kernel, []))[1].append(step)
        for kernel, steps in self._planned.values():
            self._note(kernel, steps[0].layer, max(step.count for step in steps))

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
        read = {var for function in call_order(step) for var in variables(*function.body)}
        return tuple(array for array in self._own_constants if array.buffer.data in read)

    def _note(self, kernel: LoweredKernel, layer: Layer, rows: int) -> None:
        arguments = tuple(_number(given, layer, rows) for given in kernel.arguments)
        cycles = call_cycles(layer.node, layer.kernel, rows)
        self._prices[kernel.function] = Price(cycles, arguments)

    def __call__(self, function: Function, arguments: Arguments) -> Price | None:
        unit = {copying_bytes(): 1, copying_words(): WORD_BYTES}.get(function)
        if unit and arguments[0] is not None:
            return Price(copy_cycles(unit * arguments[0]), arguments)
        return self._prices.get(function)


def _number(argument: Argument, layer: Layer, rows: int) -> int | None:
    if not isinstance(argument, Port):
        return None
    if argument.role is Role.ROWS_INSIDE and (access := layer.node.row_access(argument.operand)):
        return access.window.size
    return {Role.COUNT: rows, Role.FIRST_ROW: 0, Role.THREAD: 0}.get(argument.role)
